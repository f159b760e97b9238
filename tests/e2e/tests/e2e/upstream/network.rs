//! Proxies, private authorities, and what our requests say of themselves.

use mcp_edge_e2e::{Certificate, Edge, Request, assert_contains_all, binary, run};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::mpsc,
};

use super::support::{Era, mock::Mock};

/// A proxy that takes every CONNECT to `target`, and reports each head.
async fn proxy(target: String) -> (String, mpsc::UnboundedReceiver<String>) {
    let (listener, (report, heads)) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        mpsc::unbounded_channel(),
    );
    let url = format!("http://user:pass@{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            report.send(head).unwrap();
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut server = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut socket, &mut server).await });
        }
    });
    (url, heads)
}

#[tokio::test]
async fn https_goes_through_the_proxy_unless_it_is_loopback_and_ca_file_is_for_one_server() {
    let certificate = Certificate::generate().await;
    let server = Edge::start(&[
        "--tls-cert",
        &certificate.chain,
        "--tls-key",
        &certificate.key,
        "--allow-host",
        "mcp.test",
    ])
    .await;
    let (proxy, mut heads) = proxy(server.address().to_owned()).await;
    let front = async |tables: String| {
        Edge::builder()
            .config(&tables)
            .env("HTTPS_PROXY", &proxy)
            .env("NO_PROXY", "other.test")
            .start()
            .await
    };
    let echo = async |edge: &Edge, name| {
        Request::call(name, json!({"text": "hi"}))
            .send(&edge.url)
            .await
            .tool_text()
    };

    let edge = front(format!(
        "[servers.a]\nurl = '{0}'\nca_file = '{1}'\n[servers.b]\nurl = '{0}'",
        server.url, certificate.chain
    ))
    .await;
    assert_eq!(echo(&edge, "a_echo").await, "hi");
    assert_contains_all(&echo(&edge, "b_echo").await, &["cannot be reached"]);
    assert!(heads.try_recv().is_err());

    let edge = front(format!(
        "[upstream]\nurl = 'https://mcp.test/mcp'\nca_file = '{}'",
        certificate.chain
    ))
    .await;
    assert_eq!(echo(&edge, "echo").await, "hi");
    assert_contains_all(
        &heads.recv().await.unwrap(),
        &["CONNECT mcp.test:443", "Basic dXNlcjpwYXNz"],
    );
}

#[tokio::test]
async fn our_requests_have_a_user_agent_and_forwarded_ones_a_via_and_one_cookie_line() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock.edge().start().await;
    assert!(
        mock.first("server/discover")
            .await
            .header("user-agent")
            .starts_with("mcp-edge/")
    );
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}).to_string();
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "--http2-prior-knowledge",
        "-H",
        "Cookie: a=1",
        "-H",
        "Cookie: b=2",
    ]);
    run(curl.args([
        "-H",
        "Content-Type: application/json",
        "-d",
        &body,
        &edge.url,
    ]))
    .await
    .success();
    let seen = mock.last("initialize");
    assert_eq!(
        [seen.header("via"), seen.header("cookie")],
        ["2 mcp-edge", "a=1; b=2"]
    );
}

#[tokio::test]
async fn in_the_image_other_arguments_leave_it_reachable() {
    let dockerfile =
        std::fs::read_to_string(mcp_edge_e2e::root().join("bin/deploy/Dockerfile")).unwrap();
    let variables = dockerfile
        .lines()
        .filter_map(|line| line.strip_prefix("ENV ")?.split_once('='));
    let shown = run(binary()
        .args(["config", "--upstream", "http://127.0.0.1:1/mcp"])
        .envs(variables))
    .await
    .success();
    assert_contains_all(&shown, &[r#"listen = "0.0.0.0:8080""#]);
}
