//! An upstream that has its own OAuth.

use mcp_edge_e2e::{Edge, Request};
use serde_json::json;

use super::support::{
    Era, Keys, get_json,
    mock::{Answer, Mock},
    official::{assert_answered, use_in_both_eras},
};

const METADATA: &str = "/.well-known/oauth-protected-resource";

/// An upstream that is its own authorization server, and consents to everything.
async fn protected(era: Era) -> Mock {
    let mock = Mock::start(era).await;
    let origin = mock.url.replace("/mcp", "");
    mock.script(move |seen| match seen.uri.path() {
        "/mcp" if seen.header("authorization") == "Bearer granted" => Answer::Usual,
        "/mcp" if seen.header("authorization") == "Bearer narrow" => Answer::json(403, "{}")
            .header(
                "www-authenticate",
                r#"Bearer error="insufficient_scope", scope="more""#,
            ),
        // Only the challenge leads to this path.
        "/mcp" => Answer::json(401, "{}").header(
            "www-authenticate",
            &format!(r#"Bearer resource_metadata="{origin}/about""#),
        ),
        "/about" => Answer::json(
            200,
            json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}),
        ),
        "/.well-known/oauth-authorization-server" => Answer::json(
            200,
            json!({
                "issuer": origin,
                "authorization_endpoint": format!("{origin}/authorize"),
                "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"),
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }),
        ),
        "/register" => Answer::json(
            201,
            json!({"client_id": "e2e", "redirect_uris": seen.message["redirect_uris"]}),
        ),
        "/authorize" => Answer::raw(302, "text/plain", "")
            .header("location", "http://127.0.0.1/callback?code=agreed"),
        "/token" if seen.body.contains("code=agreed") => Answer::json(
            200,
            json!({"access_token": "granted", "token_type": "Bearer"}),
        ),
        _ => Answer::Usual,
    });
    mock
}

fn public_url(edge: &Edge) -> String {
    edge.url.replace("127.0.0.1", "localhost")
}

#[tokio::test]
async fn the_official_client_signs_in_through_us() {
    for era in Era::BOTH {
        let mock = protected(era).await;
        let edge = mock.edge().start().await;
        for report in use_in_both_eras(&edge.url, json!([{"name": "echo"}]), &["--sign-in"]).await {
            assert_answered(&report, 0, "tools/call");
        }
    }
}

#[tokio::test]
async fn its_refusals_are_relayed_before_and_after_its_era_is_known() {
    let mock = protected(Era::Legacy).await;
    let edge = mock.edge().start().await;
    let call = Request::call("echo", json!({}));
    for _ in 0..2 {
        let reply = call.send(&edge.url).await;
        let ours = public_url(&edge).replace("/mcp", METADATA);
        assert_eq!(reply.status, 401);
        assert!(
            reply.header("www-authenticate").contains(&ours),
            "{reply:?}"
        );
        let metadata = get_json(&edge, METADATA).await;
        assert_eq!(metadata["resource"], public_url(&edge));
        assert_eq!(
            metadata["authorization_servers"],
            json!([mock.url.replace("/mcp", "")])
        );

        let reply = call
            .clone()
            .header("authorization", "Bearer narrow")
            .send(&edge.url)
            .await;
        assert!(
            reply.status == 403 && reply.header("www-authenticate").contains(r#"scope="more""#),
            "{reply:?}"
        );

        let reply = call
            .clone()
            .header("authorization", "Bearer granted")
            .send(&edge.url)
            .await;
        assert_eq!(reply.json()["result"]["resultType"], "complete");
    }
}

#[tokio::test]
async fn an_issuer_of_our_own_is_not_replaced() {
    let mock = protected(Era::Modern).await;
    let edge = mock
        .edge()
        .config("metadata.authorization_servers = ['https://ours.example']")
        .start()
        .await;
    assert_eq!(
        Request::call("echo", json!({}))
            .send(&edge.url)
            .await
            .status,
        401
    );
    assert_eq!(
        get_json(&edge, METADATA).await["authorization_servers"],
        json!(["https://ours.example"])
    );
}

#[tokio::test]
async fn nothing_is_published_or_relayed_that_the_client_cannot_act_on() {
    let keys = Keys::new().await;
    for (era, ours) in Era::BOTH
        .into_iter()
        .flat_map(|era| [(era, None), (era, Some("narrow")), (era, Some("old"))])
    {
        let mock = protected(era).await;
        let origin = mock.url.replace("/mcp", "");
        let edge = match ours {
            Some(token) => mock.edge().config(&format!(
                "upstream.headers.Authorization = 'Bearer {token}'"
            )),
            None => {
                mock.script(move |seen| match seen.uri.path() {
                    "/mcp" => {
                        Answer::json(403, "{}").header("www-authenticate", r#"Bearer scope="more""#)
                    }
                    _ => Answer::json(
                        200,
                        json!({"resource": origin, "authorization_servers": [origin]}),
                    ),
                });
                mock.edge().args(&keys.arguments())
            }
        };
        let edge = edge.start().await;
        let reply = Request::modern("tools/list", json!({}))
            .header("authorization", &keys.alice)
            .send(&edge.url)
            .await;
        assert_eq!((reply.status, reply.header("www-authenticate")), (502, ""));
        assert_eq!(
            get_json(&edge, METADATA).await["authorization_servers"],
            json!([])
        );
    }
}

#[tokio::test]
async fn a_header_of_ours_that_is_no_credential_hides_no_401() {
    let mock = Mock::start(Era::Modern).await;
    mock.script(|_| Answer::json(401, r#"{"error":"wrong key"}"#));
    let edge = mock
        .edge()
        .config("upstream.headers.X-Tenant = 'acme'")
        .start()
        .await;
    assert_eq!(
        Request::call("echo", json!({}))
            .header("x-api-key", "wrong")
            .send(&edge.url)
            .await
            .status,
        401
    );
}
