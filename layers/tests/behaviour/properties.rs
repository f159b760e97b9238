//! What holds for any request. The cases come from a fixed seed; `tests/fuzz` searches further.

use std::collections::HashSet;

use bytes::Bytes;
use http::{Response, request::Builder};
use mcp_edge_layers::{
    AuthParse, CallerSource, ContentTypeGuard, Envelope, HostAllowlist, MethodGuard,
    OriginAllowlist, PathGuard, Peer, RateLimit, RefusedBy, wire::encode_header_value,
};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::fixtures::{Served, card, documents, meta, post, send, stack};

#[rustfmt::skip]
const HEADERS: &[&str] = &[
    "host", "origin", "content-type", "authorization", "if-none-match", "x-forwarded-for", "mcp-protocol-version",
    "mcp-method", "mcp-name", "mcp-session-id", "access-control-request-headers",
];
#[rustfmt::skip]
const HEADER_PIECES: &[&str] = &[
    "localhost", "https://", "[", "::1", "]", ":", "80", ".", "@", ",", " ", ";", "*", "W/", "ApiKey ", "Bearer ",
    "10.0.0.1", "=?base64?", "?=", "2026-07-28", "tools/call", "resources/read", "application/json", "é",
];
const JSON_PIECES: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    "\"",
    "\\",
    ",",
    ":",
    "null",
    "1e999",
    "\\ud800",
    "\"id\":1,",
    "é",
];

fn piece(
    pieces: &'static [&'static str],
    byte: impl Strategy<Value = u8>,
) -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![3 => select(pieces).prop_map(Vec::from), 1 => byte.prop_map(|byte| vec![byte])]
}

fn header() -> impl Strategy<Value = (&'static str, Vec<u8>)> {
    let byte = prop_oneof![Just(b'\t'), b' '..=b'~', 0x80..=0xff_u8];
    (
        select(HEADERS),
        vec(piece(HEADER_PIECES, byte), 0..6).prop_map(|pieces| pieces.concat()),
    )
}

/// A call with a few edits, which gets further into the parser than noise would.
fn damaged_body() -> impl Strategy<Value = Vec<u8>> {
    let edit = (
        any::<prop::sample::Index>(),
        0..4_usize,
        piece(JSON_PIECES, any::<u8>()),
    );
    (call(), vec(edit, 0..3)).prop_map(|(call, edits)| {
        let mut body = call.body.into_bytes();
        for (at, length, piece) in edits {
            let at = at.index(body.len());
            body.splice(at..body.len().min(at + length), piece);
        }
        body
    })
}

/// `text` as a JSON string, in which the bits of `escaped` choose the characters to escape.
fn spell(text: &str, escaped: u8) -> String {
    let spell = |(at, c): (usize, char)| match escaped >> (at % 8) & 1 {
        0 => c.to_string(),
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    format!(
        "\"{}\"",
        text.chars().enumerate().map(spell).collect::<String>()
    )
}

#[derive(Clone, Debug)]
struct Call {
    body: String,
    is_modern: bool,
    claimed_name: Option<&'static str>,
}

/// A `tools/call` whose name may be escaped, repeated, in other case or denied by its header.
fn call() -> impl Strategy<Value = Call> {
    let name = || select(&["a", "A", "b", "é", "=?base64?YQ==?="][..]);
    let decoy = (
        select(&["name", "Name", "NAME", "title"][..]),
        name(),
        any::<bool>(),
    );
    let lie = option::weighted(0.3, option::of(name()));
    (
        name(),
        option::weighted(0.3, decoy),
        any::<[u8; 4]>(),
        any::<bool>(),
        lie,
    )
        .prop_map(|(name, decoy, escaped, is_modern, lie)| {
            let mut members = vec![format!(
                "{}:{}",
                spell("name", escaped[0]),
                spell(name, escaped[1])
            )];
            if let Some((key, name, comes_last)) = decoy {
                members.insert(
                    comes_last.into(),
                    format!("{}:{}", spell(key, escaped[2]), json!(name)),
                );
            }
            members.extend(is_modern.then(|| format!(r#""_meta":{}"#, meta("2026-07-28"))));
            let (method, members) = (spell("tools/call", escaped[3]), members.join(","));
            let body =
                format!(r#"{{"jsonrpc":"2.0","id":1,"method":{method},"params":{{{members}}}}}"#);
            Call {
                body,
                is_modern,
                claimed_name: lie.unwrap_or(Some(name)),
            }
        })
}

impl Call {
    fn head(&self) -> Builder {
        let version = if self.is_modern {
            "2026-07-28"
        } else {
            "2025-11-25"
        };
        let head = post()
            .header("mcp-protocol-version", version)
            .header("mcp-method", "tools/call");
        self.claimed_name.iter().fold(head, |head, name| {
            head.header("mcp-name", encode_header_value(name))
        })
    }
}

/// The tool that a server which reads the body with serde_json would run.
fn tool_in(body: &[u8]) -> String {
    serde_json::from_slice::<Value>(body).unwrap()["params"]["name"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn is_well_formed(response: &Response<Bytes>) -> bool {
    response.extensions().get::<RefusedBy>().is_none()
        || (!response.status().is_server_error()
            && response.headers()["content-type"] == "application/json"
            && serde_json::from_slice::<Value>(response.body())
                .is_ok_and(|body| body["jsonrpc"] == "2.0"))
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1024)
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_request_makes_a_layer_panic_or_refuse_out_of_form(
        path in select(&["/mcp", "/mcp/server-card"][..]),
        method in select(&["POST", "POST", "GET", "OPTIONS"][..]),
        headers in vec(header(), 0..5),
        body in prop_oneof![4 => damaged_body(), 1 => vec(any::<u8>(), 0..64)],
    ) {
        let head = || {
            let head = Builder::new().method(method).uri(path).extension(Peer(([10, 0, 0, 1], 1).into()));
            headers.iter().fold(head, |head, (name, value)| head.header(*name, value.as_slice()))
        };
        let limit = RateLimit::new(CallerSource::peer().trust_proxies(["10.0.0.0/8"]).unwrap());
        let body = Bytes::from(body);
        let responses = [
            send(&HostAllowlist::default(), head(), ""),
            send(&card(), head(), ""),
            send(&OriginAllowlist::default(), head(), ""),
            send(&documents(), head(), ""),
            send(&PathGuard::default(), head(), ""),
            send(&MethodGuard::with_sessions(), head(), ""),
            send(&ContentTypeGuard::new(), head(), ""),
            send(&AuthParse::new(), head(), ""),
            send(&Envelope::new(), head(), body.clone()),
            send(&limit, head(), body.clone()),
            send(&limit.headers_only(), head(), ""),
            send(&stack(), post(), body),
        ];
        for response in responses {
            prop_assert!(is_well_formed(&response), "{response:?}");
        }
    }

    #[test]
    fn the_name_that_is_limited_is_the_name_that_runs(calls in vec(call(), 1..10), is_alone: bool) {
        let limit = RateLimit::new(CallerSource::everyone()).quota("1/h".parse().unwrap());
        let stack = stack().rate_limit(limit.clone());
        let mut ran = HashSet::new();
        for call in calls {
            let (head, body) = (call.head(), call.body.clone());
            let response = if is_alone { send(&limit, head, body) } else { send(&stack, head, body) };
            if response.extensions().get::<Served>().is_some() {
                prop_assert!(ran.insert(tool_in(response.body())), "it ran beyond its quota: {call:?}");
            } else if response.extensions().get() == Some(&RefusedBy("RateLimit")) {
                prop_assert!(ran.contains(&tool_in(call.body.as_bytes())), "it paid for another tool: {call:?}");
            } else {
                let is_lie = call.is_modern && call.claimed_name != Some(&tool_in(call.body.as_bytes()));
                let is_ambiguous = String::from_utf8_lossy(response.body()).contains("comes twice");
                prop_assert!(is_lie || is_ambiguous, "an honest call was refused: {call:?}");
            }
        }
    }
}
