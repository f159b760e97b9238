//! What a merged list holds, and when it is fetched again.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use mcp_edge_e2e::{free_port, wait_until};
use tokio::net::TcpListener;

use super::{super::support::*, *};

#[tokio::test]
async fn a_server_that_is_down_or_silent_costs_only_its_entries_and_its_return_is_announced() {
    let up = serving(json!({"tools/list": {"tools": tools(&["a"]), "ttlMs": 60_000}})).await;
    let (silent, port) = (Mock::start(Era::Modern).await, free_port());
    silent.script(|_| Answer::Silence);
    let down = format!("[servers.down]\nurl = 'http://127.0.0.1:{port}/mcp'");
    let missing = "[servers.missing]\ncommand = ['no-such-program']";
    let edge = merging(&[
        &remote("up", &up),
        &remote("silent", &silent),
        &down,
        missing,
    ]);
    let edge = edge.args(&["--admin-listen", "127.0.0.1:0"]).start().await;

    assert_eq!(names(list(), &edge).await, ["up_a"]);
    assert_eq!(list().send(&edge.url).await.json()["result"]["ttlMs"], 0);
    let ready = Request::bare("GET")
        .send(&edge.admin("/ready").await)
        .await
        .json();
    let [yes, no] = [true, false].map(|ready| json!({"ready": ready}));
    assert_eq!(
        ready,
        json!({"ready": true, "servers": {"up": yes, "silent": no, "down": no, "missing": no}})
    );

    let mut events = Events::open(listen(json!({"toolsListChanged": true})), &edge).await;
    assert_eq!(
        events.next().await["method"],
        "notifications/subscriptions/acknowledged"
    );
    let _back = Mock::on(
        TcpListener::bind(("127.0.0.1", port)).await.unwrap(),
        Era::Legacy,
    );
    assert_eq!(
        events.next().await["method"],
        "notifications/tools/list_changed"
    );
    wait_until("the list is whole", async || {
        (names(list(), &edge).await == ["down_echo", "up_a"]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_session_hears_of_a_child_that_was_still_starting() {
    let edge = merging(&[&build_child_table("late", &["--start-delay", "5"])])
        .start()
        .await;
    let client = Client::open(&edge, None, initialize()).await;
    let response = client
        .with(Request::legacy("tools/list", json!({})))
        .send(&edge.url)
        .await;
    assert_eq!(response.json()["error"]["code"], -32603);
    let mut events = client.listen(&edge).await;
    while events.next().await["method"] != "notifications/tools/list_changed" {}
    let request = client.with(Request::legacy("tools/list", json!({})));
    let count_tools = async || {
        request.send(&edge.url).await.json()["result"]["tools"]
            .as_array()
            .map(Vec::len)
    };
    assert_eq!(wait_until("its tools are listed", count_tools).await, 5);
}

#[tokio::test]
async fn every_page_is_followed_and_cursors_that_never_end_are_cut() {
    let (paged, endless) = (
        Mock::start(Era::Modern).await,
        Mock::start(Era::Modern).await,
    );
    paged.script(|seen| match seen.message["params"]["cursor"].as_str() {
        _ if !seen.is("tools/list") => Answer::Usual,
        None => result(seen, json!({"tools": tools(&["one"]), "nextCursor": "2"})),
        Some(_) => result(seen, json!({"tools": tools(&["two"]), "nextCursor": null})),
    });
    endless.script(|seen| match seen.is("tools/list") {
        true => result(
            seen,
            json!({"tools": tools(&["same"]), "nextCursor": seen.message["id"].to_string()}),
        ),
        false => Answer::Usual,
    });
    let edge = merging(&[&remote("endless", &endless), &remote("paged", &paged)])
        .start()
        .await;
    assert!(
        Request::call("endless_same", json!({}))
            .send(&edge.url)
            .await
            .tool_text()
            .contains("same")
    );
    assert_eq!(endless.seen("tools/list").len(), 1000);
    assert_eq!(
        names(list(), &edge).await,
        ["endless_same", "paged_one", "paged_two"]
    );
    assert!(list().send(&edge.url).await.json()["result"]["nextCursor"].is_null());
}

#[tokio::test]
async fn entries_and_instructions_keep_all_but_their_names() {
    let tool = |name| {
        let icons = json!([{"src": "https://example.com/a.png"}]);
        json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"title": "A"}, "icons": icons, "_meta": {"x": 1}})
    };
    let discovery = json!({"supportedVersions": ["2026-07-28"], "capabilities": {}, "instructions": "Be brief."});
    let mock =
        serving(json!({"tools/list": {"tools": [tool("a"), {"name": "bare"}, 7]}, "server/discover": discovery})).await;
    let edge = merging(&[&remote("my_files", &mock)]).start().await;
    let bare = &tools(&["my-files_bare"])[0];
    assert_eq!(
        list().send(&edge.url).await.json()["result"]["tools"],
        json!([tool("my-files_a"), bare])
    );
    let instructions =
        initialize().send(&edge.url).await.json()["result"]["instructions"].to_string();
    mcp_edge_e2e::assert_contains_all(&instructions, &["my-files_", "Be brief."]);
}

#[tokio::test]
async fn a_list_is_kept_for_its_ttl_and_its_caller_until_it_changes() {
    let (mock, count, keys) = (
        Mock::start(Era::Modern).await,
        Arc::new(AtomicUsize::new(0)),
        Keys::new().await,
    );
    mock.script(move |seen| match seen.is("tools/list") {
        true => {
            let tools = tools(&[&format!("v{}", count.fetch_add(1, Relaxed))]);
            result(
                seen,
                json!({"tools": tools, "ttlMs": 200_000, "cacheScope": "private"}),
            )
        }
        false => Answer::Usual,
    });
    let edge = merging(&[&remote("s", &mock)])
        .args(&keys.arguments())
        .start()
        .await;
    let of = async |key| {
        names(list().header("authorization", key), &edge)
            .await
            .concat()
    };
    assert_eq!(
        [
            of(&keys.alice).await,
            of(&keys.alice).await,
            of(&keys.bob).await
        ],
        ["s_v0", "s_v0", "s_v1"]
    );
    let hints = list()
        .header("authorization", &keys.alice)
        .send(&edge.url)
        .await
        .json()["result"]
        .take();
    assert!(
        hints["cacheScope"] == "private"
            && (1..=200_000).contains(&hints["ttlMs"].as_u64().unwrap())
    );

    wait_until("both lists are watched", async || {
        (mock.seen("subscriptions/listen").len() == 2).then_some(())
    })
    .await;
    mock.say(json!({"method": "notifications/tools/list_changed"}));
    wait_until("the list is fetched again", async || {
        (of(&keys.alice).await == "s_v2").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_list_that_would_be_too_large_loses_only_its_largest_server() {
    let of_size = |size: usize| json!({"tools/list": {"tools": [{"name": "t", "description": "x".repeat(size)}]}});
    let (large, smaller) = (
        serving(of_size(10 << 20)).await,
        serving(of_size(7 << 20)).await,
    );
    let edge = merging(&[
        &remote("a", &large),
        &remote("b", &smaller),
        "[[policy.deny]]\ntools = ['a_x']",
    ])
    .start()
    .await;
    // Until both have answered in time, the list may lack either server for being slow.
    let get_reduced_list = async || {
        let result = list().send(&edge.url).await.json()["result"].take();
        let is_reduced = edge.process.output().contains("would be too large")
            && result["tools"][0]["name"] == "b_t";
        is_reduced.then_some(result)
    };
    let result = wait_until("both have answered", get_reduced_list).await;
    assert_eq!(result["tools"].as_array().map(Vec::len), Some(1));
    assert_eq!(result["_meta"]["mcp-edge/incompleteServerCount"], 1);
}
