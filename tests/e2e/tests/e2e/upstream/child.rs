//! A child's life, environment and output.

use futures_util::future::join_all;
use mcp_edge_e2e::{Edge, Request};
use serde_json::json;
use tokio::process::Command;

use super::support::{Era, initialize, mock_stdio_server, tool_json};

#[tokio::test]
async fn a_command_that_does_not_exist_stops_the_start() {
    let output = Edge::builder()
        .child(Command::new("/no/such/server"))
        .refusal()
        .await;
    assert!(
        output.contains("/no/such/server") && output.contains("No such file"),
        "{output}"
    );
}

#[tokio::test]
async fn it_runs_without_a_shell_and_a_failing_one_gives_errors() {
    let mut child = Command::new("echo");
    child.arg("$HOME; *");
    let edge = Edge::builder().child(child).start().await;
    edge.process.wait_for_line("$HOME; *").await;
    let reply = Request::modern("tools/list", json!({}))
        .send(&edge.url)
        .await;
    assert_eq!((reply.status, &reply.json()["id"]), (502, &json!(1)));
}

#[tokio::test]
async fn its_death_fails_only_the_calls_in_flight_and_replays_none() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let first = mock_stdio_server::state(&edge).await["pids"][0].clone();
    let (call, other) = (
        Request::call("hold", json!({})),
        Request::modern("x/hold", json!({})),
    );
    let (calls, other, ()) = tokio::join!(
        join_all((0..50).map(|_| call.send(&edge.url))),
        other.send(&edge.url),
        async {
            mock_stdio_server::holding(&edge, 51).await;
            mock_stdio_server::kill(&first);
        }
    );
    for reply in calls {
        assert_eq!(
            (reply.status, &reply.json()["result"]["isError"]),
            (200, &json!(true))
        );
        assert!(
            ["SIGKILL", "closed its output"]
                .iter()
                .any(|cause| reply.text.contains(cause)),
            "{reply:?}"
        );
    }
    assert_eq!((other.status, &other.json()["id"]), (502, &json!(1)));

    // These come while it restarts, and wait for it.
    for state in join_all((0..20).map(|_| mock_stdio_server::state(&edge))).await {
        assert_ne!(state["pids"][0], first);
        assert_eq!(state["held"], json!([]));
    }
}

#[tokio::test]
async fn no_process_of_its_group_outlives_us() {
    let mut edge = mock_stdio_server::with(&["--stubborn"]).start().await;
    let pids = mock_stdio_server::state(&edge).await["pids"].clone();
    assert!(mock_stdio_server::is_running(&pids[1]).await);
    edge.process.terminate();
    assert!(edge.process.exit().await.success());
    assert!(
        !mock_stdio_server::is_running(&pids[0]).await
            && !mock_stdio_server::is_running(&pids[1]).await
    );
}

#[tokio::test]
async fn our_secrets_stay_out_of_its_environment() {
    let config = "[upstream]\nsession_key = { env = 'OUR_KEY' }\nenv.ITS_TOKEN = { env = 'SOURCE', prefix = 't-' }";
    let edge = mock_stdio_server::with(&[])
        .config(config)
        .env("ORDINARY", "kept")
        .env("SOURCE", "its");
    let edge = edge
        .env("OUR_KEY", "our-secret")
        .env("MCP_EDGE_AUTHORIZATION", "our-secret")
        .start()
        .await;
    let env = mock_stdio_server::state(&edge).await["env"].clone();
    assert_eq!([&env["ORDINARY"], &env["ITS_TOKEN"]], ["kept", "t-its"]);
    assert!(env["SOURCE"].is_null() && !env.to_string().contains("our-secret"));
}

#[tokio::test]
async fn its_errors_stray_lines_and_log_messages_go_to_our_log() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error", "data": "logged"}});
    for (to, text, logged) in [
        (
            "stderr",
            "a \u{1b}[2Jcomplaint".to_owned(),
            "a  [2Jcomplaint",
        ),
        ("stdout", "Server started!".to_owned(), "Server started!"),
        ("stdout", log.to_string(), "logged"),
    ] {
        let reply = Era::Legacy
            .call("write", json!({"to": to, "text": text}))
            .send(&edge.url)
            .await;
        assert_eq!(reply.messages().len(), 1, "the caller gets only its result");
        edge.process.wait_for_line(logged).await;
    }
}

#[tokio::test]
async fn an_oversized_line_fails_only_its_call() {
    let edge = mock_stdio_server::with(&[])
        .config("[limits]\nbody_size = '200KiB'")
        .start()
        .await;
    let pids = mock_stdio_server::state(&edge).await["pids"].clone();
    let reply = Request::call("big", json!({"size": 500_000}))
        .send(&edge.url)
        .await;
    assert!(
        reply.json()["result"]["isError"] == true && reply.tool_text().contains("bytes"),
        "{reply:?}"
    );
    assert_eq!(
        mock_stdio_server::call(&edge, "big", json!({"size": 150_000}))
            .await
            .as_str()
            .unwrap()
            .len(),
        150_000
    );
    assert_eq!(mock_stdio_server::state(&edge).await["pids"], pids);
}

#[tokio::test]
async fn a_message_of_several_lines_reaches_it_as_one() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    let params = json!({"name": "echo", "arguments": {"a": "é\n"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let reply = Request::post(format!("{call:#}").replace('\n', "\r\n"))
        .send(&edge.url)
        .await;
    assert_eq!(tool_json(&reply)["params"], params);
}

#[tokio::test]
async fn its_pings_are_answered_and_its_other_requests_refused() {
    let edge = mock_stdio_server::of_era(Era::Legacy).await;
    assert_eq!(initialize().send(&edge.url).await.status, 200);
    mock_stdio_server::say(&edge, json!({"id": "a", "method": "ping"})).await;
    mock_stdio_server::say(
        &edge,
        json!({"id": "b", "method": "sampling/createMessage", "params": {}}),
    )
    .await;

    let state = mock_stdio_server::state(&edge).await;
    let response = |id: &str| {
        state["seen"]
            .as_array()
            .unwrap()
            .iter()
            .find(|seen| seen["id"] == id)
            .unwrap()
    };
    assert_eq!(response("a")["result"], json!({}));
    assert_eq!(response("b")["error"]["code"], -32601);
    let [handshake] = &mock_stdio_server::seen(&edge, "initialize").await[..] else {
        panic!("one handshake serves all")
    };
    assert_eq!(handshake["params"]["capabilities"], json!({}));
}

#[tokio::test]
async fn what_it_started_has_time_to_clean_up() {
    let mut launcher = Command::new("sh");
    let server =
        "trap 'sleep 0.1; echo cleaned up >&2; exit' TERM; echo listening >&2; sleep 90 & wait";
    launcher.args(["-c", r#"sh -c "$0" & wait"#, server]);
    let mut edge = Edge::builder().child(launcher).start().await;
    edge.process.wait_for_line("listening").await;
    edge.process.terminate();
    assert!(edge.process.exit().await.success());
    assert!(edge.process.output().contains("cleaned up"));
}

#[tokio::test]
async fn a_script_whose_interpreter_is_missing_stops_the_start() {
    let script = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&script, "#!/bin/sh\r\n").unwrap();
    std::fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    assert!(
        Edge::builder()
            .child(Command::new(&script))
            .refusal()
            .await
            .contains(r#""/bin/sh\r""#)
    );
}
