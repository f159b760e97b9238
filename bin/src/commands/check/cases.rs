//! The cases of `mcp-edge check`: a request, the expected reply, and the fix for a failure.

use mcp_edge_layers::{Revision, code, wire::meta};
use serde_json::json;

use super::probe::{Probe, Reply, Target, client_info};

type Expectation = Box<dyn Fn(&Reply) -> Result<(), String>>;

pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) probe: Probe,
    pub(super) verify: Expectation,
    pub(super) fix: &'static str,
}

pub(super) const REACHABLE: &str = "the server answers";
const FOREIGN_HOST: &str = "not-allowed.invalid";
const FOREIGN_ORIGIN: &str = "https://not-allowed.invalid";

fn case(name: &'static str, probe: Probe, verify: Expectation, fix: &'static str) -> Case {
    Case {
        name,
        probe,
        verify,
        fix,
    }
}

pub(super) fn reachable() -> Case {
    let verify: Expectation = Box::new(|reply| {
        require(!reply.status.is_server_error(), || {
            format!("HTTP {}", reply.status.as_u16())
        })
    });
    let fix = "check the URL and the certificate, and that the server runs";
    case(REACHABLE, Probe::get(Some("/health")), verify, fix)
}

pub(super) fn commit(wanted: String) -> Case {
    let verify: Expectation = Box::new(move |reply| {
        let found = reply.json["commit"].as_str().unwrap_or("none");
        require(found.to_lowercase().starts_with(&wanted), || {
            format!("/health reports the commit {found:.64}")
        })
    });
    case(
        "commit",
        Probe::get(Some("/health")),
        verify,
        "deploy that commit, or give the rollout time with --wait",
    )
}

pub(super) async fn all(target: &Target) -> Vec<Case> {
    let card = Probe::get(Some(&format!(
        "{}/server-card",
        target.path.trim_end_matches('/')
    )));
    let etag = target
        .send(card.clone())
        .await
        .map(|reply| reply.header("etag").to_owned())
        .unwrap_or_default();
    let mut cases = eight_checks(card, &etag);
    cases.extend(envelope());
    cases.extend(eras());
    cases.push(list_tools());
    cases
}

/// A merged endpoint answers discovery itself, so only a list shows that a server is up.
pub(super) fn list_tools() -> Case {
    let verify: Expectation = Box::new(|reply| {
        let has_list = reply.status == 200 && reply.json["result"]["tools"].is_array();
        let has_no_tools = reply.json["error"]["code"] == code::METHOD_NOT_FOUND;
        require(has_list || has_no_tools || is_denied(reply), || {
            found(reply, "200 with a list of tools")
        })
    });
    let fix = "serve tools/list, or answer it with -32601; the endpoint's log has the cause";
    case(
        "2026-07-28: the tool list",
        Probe::modern("tools/list", |_| {}),
        verify,
        fix,
    )
}

/// Whether a policy has closed the method.
fn is_denied(reply: &Reply) -> bool {
    reply.status == 403 && reply.json["error"]["code"] == code::INVALID_REQUEST
}

fn discover() -> Probe {
    Probe::modern("server/discover", |_| {})
}

fn eight_checks(card: Probe, etag: &str) -> Vec<Case> {
    let is_card = |reply: &Reply| {
        reply
            .header("content-type")
            .starts_with("application/mcp-server-card+json")
            && reply.header("access-control-allow-origin") == "*"
            && ["name", "version", "description"]
                .iter()
                .all(|key| reply.json[key].is_string())
    };
    let is_metadata = |reply: &Reply| {
        reply.json["resource"].is_string() && reply.json["authorization_servers"].is_array()
    };
    let is_healthy = |reply: &Reply| reply.json["ok"] == true && reply.json["commit"].is_string();
    // A proxy in front may reject an unknown host with its own status.
    let host_refused: Expectation = Box::new(|reply| {
        require(matches!(reply.status.as_u16(), 403 | 404 | 421), || {
            found(reply, "403")
        })
    });
    let parsed: Expectation = Box::new(|reply| {
        let is_challenge = reply.status == 401 && !reply.header("www-authenticate").is_empty();
        require(reply.status == 200 || is_challenge, || {
            found(reply, "200, or 401 with WWW-Authenticate")
        })
    });
    let elsewhere = Probe {
        path: Some("/mcp-edge-check".into()),
        ..discover()
    };
    vec![
        case(
            "1 host: a foreign one is refused",
            discover().header("host", FOREIGN_HOST),
            host_refused,
            "allow only your own hostnames, and have any proxy pass the Host header on",
        ),
        case(
            "2 card: any page can read it",
            card.clone().header("origin", FOREIGN_ORIGIN),
            answers("a Server Card", is_card),
            "serve the card beneath the endpoint, with Access-Control-Allow-Origin: *; a 403 means that this URL's host needs --allow-host",
        ),
        case(
            "2 card: a matching ETag gets 304",
            card.header("if-none-match", etag),
            refuses(304, None),
            "send an ETag with the card, and honour If-None-Match",
        ),
        case(
            "3 origin: a foreign one is refused",
            discover().header("origin", FOREIGN_ORIGIN),
            refuses(403, None),
            "refuse an Origin that is not allowed, with 403",
        ),
        case(
            "4 metadata",
            Probe::get(Some("/.well-known/oauth-protected-resource")),
            answers("RFC 9728 metadata", is_metadata),
            "serve /.well-known/oauth-protected-resource, and route that path to the server",
        ),
        case(
            "4 health",
            Probe::get(Some("/health")),
            answers("ok and a commit", is_healthy),
            "serve /health, and route that path to the server",
        ),
        case(
            "5 path: another is not found",
            elsewhere,
            refuses(404, Some(code::METHOD_NOT_FOUND)),
            "answer other paths with 404 and -32601",
        ),
        case(
            "6 method: GET is refused",
            Probe::get(None).header("accept", "text/event-stream"),
            Box::new(|reply| {
                require(
                    reply.status == 405 && reply.header("allow").contains("POST"),
                    || found(reply, "405 with Allow: POST"),
                )
            }),
            "answer GET without a session with 405 and Allow: POST",
        ),
        case(
            "7 content type: text is refused",
            discover().header("content-type", "text/plain"),
            refuses(415, None),
            "require Content-Type: application/json, with 415",
        ),
        case(
            "8 authorization: a malformed one does no harm",
            discover().header("authorization", "ApiKey malformed"),
            parsed,
            "treat a malformed Authorization header as no credential",
        ),
    ]
}

fn envelope() -> Vec<Case> {
    let incomplete = Probe::modern("server/discover", |params| {
        _ = params["_meta"]
            .as_object_mut()
            .map(|keys| keys.remove(meta::CLIENT_CAPABILITIES))
    });
    let unknown_version = Probe::modern("server/discover", |params| {
        params["_meta"][meta::PROTOCOL_VERSION] = "2099-01-01".into()
    });
    // A prompt that does not exist, so that nothing runs even where the header goes unchecked.
    let misnamed = Probe::modern("prompts/get", |params| {
        params["name"] = "mcp-edge-check".into()
    })
    .header("mcp-name", "other");
    vec![
        case(
            "envelope: broken JSON",
            Probe {
                body: "{".into(),
                ..discover()
            },
            refuses(400, Some(code::PARSE_ERROR)),
            "answer a body that is not JSON with 400 and -32700",
        ),
        case(
            "envelope: a missing key",
            incomplete,
            refuses(400, Some(code::INVALID_PARAMS)),
            "answer an incomplete _meta with 400 and -32602",
        ),
        case(
            "envelope: Mcp-Method differs",
            discover().header("mcp-method", "tools/list"),
            refuses(400, Some(code::HEADER_MISMATCH)),
            "compare Mcp-Method with the body, and answer a mismatch with 400 and -32020",
        ),
        case(
            "envelope: Mcp-Name differs",
            misnamed,
            refuses(400, Some(code::HEADER_MISMATCH)),
            "compare Mcp-Name with the body, and answer a mismatch with 400 and -32020",
        ),
        case(
            "envelope: an unknown version",
            unknown_version.header("mcp-protocol-version", "2099-01-01"),
            refuses(400, Some(code::UNSUPPORTED_VERSION)),
            "answer an unknown version with 400, -32022 and data.supported",
        ),
    ]
}

fn eras() -> Vec<Case> {
    let is_discovery = |reply: &Reply| {
        reply.json["result"]["supportedVersions"]
            .as_array()
            .is_some_and(|versions| versions.contains(&json!(Revision::LATEST)))
    };
    let is_handshake = |reply: &Reply| {
        reply.json["result"]["protocolVersion"]
            .as_str()
            .and_then(Revision::named)
            .is_some()
    };
    let initialize = Probe::legacy(
        "initialize",
        json!({"protocolVersion": Revision::LATEST_LEGACY, "capabilities": {}, "clientInfo": client_info()}),
    );
    vec![
        case(
            "2026-07-28: discovery",
            discover(),
            answers("a result that lists 2026-07-28", is_discovery),
            "serve server/discover, or put mcp-edge in front; a 502 means that the upstream is down",
        ),
        case(
            "2026-07-28: an unknown method",
            Probe::modern("mcp-edge/check", |_| {}),
            Box::new(|reply| {
                if is_denied(reply) {
                    Ok(())
                } else {
                    refuses(404, Some(code::METHOD_NOT_FOUND))(reply)
                }
            }),
            "answer an unknown method with 404 and -32601",
        ),
        case(
            "2025-11-25: handshake",
            initialize,
            answers("a result with a known protocolVersion", is_handshake),
            "serve initialize, which most clients still open with, or put mcp-edge in front",
        ),
    ]
}

fn answers(wanted: &'static str, holds: fn(&Reply) -> bool) -> Expectation {
    Box::new(move |reply| {
        require(reply.status == 200 && holds(reply), || {
            found(reply, &format!("200 with {wanted}"))
        })
    })
}

fn refuses(status: u16, code: Option<i64>) -> Expectation {
    Box::new(move |reply| {
        let wanted = code.map_or(status.to_string(), |code| format!("{status} with {code}"));
        require(
            reply.status == status && code.is_none_or(|code| reply.json["error"]["code"] == code),
            || found(reply, &wanted),
        )
    })
}

fn found(reply: &Reply, wanted: &str) -> String {
    let code = reply.json["error"]["code"]
        .as_number()
        .map(|code| format!(" with {code}"))
        .unwrap_or_default();
    format!("got {}{code}, wanted {wanted}", reply.status.as_u16())
}

fn require(holds: bool, error: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(error()) }
}
