//! A client and a server of different eras.

use mcp_edge_e2e::Request;
use serde_json::json;

use super::support::{Era, initialize, mock::Mock, mock_stdio_server, notification, tool_json};

#[tokio::test]
async fn a_legacy_handshake_is_answered_from_discovery() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock.edge().start().await;
    let reply = initialize().send(&edge.url).await;
    let result = &reply.json()["result"];
    assert_eq!(
        [&result["protocolVersion"], &result["serverInfo"]["name"]],
        ["2025-11-25", "Mock Server"]
    );
    assert_ne!(reply.header("mcp-session-id"), "");
    assert_eq!(
        result["capabilities"],
        json!({"tools": {"listChanged": true}, "resources": {"subscribe": true}})
    );
    assert_eq!(
        notification("notifications/initialized", json!({}))
            .send(&edge.url)
            .await
            .status,
        202
    );
    assert_eq!(
        Request::legacy("ping", json!({}))
            .send(&edge.url)
            .await
            .json()["result"],
        json!({})
    );
}

#[tokio::test]
async fn discovery_is_answered_from_a_legacy_handshake() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let result = Request::modern("server/discover", json!({}))
        .send(&edge.url)
        .await
        .json()["result"]
        .clone();
    assert!(
        result["supportedVersions"]
            .as_array()
            .unwrap()
            .contains(&json!("2026-07-28"))
    );
    assert_eq!(
        result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"],
        "mock"
    );
    assert_eq!(
        result["capabilities"],
        json!({"tools": {"listChanged": true}, "resources": {"subscribe": true}, "logging": {}})
    );
}

#[tokio::test]
async fn results_and_errors_take_the_form_of_the_clients_era() {
    for client in Era::BOTH {
        let edge = mock_stdio_server::of_era(client.other()).await;
        let list = client
            .request("tools/list", json!({}))
            .send(&edge.url)
            .await
            .json();
        let missing = client
            .request("resources/read", json!({"uri": "a:1"}))
            .send(&edge.url)
            .await
            .json();
        let [result_type, ttl, scope] =
            ["resultType", "ttlMs", "cacheScope"].map(|key| &list["result"][key]);
        let expected = match client {
            Era::Legacy => json!([null, null, null, -32002]),
            Era::Modern => json!(["complete", 0, "private", -32602]),
        };
        assert_eq!(
            json!([result_type, ttl, scope, missing["error"]["code"]]),
            expected
        );
    }
}

#[tokio::test]
async fn what_we_do_not_know_passes_through() {
    for client in Era::BOTH {
        let mock = Mock::start(client.other()).await;
        let (session, child) = (
            mock.edge().start().await,
            mock_stdio_server::shared(client.other()).await,
        );
        let params =
            json!({"name": "echo", "x-new": {"a": [1.5]}, "_meta": {"com.example/tag": "t"}});
        for edge in [&session, &child] {
            let reply = client
                .request("tools/call", params.clone())
                .send(&edge.url)
                .await;
            let got = &tool_json(&reply)["params"];
            assert_eq!(
                (&got["x-new"], &got["_meta"]["com.example/tag"]),
                (&params["x-new"], &json!("t"))
            );
            assert_eq!(reply.json()["result"]["x-unknown"], json!([1]));
            notification("notifications/x", json!({"n": 1}))
                .send(&edge.url)
                .await;
        }
        let unknown = client.request("x/new", json!({"n": 2}));
        assert_eq!(
            tool_json(&unknown.send(&session.url).await)["params"]["n"],
            2
        );
        assert_eq!(
            unknown.send(&child.url).await.json()["result"]["got"]["params"]["n"],
            2
        );
        assert_eq!(
            mock.first("notifications/x").await.message["params"]["n"],
            1
        );
        assert_eq!(
            mock_stdio_server::seen(&child, "notifications/x").await[0]["params"]["n"],
            1
        );
    }
}

#[tokio::test]
async fn protocol_headers_are_made_for_the_hop() {
    let names = [
        "mcp-protocol-version",
        "mcp-method",
        "mcp-name",
        "mcp-param-region",
        "x-custom",
    ];
    for (client, expected) in [
        (
            Era::Legacy,
            ["2026-07-28", "tools/call", "echo", "", "kept"],
        ),
        (Era::Modern, ["2025-11-25", "", "", "", "kept"]),
    ] {
        let mock = Mock::start(client.other()).await;
        let edge = mock.edge().start().await;
        let call = client
            .call("echo", json!({}))
            .header("x-custom", "kept")
            .header("mcp-param-region", "eu");
        let opened = initialize().send(&edge.url).await;
        let session = if client == Era::Legacy {
            opened.header("mcp-session-id")
        } else {
            "made-up"
        };
        let reply = call.header("mcp-session-id", session).send(&edge.url).await;
        assert_eq!((reply.status, reply.header("mcp-session-id")), (200, ""));
        let seen = mock.last("tools/call");
        assert_eq!(names.map(|name| seen.header(name)), expected);
        assert_ne!(seen.session(), session);
    }
}
