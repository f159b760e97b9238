//! Tokens of a real authorization server.

use mcp_edge_e2e::{Edge, Process, Request, assert_contains_all, free_port, node, run};
use serde_json::json;

use crate::calls::{echo, get, whoami};

#[tokio::test]
async fn the_official_client_signs_in_from_a_bare_401() {
    let provider = Process::spawn(&mut node("issuer.ts"));
    let issuer = provider
        .wait_for_line("issuing at")
        .await
        .replace("issuing at ", "");
    let config = format!(
        "oauth = {{ issuer = '{issuer}', scopes = ['read'] }}
         policy.require = [{{ scope = 'admin', tools = ['echo'] }}]"
    );
    let flags = ["--require-auth", "--audit", "--log-level", "trace"];
    let mut edge = Edge::builder().config(&config).args(&flags).start().await;

    let mut token = String::new();
    for mode in ["legacy", "auto"] {
        let report = run(node("clients/sign-in.ts").args([&edge.url, mode]))
            .await
            .json();
        assert_contains_all(
            report["whoami"].as_str().unwrap(),
            &[&format!("verified as jwt:{issuer}#alice"), "read"],
        );
        token = report["token"].as_str().unwrap().to_owned();
    }
    let bearer = format!("Bearer {token}");

    let too_few = echo()
        .header("authorization", &bearer)
        .send(&edge.url)
        .await;
    assert_eq!(too_few.status, 403);
    assert_contains_all(
        too_few.header("www-authenticate"),
        &[
            r#"error="insufficient_scope""#,
            "admin",
            "resource_metadata=",
        ],
    );

    let another_audience = Edge::builder().config(&config).start().await;
    assert_eq!(
        whoami(&bearer).send(&another_audience.url).await.status,
        401
    );

    drop(provider);
    assert_eq!(whoami(&bearer).send(&edge.url).await.status, 200);

    edge.process.terminate();
    edge.process.exit().await;
    assert!(
        token
            .split('.')
            .all(|part| !edge.process.output().contains(part))
    );
}

#[tokio::test]
async fn an_issuer_changes_nothing_for_a_key_or_no_credential() {
    let issuer = format!("http://127.0.0.1:{}", free_port());
    let edge = Edge::builder()
        .config(&format!("oauth.issuer = '{issuer}'"))
        .start()
        .await;
    assert_eq!(echo().send(&edge.url).await.tool_text(), "hello");
    let key = format!("ApiKey acme:{}", "ab".repeat(32));
    assert_eq!(
        whoami(&key).send(&edge.url).await.tool_text(),
        "ApiKey of the organisation acme, not verified."
    );

    let refused = whoami("Bearer no-jwt").send(&edge.url).await;
    assert_eq!(refused.status, 401);
    let (_, rest) = refused
        .header("www-authenticate")
        .split_once("resource_metadata=\"")
        .unwrap();
    let metadata = get(&rest
        .split('"')
        .next()
        .unwrap()
        .replace("localhost", "127.0.0.1"))
    .await
    .json();
    assert_eq!(metadata["authorization_servers"], json!([issuer]));
    assert_eq!(
        Request::legacy("ping", json!({}))
            .send(&edge.url)
            .await
            .status,
        200
    );
}

#[tokio::test]
async fn an_issuer_beyond_loopback_takes_a_decision() {
    let config = mcp_edge_e2e::ConfigFile::new(
        "public_url = 'https://a.example'\noauth.issuer = 'https://id.example'",
    );
    assert_contains_all(
        &run(&mut config.show()).await.failure(),
        &["[oauth]", "--require-auth", "--allow-anonymous"],
    );
    for flag in ["--require-auth", "--allow-anonymous"] {
        run(config.show().arg(flag)).await.success();
    }
}
