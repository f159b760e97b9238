//! Policy, quotas and credentials across servers.

use mcp_edge_e2e::{Keys, assert_contains_all};

use super::*;

async fn files() -> Mock {
    let discovery = json!({"supportedVersions": ["2026-07-28"], "capabilities": {}, "instructions": "Mind the files."});
    serving(json!({"tools/list": {"tools": tools(&["read", "delete_all"])}, "server/discover": discovery})).await
}

#[tokio::test]
async fn rules_name_servers_merged_tools_and_the_servers_own_uris() {
    let (a, b, c, keys) = (files().await, files().await, files().await, Keys::default());
    let (staff, finance) = (
        keys.add("staff", &[]).await,
        keys.add("finance", &["--scope", "finance"]).await,
    );
    let rules = "[[policy.allow]]\nservers = ['a', 'b']\n[[policy.allow]]\nscope = 'finance'\nservers = ['billing']\n\
        [[policy.deny]]\nresources = ['file:///secret/*']\ntools = ['a_delete_*']\n\
        [[policy.deny]]\nservers = ['b']\nresources = ['file:///b/*']";
    let edge = merging(&[
        &remote("a", &a),
        &remote("b", &b),
        &remote("billing", &c),
        rules,
    ]);
    let edge = edge.args(&["--api-keys", &keys.path]).start().await;

    assert_eq!(
        names(list().header("authorization", &staff), &edge).await,
        ["a_read", "b_read", "b_delete_all"]
    );
    assert_eq!(
        names(list().header("authorization", &finance), &edge)
            .await
            .len(),
        5
    );
    let uris = [
        ("a+file:///b/x", 200),
        ("b+file:///b/x", 403),
        ("B+file:///x/../b/x", 403),
        ("a+file:///secret/x", 403),
        ("billing+file:///x", 403),
    ];
    for (uri, status) in uris {
        let read =
            Request::modern("resources/read", json!({"uri": uri})).header("authorization", &staff);
        assert_eq!(read.send(&edge.url).await.status, status, "{uri}");
    }
    for (key, sections) in [(&staff, 2), (&finance, 3)] {
        let discovery = Request::modern("server/discover", json!({}))
            .header("authorization", key)
            .send(&edge.url)
            .await;
        assert_eq!(discovery.text.matches("Mind the files.").count(), sections);
    }
}

#[tokio::test]
async fn quotas_metrics_and_the_audit_use_the_merged_name_and_the_own_uri() {
    let mock = files().await;
    let edge = merging(&[
        &remote("a", &mock),
        "[rate_limit.names]\na_read = '1/h'\n'file:///big/*' = '1/h'",
    ]);
    let edge = edge
        .args(&["--audit", "--admin-listen", "127.0.0.1:0"])
        .start()
        .await;
    names(list(), &edge).await;
    for request in [
        Request::call("a_read", json!({})),
        Request::modern("resources/read", json!({"uri": "a+file:///big/1"})),
    ] {
        let replies = [request.send(&edge.url).await, request.send(&edge.url).await];
        assert_eq!(
            replies.map(|reply| reply.headers.contains_key("retry-after")),
            [false, true]
        );
    }
    edge.process
        .wait_for_line(r#"name="a_read" outcome="ok""#)
        .await;
    assert_contains_all(
        &Request::bare("GET")
            .send(&edge.admin("/metrics").await)
            .await
            .text,
        &[r#"name="a_read",outcome="throttled""#],
    );
}

#[tokio::test]
async fn include_and_exclude_hold_for_calls_as_for_lists() {
    let mock = files().await;
    let edge = merging(&[
        &remote("a", &mock),
        "exclude = ['DELETE_*']",
        &remote("b", &mock),
        "include = ['delete_all', 'typo']",
    ])
    .start()
    .await;
    assert_eq!(names(list(), &edge).await, ["a_read", "b_delete_all"]);
    for name in ["a_delete_all", "b_read"] {
        assert_eq!(
            Request::call(name, json!({})).send(&edge.url).await.json()["error"]["code"],
            -32602
        );
    }
    assert!(mock.seen("tools/call").is_empty());
    edge.process.wait_for_line("typo").await;
}

#[tokio::test]
async fn a_credential_goes_only_to_a_server_whose_table_says_so() {
    let (plain, trusted, own) = (files().await, files().await, files().await);
    let tables = [
        &*remote("plain", &plain),
        &remote("trusted", &trusted),
        "pass_credentials = true",
        &remote("own", &own),
        "headers.X-Token = 'ours'",
    ];
    let edge = merging(&tables).start().await;
    for name in ["plain_read", "trusted_read", "own_read"] {
        let call = Request::call(name, json!({})).header("traceparent", "00-1-2-01");
        ["authorization", "cookie", "x-api-key"]
            .iter()
            .fold(call, |call, name| call.header(name, "theirs"))
            .send(&edge.url)
            .await;
    }
    let counts = |mock: &Mock| {
        let seen = mock.last("tools/call");
        assert_eq!(seen.header("traceparent"), "00-1-2-01");
        ["theirs", "ours"].map(|secret| {
            seen.headers
                .values()
                .filter(|value| *value == secret)
                .count()
        })
    };
    assert_eq!(
        [&plain, &trusted, &own].map(counts),
        [[0, 0], [3, 0], [0, 1]]
    );
}

#[tokio::test]
async fn a_setting_that_could_not_work_stops_the_start() {
    let server = "[servers.a]\nurl = 'http://127.0.0.1:1/mcp'";
    for (more, cause) in [
        ("[[policy.deny]]\nservers = ['b']", "no server \"b\""),
        (
            "[[policy.deny]]\nservers = ['a']\nmethods = ['skills/*']",
            "without servers",
        ),
        (
            "[[policy.allow]]\nservers = ['a']\ntools = ['delete_*']",
            "with the server's prefix",
        ),
        (
            "[[policy.deny]]\nresources = ['a+file:///x']",
            "\"file:///x\"",
        ),
        ("[servers.A]\ncommand = ['cat']", "both be known as"),
        ("[upstream]\ncommand = ['cat']", "[servers.NAME]"),
        ("cwd = '/'", "servers.a.cwd is for a stdio server"),
    ] {
        assert_contains_all(&merging(&[server, more]).refusal().await, &[cause]);
    }
    assert_contains_all(
        &merging(&[server])
            .args(&["--allow-host", "mcp.example.com"])
            .refusal()
            .await,
        &["--api-keys"],
    );
}

#[tokio::test]
async fn allowing_one_servers_tools_opens_no_other_servers_pages() {
    let mock = files().await;
    let edge = merging(&[
        &remote("a", &mock),
        &remote("b", &mock),
        "[[policy.allow]]\ntools = ['a_*']",
    ])
    .start()
    .await;
    for (uri, status) in [("ui://a+page", 200), ("ui://b+page", 403)] {
        assert_eq!(
            Request::modern("resources/read", json!({"uri": uri}))
                .send(&edge.url)
                .await
                .status,
            status
        );
    }
}

#[tokio::test]
async fn a_single_upstream_that_gets_no_credentials_still_gets_the_protocols_headers() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock
        .edge()
        .config("[upstream]\npass_credentials = false")
        .start()
        .await;
    Request::call("echo", json!({}))
        .header("cookie", "a=1")
        .send(&edge.url)
        .await;
    assert_eq!(
        ["mcp-name", "cookie"].map(|name| mock.last("tools/call").header(name).to_owned()),
        ["echo", ""]
    );
}
