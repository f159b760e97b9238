//! What the fuzz targets share.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response};
use http_body_util::Full;
use serde::de::IgnoredAny;

/// Reads `name:value` lines up to an empty one, and takes the rest as the body of a POST.
///
/// A line without a name sets the URI or the method. Lines that HTTP could not carry are skipped.
pub fn request(input: &[u8]) -> Request<Full<Bytes>> {
    let mut request = Request::post("/mcp").body(()).unwrap();
    let mut rest = input;
    while let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
        let line = &rest[..end];
        rest = &rest[end + 1..];
        match line {
            [] => break,
            [b':', b'm', method @ ..] => {
                *request.method_mut() = method.try_into().unwrap_or_default()
            }
            [b':', uri @ ..] => *request.uri_mut() = uri.try_into().unwrap_or_default(),
            _ => {
                if let Some((name, value)) = header(line) {
                    request.headers_mut().append(name, value);
                }
            }
        }
    }
    request.map(|()| Full::from(rest.to_vec()))
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let colon = line.iter().position(|&byte| byte == b':')?;
    Some((
        line[..colon].try_into().ok()?,
        line[colon + 1..].try_into().ok()?,
    ))
}

/// Whether serde_json finds the grammar of one JSON value, whatever its depth and its numbers.
pub fn is_json(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// The JSON-RPC error code of a refusal, which must be JSON.
pub fn error_code(refusal: &Response<Bytes>) -> i64 {
    #[derive(serde::Deserialize)]
    struct Body {
        error: serde_json::Value,
    }
    let body: Body = serde_json::from_slice(refusal.body()).expect("a refusal is a JSON-RPC error");
    body.error["code"].as_i64().expect("an error has a code")
}

/// Runs `future` on a runtime that lasts from one input to the next.
pub fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> = std::sync::LazyLock::new(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap()
    });
    RUNTIME.block_on(future)
}
