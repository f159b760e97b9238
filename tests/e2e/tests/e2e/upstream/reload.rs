//! SIGHUP, with a config file.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use mcp_edge_e2e::{ConfigFile, Edge, Process, Request, assert_contains_all, binary, wait_until};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    merge::{build_child_table as table, list, listen, names},
    support::{mock::Mock, *},
};

const DENIAL: &str = "[[policy.deny]]\ntools = ['a_write']\nresources = ['file:///x/secret']\n";

#[tokio::test]
async fn under_load_no_call_is_lost_and_a_new_denial_holds() {
    let config = |version: usize| {
        format!(
            "[rate_limit]\ndefault = 'off'\n{}{}stateless = true\nenv.VERSION = '{version}'\n",
            table("a", &[]),
            table("b", &[])
        )
    };
    let edge = Edge::builder().config(&config(0)).start().await;
    let before = [
        mock_stdio_server::call(&edge, "a_state", json!({})).await,
        mock_stdio_server::call(&edge, "b_state", json!({})).await,
    ];
    let is_over = AtomicBool::new(false);
    let load = join_all(
        ["a_echo", "b_echo"]
            .repeat(4)
            .into_iter()
            .map(async |tool| {
                while !is_over.load(Relaxed) {
                    assert_eq!(
                        mock_stdio_server::call(&edge, tool, json!({})).await["method"],
                        "tools/call"
                    );
                }
            }),
    );
    let reloads = async {
        for version in 1..=3 {
            edge.reload(&(config(version) + DENIAL)).await;
            assert_eq!(
                Request::call("a_write", json!({}))
                    .send(&edge.url)
                    .await
                    .status,
                403
            );
            assert_eq!(
                mock_stdio_server::call(&edge, "b_state", json!({})).await["env"]["VERSION"],
                version.to_string()
            );
        }
        is_over.store(true, Relaxed);
    };
    tokio::join!(load, reloads);
    assert_eq!(
        mock_stdio_server::call(&edge, "a_state", json!({})).await["pids"],
        before[0]["pids"]
    );
    mock_stdio_server::ended(&before[1]["pids"][0]).await;
}

#[tokio::test]
async fn a_removed_server_finishes_its_call_and_a_session_hears_of_the_change() {
    let edge = Edge::builder().config(&table("a", &[])).start().await;
    let client = Client::open(&edge, None, initialize()).await;
    let pid = client.call(&edge, "a_state", json!({})).await["pids"][0].take();
    let mut standing = client.listen(&edge).await;
    let mut asking = Events::open(
        client.with(Era::Legacy.call("a_ask", json!({"method": "sampling/createMessage"}))),
        &edge,
    )
    .await;
    let question = asking.next().await;

    edge.reload(&table("b", &[])).await;
    assert_eq!(
        standing.next().await["method"],
        "notifications/tools/list_changed"
    );
    assert_eq!(
        names(client.with(Request::legacy("tools/list", json!({}))), &edge).await[0],
        "b_echo"
    );
    client
        .with(Request::post(
            json!({"jsonrpc": "2.0", "id": question["id"], "result": {"late": true}}),
        ))
        .send(&edge.url)
        .await;
    assert!(asking.response().await.to_string().contains("late"));
    mock_stdio_server::ended(&pid).await;
}

#[tokio::test]
async fn a_right_that_is_taken_away_holds_on_a_forwarded_stream() {
    let (mock, keys) = (Mock::start(Era::Legacy).await, Keys::new().await);
    let edge = mock.edge().config("").args(&keys.arguments()).start().await;
    let mut events = Client::open(&edge, Some(&keys.alice), initialize())
        .await
        .listen(&edge)
        .await;
    edge.reload(DENIAL).await;
    for _ in 0..3 {
        assert_contains_all(&events.next().await.to_string(), &["list_changed"]);
    }
    for uri in ["file:///x/secret", "file:///x/open"] {
        mock.say(json!({"method": "notifications/resources/updated", "params": {"uri": uri}}));
    }
    assert_eq!(events.next().await["params"]["uri"], "file:///x/open");
}

#[tokio::test]
async fn a_modern_stream_goes_on_or_ends_with_the_cause() {
    let edge = Edge::builder().config(&table("a", &[])).start().await;
    let mut lists = Events::open(listen(json!({"toolsListChanged": true})), &edge).await;
    let mut secret = Events::open(
        listen(json!({"resourceSubscriptions": ["a+file:///x/secret"]})),
        &edge,
    )
    .await;
    lists.next().await;
    edge.reload(&(table("a", &[]) + DENIAL)).await;
    let change = lists.next().await;
    assert_eq!(change["method"], "notifications/tools/list_changed");
    assert_eq!(
        change["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        1
    );
    assert_contains_all(
        &secret.response().await.to_string(),
        &["policy denies", r#""id":1"#],
    );
}

#[tokio::test]
async fn a_request_that_was_slow_to_arrive_meets_the_new_rules() {
    let edge = Edge::builder().config("").start().await;
    let body =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "whoami"}})
            .to_string();
    let head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nExpect: 100-continue";
    let mut socket = tokio::net::TcpStream::connect(edge.address())
        .await
        .unwrap();
    socket
        .write_all(
            format!(
                "{head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )
            .as_bytes(),
        )
        .await
        .unwrap();
    socket
        .read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])
        .await
        .unwrap();
    edge.reload("[[policy.deny]]\ntools = ['whoami']").await;
    socket.write_all(body.as_bytes()).await.unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 403"), "{reply}");
}

#[tokio::test]
async fn budgets_and_the_card_live_on_and_a_broken_file_changes_nothing() {
    let mock = Mock::start(Era::Modern).await;
    let config = format!(
        "[upstream]\nurl = '{}'\n[rate_limit.names]\necho = '1/h'\n",
        mock.url
    );
    let edge = Edge::builder().config(&config).start().await;
    let has_card = async || get_json(&edge, "/mcp/server-card").await["version"] == "4.5.6";
    wait_until("the card names the server", async || {
        has_card().await.then_some(())
    })
    .await;
    let is_throttled = async || {
        Request::call("echo", json!({}))
            .send(&edge.url)
            .await
            .headers
            .contains_key("retry-after")
    };
    assert!(!is_throttled().await);

    assert_contains_all(
        &edge.reload("allow_hosts = 7").await,
        &["stay as they were", "line 1"],
    );
    assert!(is_throttled().await);
    edge.reload(&format!(
        "workers = 3\nallow_hosts = ['new.example']\n{config}other = '2/h'"
    ))
    .await;
    assert!(is_throttled().await && has_card().await);
    assert_eq!(
        list()
            .header("host", "new.example")
            .send(&edge.url)
            .await
            .status,
        200
    );
    assert_contains_all(
        &edge.process.wait_for_line("needs a restart").await,
        &["workers"],
    );
}

#[tokio::test]
async fn a_lost_terminal_drains_though_there_is_a_file_to_reload() {
    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    let (file, master) = (
        ConfigFile::new("workers = 1"),
        openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap(),
    );
    unlockpt(&master).unwrap();
    let terminal = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    let mut command = tokio::process::Command::new("sh");
    command.args([
        "-c",
        r#"exec setsid --ctty "$1" --listen 0 --config "$2" <"$0""#,
        &terminal,
    ]);
    let mut edge = Process::spawn(command.arg(binary().as_std().get_program()).arg(&file.path));
    edge.wait_for_line("mcp-edge serves").await;
    edge.signal(rustix::process::Signal::HUP);
    edge.wait_for_line("reloaded the settings").await;
    drop(master);
    edge.wait_for_line("draining").await;
    assert!(edge.exit().await.success());
}

#[tokio::test]
async fn a_call_to_a_server_that_is_still_starting_is_not_lost() {
    let config = |version: u8| {
        format!(
            "{}env.VERSION = '{version}'",
            table("a", &["--start-delay", "1"])
        )
    };
    let edge = Edge::builder().config(&config(0)).start().await;
    let reload = async {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        edge.reload(&config(1)).await
    };
    assert_eq!(
        tokio::join!(mock_stdio_server::call(&edge, "a_echo", json!({})), reload).0["method"],
        "tools/call"
    );
}

#[tokio::test]
async fn a_modern_clients_answer_reaches_the_server_that_was_replaced() {
    let config = |version: u8| format!("{}env.VERSION = '{version}'", table("a", &[]));
    let edge = Edge::builder().config(&config(0)).start().await;
    let meta = json!({"io.modelcontextprotocol/clientCapabilities": {"sampling": {}}});
    let mut params =
        json!({"name": "a_ask", "arguments": {"method": "sampling/createMessage"}, "_meta": meta});
    let asked = Request::modern("tools/call", params.clone())
        .send(&edge.url)
        .await
        .json();
    edge.reload(&config(1)).await;
    params["requestState"] = asked["result"]["requestState"].clone();
    params["inputResponses"] = json!({"1": {"late": true}});
    assert_contains_all(
        &Request::modern("tools/call", params)
            .send(&edge.url)
            .await
            .tool_text(),
        &["late"],
    );
}

#[tokio::test]
async fn calls_wait_for_a_shared_child_whose_lock_its_predecessor_has() {
    let lock = ConfigFile::new("");
    let table = table("a", &["--lock", lock.path.to_str().unwrap()]);
    let config =
        |version: u8| format!("{table}shared = true\nstateless = true\nenv.VERSION = '{version}'");
    let edge = Edge::builder().config(&config(0)).start().await;
    let running = Events::open(Era::Modern.watched_call("a_hold", json!({})), &edge).await;
    edge.reload(&config(1)).await;
    let leave = async {
        edge.process.wait_for_line("BlockingIOError").await;
        drop(running);
    };
    assert_eq!(
        tokio::join!(mock_stdio_server::call(&edge, "a_state", json!({})), leave).0["env"]["VERSION"],
        "1"
    );
}

#[tokio::test]
async fn an_empty_file_turns_nothing_off_and_bad_credentials_stay_counted() {
    let keys = Keys::new().await;
    let config = format!("api_keys = '{}'", keys.arguments()[1]);
    let edge = Edge::builder().config(&config).start().await;
    let guess = async || {
        list()
            .header("authorization", "Bearer guess")
            .send(&edge.url)
            .await
            .status
    };
    assert_contains_all(&edge.reload(" \n").await, &["stay as they were", "empty"]);
    assert_eq!(guess().await, 401);
    wait_until("the limit", async || (guess().await == 429).then_some(())).await;
    edge.reload(&config).await;
    assert!([guess().await, guess().await, guess().await].contains(&429));
}

#[tokio::test]
async fn a_stream_that_is_stuck_within_an_event_ends() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let stuck = async || {
        let half = futures_util::stream::iter([Ok::<_, &str>("data: {}\n")]);
        let body = futures_util::StreamExt::chain(half, futures_util::stream::pending());
        (
            [("content-type", "text/event-stream")],
            axum::body::Body::from_stream(body),
        )
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(stuck)).into_future());
    let config = format!("upstream = {{ url = '{url}', protocol = 'legacy' }}");
    let edge = Edge::builder().config(&config).start().await;
    let get = Request::bare("GET")
        .header("accept", "text/event-stream")
        .header("mcp-session-id", "1");
    let mut stream = get.open(&edge.url).await;
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "data: {}\n");
    edge.reload(&config).await;
    assert_eq!(stream.chunk().await.unwrap(), None);
}

#[tokio::test]
async fn a_mistyped_command_replaces_no_server() {
    let edge = Edge::builder().config(&table("a", &[])).start().await;
    assert_contains_all(
        &edge.reload("[servers.a]\ncommand = ['/no/such']").await,
        &["stay as they were", "/no/such"],
    );
    assert_eq!(
        mock_stdio_server::call(&edge, "a_echo", json!({})).await["method"],
        "tools/call"
    );
}
