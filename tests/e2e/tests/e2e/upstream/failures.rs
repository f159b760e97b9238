//! An HTTP upstream that is down, slow or talking nonsense.

use mcp_edge_e2e::{Edge, Request};
use serde_json::json;
use tokio::net::TcpSocket;

use super::support::{
    Era, Events,
    mock::{Answer, Mock},
    tool_json,
};

/// Asserts that a request gets `status`, and a tool call an error result, each with its id.
async fn assert_fails(edge: &Edge, status: u16) {
    let (list, call) = (
        Request::modern("tools/list", json!({})),
        Request::call("echo", json!({})),
    );
    let (list, call) = tokio::join!(list.send(&edge.url), call.send(&edge.url));
    assert_eq!(
        (list.status, &list.json()["error"]["code"]),
        (status, &json!(-32603)),
        "{list:?}"
    );
    assert_eq!(
        (call.status, &call.json()["result"]["isError"]),
        (200, &json!(true)),
        "{call:?}"
    );
    assert_eq!([&list.json()["id"], &call.json()["id"]], [1, 1]);
}

async fn assert_works(edge: &Edge) {
    assert_eq!(
        tool_json(&Request::call("echo", json!({})).send(&edge.url).await)["method"],
        "tools/call"
    );
}

#[tokio::test]
async fn we_can_start_before_the_upstream() {
    // A bound socket keeps the port, and refuses connections until it listens.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let edge = Edge::start(&[
        "--upstream",
        &format!("http://{}/mcp", socket.local_addr().unwrap()),
    ])
    .await;
    assert_fails(&edge, 502).await;
    let _mock = Mock::on(socket.listen(128).unwrap(), Era::Legacy);
    assert_works(&edge).await;
}

#[tokio::test]
async fn nonsense_is_a_bad_gateway_and_no_call_is_replayed() {
    let nonsense: [fn() -> Answer; 6] = [
        || Answer::raw(200, "text/html", "<h1>Welcome</h1>"),
        || Answer::raw(503, "text/html", "<h1>Down</h1>"),
        || Answer::json(200, r#"{"jsonrpc":"2.0","id":1,"resu"#),
        || Answer::json(200, r#"{"hello":"world"}"#),
        || Answer::json(500, r#"{"error":"boom"}"#),
        || Answer::raw(307, "text/plain", "").header("location", "http://127.0.0.1:1/mcp"),
    ];
    for era in Era::BOTH {
        let mock = Mock::start(era).await;
        let edge = mock.edge().start().await;
        assert_works(&edge).await;
        for answer in nonsense {
            let calls = mock.seen("tools/call").len();
            mock.script(move |seen| {
                if seen.is("tools/call") || seen.is("tools/list") {
                    answer()
                } else {
                    Answer::Usual
                }
            });
            assert_fails(&edge, 502).await;
            assert_eq!(mock.seen("tools/call").len(), calls + 1);
            mock.script(|_| Answer::Usual);
            assert_works(&edge).await;
        }
    }
}

#[tokio::test]
async fn a_url_that_is_no_endpoint_is_a_bad_gateway() {
    let mock = Mock::start(Era::Modern).await;
    let edge = Edge::start(&["--upstream", &mock.url.replace("/mcp", "/elsewhere")]).await;
    assert_fails(&edge, 502).await;
    edge.process
        .wait_for_line("must be that of its MCP endpoint")
        .await;
}

#[tokio::test]
async fn silence_is_a_gateway_timeout() {
    let in_era = async |era| {
        let mock = Mock::start(era).await;
        let edge = mock
            .edge()
            .config("[limits]\ncall_timeout = '3s'")
            .start()
            .await;
        assert_works(&edge).await;
        mock.script(|_| Answer::Silence);
        assert_fails(&edge, 504).await;
        mock.script(|_| Answer::Usual);
        assert_works(&edge).await;
    };
    tokio::join!(in_era(Era::Legacy), in_era(Era::Modern));
}

#[tokio::test]
async fn a_list_does_not_wait_as_long_as_a_call_may() {
    let mock = Mock::start(Era::Modern).await;
    let edge = mock.edge().start().await;
    assert_works(&edge).await;
    mock.script(|_| Answer::Silence);
    let reply = mcp_edge_e2e::Request::modern("tools/list", json!({}))
        .send(&edge.url)
        .await;
    assert_eq!((reply.status, &reply.json()["id"]), (504, &json!(1)));
}

#[tokio::test]
async fn a_stream_that_breaks_off_ends_with_an_error() {
    for era in Era::BOTH {
        let mock = Mock::start(era).await;
        let edge = mock.edge().start().await;
        let mut events = Events::open(Era::Modern.watched_call("hold", json!({})), &edge).await;
        mock.restart(&[era]);
        let response = events.response().await;
        assert_eq!(
            (&response["id"], &response["result"]["isError"]),
            (&json!(1), &json!(true))
        );
        assert!(mock.seen("tools/call").is_empty());
    }
}
