//! A team's file of real servers, used by the official clients.

use mcp_edge_e2e::{ConfigFile, Keys, node, run, wait_until};
use tempfile::TempDir;

use super::{super::support::official::*, *};

fn entry(command: &Command) -> Value {
    json!({"command": words(command)[0], "args": words(command)[1..]})
}

#[tokio::test]
async fn two_keys_with_different_rights_use_every_live_server_in_both_eras() {
    let directory = TempDir::new().unwrap();
    let root = directory.path().canonicalize().unwrap();
    let (_python, python_url) = serve(python("upstream/sdk_server.py").arg("http")).await;
    let (_sse, sse_url) = serve(node("upstream/everything-http.ts").arg("sse")).await;
    let mut servers = json!({
        "one": entry(&packaged("server-everything")),
        "two": entry(&packaged("server-everything")),
        "files": entry(packaged("server-filesystem").arg("${ROOT}")),
        "memory": entry(&packaged("server-memory")),
        "python": {"url": python_url},
        "old": {"url": sse_url},
        "crashing": {"command": "false"},
    });
    servers["memory"]["env"] = json!({"MEMORY_FILE_PATH": "${ROOT}/memory.jsonl"});
    let (file, keys) = (
        ConfigFile::new(&json!({"mcpServers": servers}).to_string()),
        Keys::default(),
    );
    let (admin, guest) = (
        keys.add("admin", &["--scope", "write"]).await,
        keys.add("guest", &[]).await,
    );
    let edge = Edge::builder()
        .config("[[policy.require]]\nscope = 'write'\nservers = ['files', 'two']")
        .env("ROOT", &root);
    let edge = edge
        .args(&[
            "--servers",
            file.path.to_str().unwrap(),
            "--api-keys",
            &keys.path,
        ])
        .start()
        .await;

    let entity = json!({"name": "Ada", "entityType": "person", "observations": []});
    let calls = [
        ("one_trigger-elicitation-request", json!({}), "Ada"),
        ("old_trigger-elicitation-request", json!({}), "Ada"),
        ("python_add", json!({"a": 2, "b": 40}), "42"),
        ("memory_create_entities", json!({"entities": [entity]}), ""),
        ("memory_read_graph", json!({}), "Ada"),
        ("two_trigger-elicitation-request", json!({}), "Ada"),
        (
            "files_write_file",
            json!({"path": root.join("note"), "content": "noted"}),
            "Successfully",
        ),
    ];
    let requests: Value = calls
        .iter()
        .map(|(name, arguments, _)| json!({"name": name, "arguments": arguments}))
        .collect();
    let has_all = async || {
        names(list().header("authorization", &admin), &edge)
            .await
            .iter()
            .filter(|it| it.ends_with("_echo"))
            .count()
            == 3
    };
    wait_until("the servers have started", async || {
        has_all().await.then_some(())
    })
    .await;
    for (key, allowed) in [(&admin, 7), (&guest, 5)] {
        for report in use_in_both_eras(&edge.url, requests.clone(), &["--key", key]).await {
            for (at, (name, _, expected)) in calls.iter().enumerate() {
                assert_eq!(
                    report["tools"].as_array().unwrap().contains(&json!(name)),
                    at < allowed,
                    "{name}"
                );
                match at < allowed {
                    true => assert_answered(&report, at, expected),
                    false => assert_eq!(report["results"][at]["isError"], true),
                }
            }
        }
    }
    for mode in ["legacy", "auto"] {
        let texts = run(python("upstream/caller.py").args([
            &edge.url,
            mode,
            &admin,
            &requests.to_string(),
        ]))
        .await
        .json();
        for (at, (_, _, expected)) in calls.iter().enumerate() {
            assert!(texts[at].as_str().unwrap().contains(expected), "{texts}");
        }
    }
}
