//! Real servers, used through us by the official client in both eras.

use mcp_edge_e2e::{Edge, Request, node, python};
use rmcp::{
    tool, tool_router,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};
use serde_json::json;
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};

use super::support::official::{assert_answered, packaged, serve, use_in_both_eras};

#[tokio::test]
async fn the_filesystem_server_writes_and_reads() {
    let directory = TempDir::new().unwrap();
    let mut server = packaged("server-filesystem");
    server.arg(directory.path());
    let edge = Edge::builder().child(server).start().await;
    let path = directory.path().canonicalize().unwrap().join("note.txt");
    let calls = json!([
        {"name": "write_file", "arguments": {"path": path, "content": "two\nlines"}},
        {"name": "read_text_file", "arguments": {"path": path}},
    ]);
    for report in use_in_both_eras(&edge.url, calls, &[]).await {
        assert_answered(&report, 1, "two\nlines");
    }
}

async fn use_python(edge: &Edge) {
    for report in use_in_both_eras(
        &edge.url,
        json!([{"name": "add", "arguments": {"a": 2, "b": 40}}]),
        &[],
    )
    .await
    {
        assert_eq!(report["server"], "python-sdk");
        assert_answered(&report, 0, "42");
    }
}

#[tokio::test]
async fn a_python_server_over_stdio() {
    use_python(
        &Edge::builder()
            .child(python("upstream/sdk_server.py"))
            .start()
            .await,
    )
    .await;
}

#[tokio::test]
async fn a_python_server_over_http() {
    let (_server, url) = serve(python("upstream/sdk_server.py").arg("http")).await;
    use_python(&Edge::start(&["--upstream", &url]).await).await;
}

#[derive(Clone)]
struct Rmcp;

#[tool_router(server_handler)]
impl Rmcp {
    /// Says hello.
    #[tool]
    fn hello() -> String {
        "hello from rmcp".into()
    }
}

#[tokio::test]
async fn an_rmcp_server_with_sessions() {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(true);
    let server = StreamableHttpService::<_, LocalSessionManager>::new(
        || Ok(Rmcp),
        Default::default(),
        config,
    );
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback_service(server)).into_future());

    let edge = Edge::start(&["--upstream", &url]).await;
    for report in use_in_both_eras(&edge.url, json!([{"name": "hello"}]), &[]).await {
        assert_answered(&report, 0, "hello from rmcp");
    }
}

async fn use_modern_only(edge: &Edge) {
    // This client has not listed the tools, so we learn of the header only when the server misses it.
    let locate = json!({"name": "locate", "arguments": {"region": "Zürich"}});
    assert_eq!(
        Request::legacy("tools/call", locate.clone())
            .send(&edge.url)
            .await
            .tool_text(),
        "in Zürich"
    );

    let [legacy, modern] = use_in_both_eras(
        &edge.url,
        json!([locate, {"name": "greet", "arguments": {}}]),
        &[],
    )
    .await;
    for report in [&legacy, &modern] {
        assert_eq!(report["server"], "modern-only");
        assert_answered(report, 0, "in Zürich");
        assert_answered(report, 1, "Hello, Ada");
    }

    let false_header =
        Request::call("locate", json!({"region": "a"})).header("mcp-param-region", "b");
    let reply = false_header.send(&edge.url).await;
    assert_eq!(
        (reply.status, &reply.json()["error"]["code"]),
        (400, &json!(-32020))
    );
}

#[tokio::test]
async fn a_modern_only_server_over_stdio() {
    use_modern_only(
        &Edge::builder()
            .child(node("upstream/modern-server.ts"))
            .start()
            .await,
    )
    .await;
}

#[tokio::test]
async fn a_modern_only_server_over_http() {
    let (_server, url) = serve(node("upstream/modern-server.ts").arg("http")).await;
    use_modern_only(&Edge::start(&["--upstream", &url]).await).await;
}

/// Writes a new key and its self-signed certificate for 127.0.0.1 to one file, and returns its path.
async fn certificate(directory: &TempDir, name: &str) -> String {
    let path = directory.path().join(name).to_str().unwrap().to_owned();
    let options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -days 2 -subj /CN=upstream \
        -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    let output = Command::new("openssl")
        .args(options.split(' '))
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    std::fs::write(&path, output.stdout).unwrap();
    path
}

#[tokio::test]
async fn an_https_upstream_needs_a_trusted_certificate() {
    let directory = TempDir::new().unwrap();
    let (own, other) = (
        certificate(&directory, "own.pem").await,
        certificate(&directory, "other.pem").await,
    );
    let (_server, url) = serve(node("upstream/modern-server.ts").args(["https", &own])).await;
    for (trusted, status) in [(own, 200), (other, 502)] {
        let edge = Edge::builder()
            .args(&["--upstream", &url])
            .env("SSL_CERT_FILE", trusted)
            .start()
            .await;
        assert_eq!(
            Request::modern("tools/list", json!({}))
                .send(&edge.url)
                .await
                .status,
            status
        );
    }
}
