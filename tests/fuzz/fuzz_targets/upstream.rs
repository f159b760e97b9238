//! The binary's own reading of an upstream's text. A binary has no API, so its files are included.
#![no_main]

#[path = "../../../bin/src/backend/upstream/http/challenge.rs"]
mod challenge;
#[path = "../../../bin/src/backend/upstream/response_id.rs"]
mod response_id;

use http::HeaderValue;

const OURS: &str = "https://public.example/metadata";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((rewritten, _)) = HeaderValue::from_bytes(input)
        .ok()
        .and_then(|value| challenge::redirect(&value, OURS))
    {
        assert!(
            rewritten
                .to_str()
                .unwrap()
                .contains(&format!("=\"{OURS}\""))
        );
        assert_eq!(challenge::redirect(&rewritten, OURS).unwrap().0, rewritten);
    }
    let (start, end) = input.split_at(input.len() / 2);
    if let Some(id) = response_id::id_of_cut_response(start, end) {
        assert!(String::from_utf8_lossy(input).contains(&id.to_string()));
    }
});
