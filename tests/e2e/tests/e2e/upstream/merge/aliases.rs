//! Restricting patterns match a server's own names too, and allowing ones do not.

use mcp_edge_e2e::{ConfigFile, Keys, ProcessOutput, assert_contains_all, binary, run};

use super::*;

/// The merged name of `a.b` on the server `my_files`.
const HASHED_NAME: &str = "my-files_a-b-2e7336dc";

async fn start_server() -> Mock {
    let long_name = format!("{}_purge", "x".repeat(70));
    let entries = tools(&["read", "delete_x", "a.b", "git_log", &long_name]);
    let capabilities = json!({"tools": {}, "prompts": {}, "resources": {}});
    serving(json!({
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": capabilities},
        "tools/list": {"tools": entries},
        "prompts/list": {"prompts": entries},
        "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "file:///{path}", "name": "any"}]},
    }))
    .await
}

async fn get_call_status(edge: &Edge, name: &str) -> u16 {
    Request::call(name, json!({})).send(&edge.url).await.status
}

async fn run_tools_command(tables: &[&str]) -> ProcessOutput {
    let file = ConfigFile::new(&tables.join("\n"));
    run(binary().args(["tools", "--config"]).arg(&file.path)).await
}

#[tokio::test]
async fn deny_and_exclude_match_every_form_of_a_name_before_any_list() {
    let mock = start_server().await;
    let server = remote("my_files", &mock);
    let all_names = names(list(), &merging(&[&server]).start().await).await;
    let cases = [
        ("delete_*", "my-files_delete_x"),
        ("my_files_delete_*", "my-files_delete_x"),
        ("my-files_delete_*", "my-files_delete_x"),
        ("a.b", HASHED_NAME),
        ("my_files_a.b", HASHED_NAME),
        ("a-b-2e7336dc", HASHED_NAME),
        (HASHED_NAME, HASHED_NAME),
        ("*_purge", &all_names[4]),
    ];
    for (pattern, name) in cases {
        let expected: Vec<_> = all_names
            .iter()
            .filter(|other| *other != name)
            .cloned()
            .collect();
        let edge = merging(&[&server, &format!("[[policy.deny]]\ntools = ['{pattern}']")])
            .start()
            .await;
        assert_eq!(
            [
                get_call_status(&edge, name).await,
                get_call_status(&edge, name).await
            ],
            [403; 2],
            "{pattern}"
        );
        assert_eq!(names(list(), &edge).await, expected, "{pattern}");

        let edge = merging(&[&server, &format!("exclude = ['{pattern}']")])
            .start()
            .await;
        assert_eq!(
            Request::call(name, json!({})).send(&edge.url).await.json()["error"]["code"],
            -32602,
            "{pattern}"
        );
        assert_eq!(names(list(), &edge).await, expected, "{pattern}");
    }
    assert_eq!(mock.seen("tools/call").len(), 0);
}

#[tokio::test]
async fn deny_matches_the_own_name_of_a_prompt() {
    let mock = start_server().await;
    let completion = json!({"ref": {"type": "ref/prompt", "name": HASHED_NAME}});
    for (method, params) in [
        ("prompts/get", json!({"name": HASHED_NAME})),
        ("completion/complete", completion),
    ] {
        let edge = merging(&[
            &remote("my_files", &mock),
            "[[policy.deny]]\nprompts = ['a.b']",
        ])
        .start()
        .await;
        assert_eq!(
            Request::modern(method, params).send(&edge.url).await.status,
            403
        );
        assert_eq!(mock.seen(method).len(), 0);
        assert_eq!(get_call_status(&edge, HASHED_NAME).await, 200);
    }
}

#[tokio::test]
async fn scoped_rules_match_own_names_before_any_list() {
    let mock = start_server().await;
    let keys = Keys::default();
    let guest = keys.add("guest", &["--scope", "guest"]).await;
    let admin = keys.add("admin", &["--scope", "admin"]).await;
    for (rule, has_challenge) in [
        ("[[policy.require]]\nscope = 'admin'", true),
        ("[[policy.deny]]\nscope = 'guest'", false),
    ] {
        let edge = merging(&[
            &remote("my_files", &mock),
            rule,
            "servers = ['my_files']\ntools = ['a.*']",
        ]);
        let edge = edge.args(&["--api-keys", &keys.path]).start().await;
        let call = Request::call(HASHED_NAME, json!({}));
        let rejection = call
            .clone()
            .header("authorization", &guest)
            .send(&edge.url)
            .await;
        assert_eq!(rejection.status, 403);
        assert_eq!(
            rejection
                .header("www-authenticate")
                .contains("insufficient_scope"),
            has_challenge
        );
        assert_eq!(
            call.header("authorization", &admin)
                .send(&edge.url)
                .await
                .status,
            200
        );
    }
    assert_eq!(mock.seen("tools/call").len(), 2);
}

#[tokio::test]
async fn a_pattern_with_a_prefix_matches_only_that_server() {
    let mock = start_server().await;
    let edge = merging(&[
        &remote("git", &mock),
        &remote("b", &mock),
        "[[policy.deny]]\ntools = ['git_log']",
    ])
    .start()
    .await;
    assert_eq!(
        [
            get_call_status(&edge, "git_git_log").await,
            get_call_status(&edge, "b_git_log").await
        ],
        [403, 200]
    );
}

#[tokio::test]
async fn allowing_patterns_do_not_match_aliases() {
    let mock = start_server().await;
    let server = remote("my_files", &mock);
    let allow = "[[policy.allow]]\ntools = ['delete_*', 'my_files_*', 'my-files_read']\n[[policy.deny]]\ntools = ['x']";
    for settings in [allow, "include = ['read', 'my-files_delete_x']"] {
        assert_eq!(
            names(list(), &merging(&[&server, settings]).start().await).await,
            ["my-files_read"]
        );
    }
    let keys = Keys::default();
    keys.add("unused", &[]).await;
    let anonymous =
        "[policy]\nanonymous_tools = ['delete_x', 'my-files_read']\n[[policy.deny]]\ntools = ['x']";
    let edge = merging(&[&server, anonymous])
        .args(&["--api-keys", &keys.path])
        .start()
        .await;
    assert_eq!(names(list(), &edge).await, ["my-files_read"]);
}

#[tokio::test]
async fn quotas_match_own_names_only_to_restrict() {
    let mock = start_server().await;
    let quotas = "[rate_limit]\ndefault = '2/h'\n[rate_limit.names]\n'a.b' = '1/h'\n'delete_*' = '1/h'\nread = '99/s'";
    let edge = merging(&[&remote("my_files", &mock), quotas]).start().await;
    for (name, expected_count) in [
        (HASHED_NAME, 1),
        ("my-files_delete_x", 1),
        ("my-files_read", 2),
    ] {
        let call = Request::call(name, json!({}));
        let replies = futures_util::future::join_all((0..3).map(|_| call.send(&edge.url))).await;
        let throttled_count = replies
            .iter()
            .filter(|reply| reply.tool_text().contains("rate limit"))
            .count();
        assert_eq!(3 - throttled_count, expected_count, "{name}");
    }
}

#[tokio::test]
async fn tools_fails_if_a_restricting_pattern_matches_nothing() {
    let mock = start_server().await;
    let server = remote("my_files", &mock);
    let valid = "exclude = ['my_files_git_*']\n[[policy.deny]]\ntools = ['a.b', 'git_log']\nresources = ['file:///secret/*']\n\
        [[policy.allow]]\ntools = ['*', 'typo']\n[rate_limit.names]\n'delete_*' = '1/h'";
    let output = run_tools_command(&[&server, valid]).await.success();
    assert_contains_all(
        &output,
        &[
            &format!("tool {HASHED_NAME}: the rule that denies a.b"),
            "[[policy.allow]] tools \"typo\"",
        ],
    );
    for settings in [
        "exclude = ['typo']",
        "[[policy.deny]]\ntools = ['typo']",
        "[[policy.deny]]\nresources = ['typo://*']",
        "[[policy.require]]\nscope = 'admin'\nprompts = ['typo']",
        "[rate_limit.names]\ntypo = '1/h'",
    ] {
        let output = run_tools_command(&[&server, settings]).await;
        assert_eq!(output.code, Some(1), "{settings}");
        assert_contains_all(&output.stdout, &["unused    ", "\"typo"]);
    }
}
