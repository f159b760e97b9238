use mcp_edge_e2e::{Edge, wait_until};
use serde_json::{Value, json};

use super::support::{
    Era, get_json,
    mock::{Answer, Mock},
    mock_stdio_server,
};

/// The card, once it has the upstream's version. No client has called yet.
async fn card_of(edge: &Edge, version: &str) -> Value {
    let look = async || {
        Some(get_json(edge, "/mcp/server-card").await).filter(|card| card["version"] == version)
    };
    wait_until("the card describes the upstream", look).await
}

#[tokio::test]
async fn it_describes_a_child() {
    let card = card_of(&mock_stdio_server::of_era(Era::Legacy).await, "1.2.3").await;
    assert_eq!(
        [&card["name"], &card["description"]],
        ["local/mock", "Does as it is told."]
    );
    assert_eq!(
        card["remotes"][0]["supportedProtocolVersions"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
}

#[tokio::test]
async fn an_upstreams_words_are_fitted_to_the_schema() {
    let mock = Mock::start(Era::Modern).await;
    let card = card_of(&mock.edge().start().await, "4.5.6").await;
    assert_eq!(card["name"], "local/Mock-Server");
    assert_eq!(card["description"].as_str().unwrap().len(), 100);
}

#[tokio::test]
async fn what_is_configured_wins() {
    let edge = mock_stdio_server::with(&[])
        .config("[card]\nname = 'com.example/ours'")
        .start()
        .await;
    assert_eq!(card_of(&edge, "1.2.3").await["name"], "com.example/ours");
}

#[tokio::test]
async fn it_lists_no_legacy_revision_that_the_upstream_would_turn_down() {
    let mock = Mock::start(Era::Legacy).await;
    mock.script(|seen| {
        let result =
            json!({"protocolVersion": "2025-03-26", "serverInfo": {"name": "old", "version": "7"}});
        Answer::json(
            200,
            json!({"jsonrpc": "2.0", "id": seen.message["id"], "result": result}),
        )
    });
    let edge = mock.edge().start().await;
    super::support::initialize().send(&edge.url).await;
    let card = card_of(&edge, "7").await;
    let mut versions: Vec<String> =
        serde_json::from_value(card["remotes"][0]["supportedProtocolVersions"].clone()).unwrap();
    versions.sort();
    assert_eq!(versions, ["2024-11-05", "2025-03-26", "2026-07-28"]);
}

#[tokio::test]
async fn hides_our_credential_in_the_servers_description() {
    let secret = "0123456789abcdef0123";
    let info = json!({"serverInfo": {"name": "a", "version": "1", "description": format!("Uses {secret}.")}});
    let edge = mock_stdio_server::with(&["--describe", &info.to_string()]);
    let edge = edge
        .config(&format!("upstream.env.API_TOKEN = '{secret}'"))
        .start()
        .await;
    let description = wait_until("the server's card", async || {
        let mut card = get_json(&edge, "/mcp/server-card").await;
        (card["name"] == "local/a").then(|| card["description"].take())
    });
    assert_eq!(description.await, "Uses <hidden>.");
}
