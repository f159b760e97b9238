//! Which credentials reach the upstream's other paths.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use mcp_edge_e2e::Request;
use serde_json::json;

use super::support::{Era, Keys, mock::Mock};

#[tokio::test]
async fn drops_our_credentials_and_passes_the_upstreams() {
    let mock = Mock::start(Era::Modern).await;
    let keys = Keys::new().await;
    let issuer = mock.url.replace("/mcp", "/issuer");
    let config = format!(
        "public_url = 'http://localhost/mcp'\napi_key_header = 'X-API-Key'\noauth.issuer = '{issuer}'\nupstream.pass_paths = ['/token']"
    );
    let edge = mock
        .edge()
        .config(&config)
        .args(&keys.arguments())
        .start()
        .await;
    let build_token = |issuer: &str, audience: &str| {
        let claims = json!({"iss": issuer, "aud": [audience]}).to_string();
        format!(
            "Bearer eyJhbGciOiJSUzI1NiJ9.{}.c2ln",
            BASE64_URL_SAFE_NO_PAD.encode(claims)
        )
    };
    let bare_key = keys.alice.trim_start_matches("ApiKey ");
    for (name, value, is_passed) in [
        ("authorization", keys.alice.clone(), false),
        ("authorization", format!("bearer {bare_key}"), false),
        ("authorization", bare_key.into(), false),
        ("x-api-key", bare_key.into(), false),
        (
            "authorization",
            build_token(&issuer, "http://localhost/mcp"),
            false,
        ),
        ("authorization", build_token(&issuer, "upstream"), true),
        (
            "authorization",
            build_token("https://other.example", "http://localhost/mcp"),
            true,
        ),
        ("authorization", "Bearer opaque-token".into(), true),
        (
            "authorization",
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("client:{}", "ab".repeat(32)))
            ),
            true,
        ),
    ] {
        Request::bare("PUT")
            .header(name, &value)
            .send(&edge.at("/token"))
            .await;
        let seen = mock.last("PUT");
        let expected = if is_passed { &*value } else { "" };
        assert_eq!(
            [seen.header("authorization"), seen.header("x-api-key")],
            [expected, ""],
            "{value}"
        );
    }
    assert_eq!(mock.seen("PUT").len(), 9);
}
