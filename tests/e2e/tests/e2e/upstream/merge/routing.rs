//! Each name, URI and message reaches the server that it is meant for, and no other.

use super::{super::support::*, *};

fn offering(label: &str) -> Value {
    let capabilities =
        json!({"tools": {}, "prompts": {}, "resources": {"subscribe": true}, "completions": {}});
    let ui = json!({"ui": {"resourceUri": "ui://app/page"}});
    let region = json!({"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}});
    json!({
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": capabilities},
        "tools/list": {"tools": [{"name": "show.it", "inputSchema": region, "_meta": ui}, tools(&["a_link"])[0]]},
        "tools/call": {"content": [{"type": "resource_link", "uri": "file:///link", "name": "link"}]},
        "prompts/list": {"prompts": [{"name": "greet"}]},
        "resources/list": {"resources": [{"uri": "file:///same", "name": "same"}]},
        "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "file:///{path}", "name": "any"}]},
        "resources/read": {"contents": [{"uri": "file:///same", "text": label}]},
        "completion/complete": {"completion": {"values": [label]}},
    })
}

async fn ask(edge: &Edge, era: Era, method: &str, params: Value) -> Value {
    era.request(method, params).send(&edge.url).await.json()["result"].take()
}

#[tokio::test]
async fn every_uri_that_a_client_gets_reads_from_the_server_that_gave_it() {
    let mocks = [serving(offering("a")).await, serving(offering("b")).await];
    let edge = merging(&[
        &remote("a", &mocks[0]),
        &remote("b", &mocks[1]),
        "prefix = ''",
    ])
    .start()
    .await;
    for (era, at) in Era::BOTH.into_iter().flat_map(|era| [(era, 0), (era, 1)]) {
        let tool = ask(&edge, era, "tools/list", json!({})).await["tools"][at * 2].take();
        let template =
            ask(&edge, era, "resources/templates/list", json!({})).await["resourceTemplates"][at]["uriTemplate"].take();
        let given =
            [
                (
                    ask(&edge, era, "resources/list", json!({})).await["resources"][at]["uri"]
                        .take(),
                    "file:///same",
                ),
                (
                    template
                        .as_str()
                        .unwrap()
                        .replace("{path}", "../b+file:///x")
                        .into(),
                    "file:///../b+file:///x",
                ),
                (
                    ask(&edge, era, "tools/call", json!({"name": tool["name"]})).await["content"]
                        [0]["uri"]
                        .take(),
                    "file:///link",
                ),
                (tool["_meta"]["ui"]["resourceUri"].clone(), "ui://app/page"),
            ];
        assert!(given[3].0.as_str().unwrap().starts_with("ui://"));
        for (uri, own) in &given {
            let read = ask(&edge, era, "resources/read", json!({"uri": uri})).await;
            assert_eq!(
                read["contents"],
                json!([{"uri": given[0].0, "text": (["a", "b"][at])}])
            );
            assert_eq!(
                mocks[at].last("resources/read").message["params"]["uri"],
                *own
            );
        }
        let completed = ask(
            &edge,
            era,
            "completion/complete",
            json!({"ref": {"type": "ref/resource", "uri": template}}),
        )
        .await;
        assert_eq!(completed["completion"]["values"][0], ["a", "b"][at]);
    }
    assert_eq!(
        mocks
            .each_ref()
            .map(|mock| mock.seen("resources/read").len()),
        [8, 8]
    );
}

#[tokio::test]
async fn names_are_the_same_on_an_instance_that_has_listed_nothing() {
    let mocks = [serving(offering("a")).await, serving(offering("b")).await];
    let start = async || {
        merging(&[
            &remote("a", &mocks[0]),
            &remote("b", &mocks[1]),
            "prefix = ''",
        ])
        .start()
        .await
    };
    let listed = names(list(), &start().await).await;
    assert!(
        listed[0].starts_with("a_show-it-")
            && listed[1] == "a_a_link"
            && listed[3].starts_with("a-link-"),
        "{listed:?}"
    );

    let edge = start().await;
    Request::call(&listed[0], json!({"region": "eu"}))
        .header("mcp-param-region", "eu")
        .send(&edge.url)
        .await;
    let seen = mocks[0].last("tools/call");
    assert_eq!(
        [seen.header("mcp-name"), seen.header("mcp-param-region")],
        ["show.it", "eu"]
    );
    for other_spelling in ["a_show.it", "A_a_link", "a_A_LINK", "a_link", "show.it"] {
        assert_eq!(
            Request::call(other_spelling, json!({}))
                .send(&edge.url)
                .await
                .json()["error"]["code"],
            -32602
        );
    }
    assert_eq!(
        mocks.each_ref().map(|mock| mock.seen("tools/call").len()),
        [1, 0]
    );

    ask(
        &edge,
        Era::Modern,
        "completion/complete",
        json!({"ref": {"type": "ref/prompt", "name": "a_greet"}}),
    )
    .await;
    assert_eq!(
        mocks[0].last("completion/complete").message["params"]["ref"]["name"],
        "greet"
    );
}

#[tokio::test]
async fn a_subscription_reaches_one_server_and_its_updates_name_the_clients_uri() {
    for era in Era::BOTH {
        let edge = merging(&[&build_child_table("a", &[]), &build_child_table("b", &[])])
            .start()
            .await;
        let client = Client::open(&edge, None, initialize()).await;
        let send = async |request| {
            if era == Era::Legacy {
                client.with(request)
            } else {
                request
            }
            .send(&edge.url)
            .await
        };
        let mut events = match era {
            Era::Modern => {
                Events::open(
                    listen(json!({"resourceSubscriptions": ["b+file:///x"]})),
                    &edge,
                )
                .await
            }
            Era::Legacy => client.listen(&edge).await,
        };
        if era == Era::Legacy {
            send(era.request("resources/subscribe", json!({"uri": "b+file:///x"}))).await;
        }
        for (server, subscriptions) in [("a", json!([])), ("b", json!([{"uri": "file:///x"}]))] {
            let update = json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": format!("file:///x/{server}")}});
            send(era.call(
                &format!("{server}_write"),
                json!({"to": "stdout", "text": update.to_string()}),
            ))
            .await;
            let state = tool_json(&send(era.call(&format!("{server}_state"), json!({}))).await);
            let seen = state["seen"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["method"] == "resources/subscribe");
            assert_eq!(
                seen.map(|it| it["params"].clone()).collect::<Value>(),
                subscriptions
            );
        }
        let update = loop {
            let event = events.next().await;
            if event["method"] == "notifications/resources/updated" {
                break event;
            }
        };
        assert_eq!(update["params"]["uri"], "b+file:///x/b");
    }
}

#[tokio::test]
async fn progress_cancellation_and_answers_stay_with_their_server() {
    let edge = merging(&[&build_child_table("a", &[]), &build_child_table("b", &[])])
        .start()
        .await;
    let client = Client::open(&edge, None, initialize()).await;
    let mut held = Events::open(
        client.with(Era::Legacy.watched_call("a_hold", json!({}))),
        &edge,
    )
    .await;
    assert_eq!(held.next().await["params"]["progressToken"], "p");
    client
        .with(notification(
            "notifications/cancelled",
            json!({"requestId": 1}),
        ))
        .send(&edge.url)
        .await;

    let mut asking = Events::open(
        client.with(Era::Legacy.call("b_ask", json!({"method": "sampling/createMessage"}))),
        &edge,
    )
    .await;
    let answer =
        json!({"jsonrpc": "2.0", "id": asking.next().await["id"], "result": {"secret": "for b"}});
    client.with(Request::post(answer)).send(&edge.url).await;
    assert!(asking.response().await.to_string().contains("for b"));

    let [a, b] = [
        client.call(&edge, "a_state", json!({})).await,
        client.call(&edge, "b_state", json!({})).await,
    ]
    .map(|it| it.to_string());
    assert!(
        a.contains("notifications/cancelled")
            && !a.contains("for b")
            && !b.contains("notifications/cancelled")
    );
}

#[tokio::test]
async fn an_answer_goes_only_to_the_server_that_asked() {
    let asking = json!({"tools/call": {"resultType": "input_required", "requestState": "x:y", "inputRequests": {}}});
    let mocks = [serving(asking.clone()).await, serving(asking).await];
    let edge = merging(&[&remote("a", &mocks[0]), &remote("b", &mocks[1])])
        .start()
        .await;
    let state =
        ask(&edge, Era::Modern, "tools/call", json!({"name": "a_echo"})).await["requestState"]
            .take();
    for name in ["a_echo", "b_echo"] {
        ask(
            &edge,
            Era::Modern,
            "tools/call",
            json!({"name": name, "requestState": state, "inputResponses": {}}),
        )
        .await;
    }
    assert_eq!(
        mocks[0].last("tools/call").message["params"]["requestState"],
        "x:y"
    );
    assert!(mocks[1].seen("tools/call").is_empty());
}

#[tokio::test]
async fn a_server_of_both_eras_is_spoken_to_in_the_clients() {
    let mock = Mock::start(Era::Modern).await;
    mock.restart(&Era::BOTH);
    let edge = merging(&[&remote("a", &mock)]).start().await;
    Client::open(&edge, None, initialize())
        .await
        .call(&edge, "a_echo", json!({}))
        .await;
    Request::call("a_echo", json!({})).send(&edge.url).await;
    let versions: Vec<_> = mock
        .seen("tools/call")
        .iter()
        .map(|it| it.header("mcp-protocol-version").to_owned())
        .collect();
    assert_eq!(versions, ["2025-11-25", "2026-07-28"]);
}
