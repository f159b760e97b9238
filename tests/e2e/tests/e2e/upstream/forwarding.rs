//! An HTTP upstream that serves the client's era.

use mcp_edge_e2e::{Edge, Request};
use serde_json::json;
use tempfile::NamedTempFile;

use super::support::{
    Era, Events, Keys, initialize,
    mock::{Answer, Mock},
};

#[tokio::test]
async fn the_original_bytes_go_both_ways() {
    const REQUEST: &str =
        "{ \"id\":\"\\u0061\",\n\"jsonrpc\":\"2.0\", \"x\":1.50, \"method\":\"x/new\" }";
    const REPLY: &str = "{\"result\" : {\"n\":1e400},\n\"id\":\"a\", \"jsonrpc\":\"2.0\"}";
    let mock = Mock::start(Era::Legacy).await;
    mock.script(|seen| match seen.is("x/new") {
        true => Answer::json(200, REPLY)
            .header("x-theirs", "1")
            .header("access-control-allow-origin", "*"),
        false => Answer::Usual,
    });
    let edge = Edge::start(&["--upstream", &format!("{}?tenant=a%20b", mock.url)]).await;
    let reply = Request::post(REQUEST)
        .send(&format!("{}?from=client", edge.url))
        .await;
    assert_eq!((&*mock.last("x/new").body, &*reply.text), (REQUEST, REPLY));
    assert_eq!(mock.last("x/new").uri, "/mcp?tenant=a%20b");
    assert_eq!(
        [
            reply.header("x-theirs"),
            reply.header("access-control-allow-origin")
        ],
        ["1", ""]
    );
}

#[tokio::test]
async fn only_end_to_end_headers_cross() {
    let passed = [
        ("authorization", "Bearer unverified"),
        ("mcp-param-region", "eu"),
        ("last-event-id", "7"),
        (
            "traceparent",
            "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        ),
        ("x-custom", "1"),
    ];
    let dropped = [
        ("origin", "http://localhost"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-authorization", "Basic YTpi"),
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-host", "example.com"),
        ("forwarded", "for=192.0.2.1"),
    ];
    let mock = Mock::start(Era::Modern).await;
    let edge = mock
        .edge()
        .args(&["--trusted-proxy", "127.0.0.2/32"])
        .start()
        .await;
    let request = passed.iter().chain(&dropped).fold(
        Request::call("echo", json!({})),
        |request, (name, value)| request.header(name, value),
    );

    assert_eq!(request.send(&edge.url).await.status, 200);
    let seen = mock.last("tools/call");
    assert_eq!(passed.map(|(name, _)| (name, seen.header(name))), passed);
    assert_eq!(dropped.map(|(name, _)| seen.header(name)), [""; 8]);
    assert_eq!(format!("http://{}/mcp", seen.header("host")), mock.url);

    request.from_host(2).send(&edge.url).await;
    assert_eq!(
        mock.last("tools/call").header("x-forwarded-for"),
        "192.0.2.1"
    );
}

#[tokio::test]
async fn a_credential_that_we_verified_stays_here() {
    let keys = Keys::new().await;
    for era in Era::BOTH {
        let mock = Mock::start(era).await;
        let edge = mock.edge().args(&keys.arguments()).start().await;
        Request::call("echo", json!({}))
            .header("authorization", &keys.alice)
            .send(&edge.url)
            .await;
        assert_eq!(mock.seen("tools/call").len(), 1);
        assert!(
            mock.seen("POST")
                .iter()
                .all(|seen| seen.header("authorization").is_empty())
        );
    }
}

#[tokio::test]
async fn the_upstreams_own_headers_come_from_a_variable_or_a_file() {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, "from-file\n").unwrap();
    let config = format!(
        "[upstream.headers]\nAuthorization = {{ env = 'TOKEN', prefix = 'Bearer ' }}\nX-Key = {{ file = {:?} }}",
        file.path()
    );
    for era in Era::BOTH {
        let mock = Mock::start(era).await;
        let edge = mock
            .edge()
            .config(&config)
            .env("TOKEN", "from-variable")
            .start()
            .await;
        let call = Request::call("echo", json!({}))
            .header("authorization", "Bearer client")
            .header("x-key", "client");
        call.send(&edge.url).await;
        assert_eq!(mock.seen("tools/call").len(), 1);
        for seen in mock.seen("POST") {
            assert_eq!(
                [seen.header("authorization"), seen.header("x-key")],
                ["Bearer from-variable", "from-file"]
            );
        }

        // Signing in would not help the client, so it gets no 401.
        mock.script(|_| Answer::json(401, "{}").header("www-authenticate", "Bearer"));
        assert_eq!(
            Request::modern("tools/list", json!({}))
                .send(&edge.url)
                .await
                .status,
            502
        );
    }
}

#[tokio::test]
async fn a_clients_own_session_works_through_us() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock.edge().start().await;
    let session = initialize()
        .send(&edge.url)
        .await
        .header("mcp-session-id")
        .to_owned();
    let in_session = |request: Request| request.header("mcp-session-id", &session);

    let mut events = Events::open(in_session(Request::bare("GET")), &edge).await;
    mock.say(json!({"id": 9, "method": "roots/list"}));
    assert_eq!(events.next().await["id"], 9);
    let answer = json!({"jsonrpc": "2.0", "id": 9, "result": {"roots": []}});
    assert_eq!(
        in_session(Request::post(&answer))
            .send(&edge.url)
            .await
            .status,
        202
    );
    assert_eq!(mock.last("POST").message, answer);

    // The client may resume, so a closed stream is no cancellation.
    drop((
        events,
        Events::open(
            in_session(Era::Legacy.watched_call("hold", json!({}))),
            &edge,
        )
        .await,
    ));
    mock.streams_close().await;
    assert_eq!(
        in_session(Request::bare("DELETE"))
            .send(&edge.url)
            .await
            .status,
        200
    );
    assert!(mock.seen("notifications/cancelled").is_empty());
    assert_eq!(
        in_session(Era::Legacy.call("echo", json!({})))
            .send(&edge.url)
            .await
            .status,
        404
    );

    for method in ["GET", "DELETE"] {
        assert_eq!(Request::bare(method).send(&edge.url).await.status, 405);
    }
}
