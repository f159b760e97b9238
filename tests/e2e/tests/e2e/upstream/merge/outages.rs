//! A server's failure or rejection is reported.

use mcp_edge_e2e::{ConfigFile, assert_contains_all, binary, free_port, run};

use super::{super::support::*, *};

const INCOMPLETE_SERVER_COUNT: &str = "mcp-edge/incompleteServerCount";

fn build_unreachable_table(name: &str) -> String {
    format!(
        "[servers.{name}]\nurl = 'http://127.0.0.1:{}/mcp'\n",
        free_port()
    )
}

/// A server that rejects any subscription to `file:///denied`.
async fn start_rejecting_server(era: Era) -> Mock {
    let mock = Mock::start(era).await;
    mock.script(|seen| {
        if seen.body.contains("file:///denied") {
            let error = json!({"code": -32602, "message": "Not subscribable."});
            Answer::json(200, json!({"jsonrpc": "2.0", "id": seen.message["id"], "error": error}))
        } else if seen.body.contains("file:///ignored") {
            let params = json!({"notifications": {}});
            let message =
                json!({"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": params});
            Answer::raw(200, "text/event-stream", format!("data: {message}\n\n"))
        } else {
            Answer::Usual
        }
    });
    mock
}

#[tokio::test]
async fn lists_check_and_tools_fail_when_every_server_is_down() {
    let config = build_unreachable_table("a") + "[servers.b]\ncommand = ['no-such-program']";
    let edge = merging(&[&config]).start().await;
    for era in Era::BOTH {
        for method in [
            "tools/list",
            "prompts/list",
            "resources/list",
            "resources/templates/list",
        ] {
            let reply = era.request(method, json!({})).send(&edge.url).await;
            assert_eq!(
                (reply.status, reply.json()["error"]["code"].as_i64()),
                (502, Some(-32603)),
                "{method}"
            );
        }
    }
    let check = run(binary().args(["check", &edge.url])).await;
    assert_eq!(check.code, Some(1));
    assert_contains_all(&check.stdout, &["FAIL  the upstream answers"]);
    let file = ConfigFile::new(&config);
    let error = run(binary().args(["tools", "--config"]).arg(&file.path))
        .await
        .failure();
    assert_contains_all(&error, &["tools/list failed", "server a: ", "server b: "]);
}

#[tokio::test]
async fn a_list_counts_its_missing_and_truncated_servers() {
    let complete = Mock::start(Era::Modern).await;
    let looping =
        serving(json!({"tools/list": {"tools": tools(&["same"]), "nextCursor": "again"}})).await;
    let config = [
        remote("a", &complete),
        remote("b", &looping),
        build_unreachable_table("c"),
    ]
    .concat();
    let edge = merging(&[&config]).start().await;
    assert_eq!(names(list(), &edge).await, ["a_echo", "b_same"]);
    for era in Era::BOTH {
        let response = era
            .request("tools/list", json!({}))
            .send(&edge.url)
            .await
            .json();
        assert_eq!(response["result"]["_meta"][INCOMPLETE_SERVER_COUNT], 2);
    }
    let file = ConfigFile::new(&config);
    let output = run(binary().args(["tools", "--config"]).arg(&file.path))
        .await
        .success();
    assert_contains_all(
        &output,
        &[
            "unlisted  server b: tools/list is truncated",
            "unlisted  server c",
        ],
    );
}

#[tokio::test]
async fn an_outage_excuses_only_the_patterns_that_name_its_server() {
    let mock = Mock::start(Era::Modern).await;
    for (pattern, exit_code) in [("b_delete", 0), ("ecoh", 1)] {
        let rule = format!("[[policy.deny]]\ntools = ['{pattern}']\n");
        let file =
            ConfigFile::new(&[remote("a", &mock), build_unreachable_table("b"), rule].concat());
        assert_eq!(
            run(binary().args(["tools", "--config"]).arg(&file.path))
                .await
                .code,
            Some(exit_code)
        );
    }
}

#[tokio::test]
async fn listen_returns_a_legacy_servers_rejection_of_its_only_uri() {
    let mock = start_rejecting_server(Era::Legacy).await;
    for (edge, prefix) in [(merging(&[&remote("a", &mock)]), "a+"), (mock.edge(), "")] {
        let edge = edge.start().await;
        let request = listen(json!({"resourceSubscriptions": [format!("{prefix}file:///denied")]}));
        let mut reply = request.open(&edge.url).await;
        assert_contains_all(
            str::from_utf8(&reply.chunk().await.unwrap().unwrap()).unwrap(),
            &["Not subscribable."],
        );
    }
}

#[tokio::test]
async fn a_malformed_list_is_an_error() {
    let mock = serving(json!({"tools/list": {"tools": {"name": "echo"}}})).await;
    let edge = merging(&[&remote("a", &mock)]).start().await;
    assert_eq!(list().send(&edge.url).await.status, 502);
}

#[tokio::test]
async fn subscribe_returns_the_servers_rejection() {
    for era in Era::BOTH {
        let mock = start_rejecting_server(era).await;
        let mut endpoints = vec![(merging(&[&remote("a", &mock)]).start().await, "a+")];
        if era == Era::Modern {
            endpoints.push((mock.edge().start().await, ""));
        }
        for (edge, prefix) in endpoints {
            let client = Client::open(&edge, None, initialize()).await;
            let subscribe = async |uri: &str| {
                let request = Request::legacy(
                    "resources/subscribe",
                    json!({"uri": format!("{prefix}{uri}")}),
                );
                client.with(request).send(&edge.url).await.json()
            };
            let expected = json!({"code": -32602, "message": "Not subscribable."});
            assert_eq!(
                subscribe("file:///denied").await["error"],
                expected,
                "{era:?} {prefix}"
            );
            if era == Era::Modern {
                assert_eq!(subscribe("file:///ignored").await["error"]["code"], -32602);
            }
            assert_eq!(subscribe("file:///accepted").await["result"], json!({}));
        }
    }
}

#[tokio::test]
async fn listen_does_not_acknowledge_a_rejected_uri() {
    let mock = start_rejecting_server(Era::Modern).await;
    let edge = merging(&[&remote("a", &mock)]).start().await;
    let mut interests = json!({"resourceSubscriptions": ["a+file:///denied"]});
    let mut reply = listen(interests.clone()).open(&edge.url).await;
    assert_contains_all(
        str::from_utf8(&reply.chunk().await.unwrap().unwrap()).unwrap(),
        &["Not subscribable."],
    );

    interests["toolsListChanged"] = true.into();
    let mut events = Events::open(listen(interests), &edge).await;
    assert_eq!(
        events.next().await["params"]["notifications"],
        json!({"toolsListChanged": true})
    );
}

#[tokio::test]
async fn unsubscribe_reaches_a_legacy_server() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = merging(&[&remote("a", &mock)]).start().await;
    let client = Client::open(&edge, None, initialize()).await;
    for method in ["resources/subscribe", "resources/unsubscribe"] {
        let response = client
            .with(Request::legacy(method, json!({"uri": "a+file:///x"})))
            .send(&edge.url)
            .await
            .json();
        assert_eq!(response["result"], json!({}));
        assert_eq!(
            mock.first(method).await.message["params"]["uri"],
            "file:///x"
        );
    }
}
