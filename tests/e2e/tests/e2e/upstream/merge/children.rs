//! Which children run, and what they are given.

use super::{super::support::*, *};

async fn children_of(edge: &Edge) -> usize {
    let ps = mcp_edge_e2e::run(Command::new("ps").args([
        "-o",
        "pid=",
        "--ppid",
        &edge.process.id().to_string(),
    ]))
    .await;
    ps.stdout.lines().count()
}

#[tokio::test]
async fn those_who_only_list_and_listen_share_a_child_that_serves_no_calls() {
    let edge = merging(&[
        &build_child_table("a", &[]),
        "max_children = 1",
        &build_child_table("b", &[]),
        "max_children = 1",
    ])
    .start()
    .await;
    let mut clients = Vec::new();
    for _ in 0..20 {
        let client = Client::open(&edge, None, initialize()).await;
        let events = client.listen(&edge).await;
        client
            .with(Request::legacy(
                "logging/setLevel",
                json!({"level": "info"}),
            ))
            .send(&edge.url)
            .await;
        client
            .with(Request::legacy("tools/list", json!({})))
            .send(&edge.url)
            .await;
        clients.push((client, events));
    }
    assert_eq!(children_of(&edge).await, 2);

    let (client, events) = &mut clients[0];
    let lists_seen = async || {
        client
            .call(&edge, "a_state", json!({}))
            .await
            .to_string()
            .matches("tools/list")
            .count()
    };
    assert_eq!(lists_seen().await, 0);
    assert_eq!(
        events.next().await["method"],
        "notifications/tools/list_changed"
    );
    assert_eq!(
        names(client.with(Request::legacy("tools/list", json!({}))), &edge)
            .await
            .len(),
        10
    );
    assert_eq!(lists_seen().await, 1);
    client.call(&edge, "b_state", json!({})).await;
    assert_eq!(children_of(&edge).await, 4);

    let [of_a, of_b] = [
        client.call(&edge, "a_state", json!({})).await,
        client.call(&edge, "b_state", json!({})).await,
    ];
    clients[1].0.call(&edge, "a_state", json!({})).await;
    mock_stdio_server::ended(&of_a["pids"][0]).await;
    assert!(mock_stdio_server::is_running(&of_b["pids"][0]).await);
}

#[tokio::test]
async fn a_child_gets_its_own_variables_and_directory_and_little_of_ours() {
    let edge = merging(&[
        &build_child_table("a", &[]),
        "env.OWN = 'yes'\ncwd = '/usr'",
        &build_child_table("b", &["--modern"]),
    ]);
    let edge = edge.env("DEPLOY_TOKEN", "ours").start().await;
    let [a, b] = [
        mock_stdio_server::call(&edge, "a_state", json!({})).await,
        mock_stdio_server::call(&edge, "b_state", json!({})).await,
    ];
    assert_eq!(
        [&a["env"]["OWN"], &a["cwd"], &b["env"]["OWN"]],
        [&json!("yes"), &json!("/usr"), &Value::Null]
    );
    assert!(a["env"]["DEPLOY_TOKEN"].is_null() && a["env"]["PATH"].is_string());
}
