//! Several layers read one body: each applies its own settings, and none changes it.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{Full, StreamBody};
use mcp_edge_layers::{CallerSource, Envelope, Names, Policy, RateLimit, envelope::ByteBudget};
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn, util::MapRequestLayer};

use crate::fixtures::{PING, meta, post, send};

fn limit() -> RateLimit {
    RateLimit::new(CallerSource::everyone())
}

fn padded(size: usize) -> String {
    PING.to_owned() + &" ".repeat(size)
}

#[test]
fn an_envelopes_size_limit_holds_beneath_a_layer_that_has_read_the_body() {
    let small = || Envelope::new().max_body_size(1024);
    assert_eq!(
        send(&(limit(), small()), post(), padded(2000)).status(),
        413
    );
    assert_eq!(
        send(&(Policy::new(), small()), post(), padded(2000)).status(),
        413
    );
    assert_eq!(send(&(limit(), small()), post(), PING).body(), PING);
}

#[test]
fn a_layers_own_reading_yields_to_an_envelope_above_it() {
    let large = padded(17 << 20);
    assert_eq!(send(&limit(), post(), large.clone()).status(), 413);
    assert_eq!(
        send(
            &(Envelope::new().max_body_size(18 << 20), limit()),
            post(),
            large
        )
        .status(),
        200
    );
}

#[test]
fn a_budget_holds_beneath_another_reader_and_counts_a_body_once() {
    let budgeted = Envelope::new().budget(ByteBudget::new(300_000));
    assert_eq!(
        send(&(limit(), budgeted.clone()), post(), padded(400_000)).status(),
        503
    );
    assert_eq!(
        send(&(budgeted.clone(), budgeted), post(), padded(200_000)).status(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_holds_beneath_another_reader() {
    let layers = (
        limit(),
        Envelope::new().body_timeout(Duration::from_secs(1)),
    );
    let service = layers.layer(service_fn(async |_| {
        Ok::<_, Infallible>(Response::new(Full::<Bytes>::default()))
    }));
    let late = stream::once(async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        Ok::<_, Infallible>(Frame::data(Bytes::from(PING)))
    });
    assert_eq!(
        service
            .oneshot(post().body(StreamBody::new(late)).unwrap())
            .await
            .unwrap()
            .status(),
        408
    );
}

#[test]
fn a_body_of_any_method_arrives_unless_it_smuggles_a_message() {
    for method in ["DELETE", "GET", "OPTIONS"] {
        for body in [r#"{"method":"card","ids":[1]}"#, "plain text"] {
            assert_eq!(send(&limit(), post().method(method), body).body(), body);
        }
        let (escaped, bare) = (
            PING.replace("jsonrpc", r"\u006asonrpc"),
            r#"{"id":1,"method":"ping"}"#.to_owned(),
        );
        for body in [
            PING.to_owned(),
            format!("[{PING}]"),
            format!("[{escaped}]"),
            format!("{escaped} x"),
            escaped,
            bare,
        ] {
            assert_eq!(
                send(&Policy::new(), post().method(method), body).status(),
                400
            );
        }
    }
}

#[test]
fn a_layer_beneath_a_rewrite_judges_the_new_body() {
    let call = |name| {
        let params = json!({"name": name, "_meta": meta("2026-07-28")});
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string()
    };
    for (sent, rewritten, status) in [("echo", "shell", 403), ("shell", "echo", 200)] {
        let rewrite = MapRequestLayer::new(|request: Request<Full<Bytes>>| {
            request.map(|_| Full::<Bytes>::from(call(rewritten)))
        });
        let layers = (
            Envelope::new(),
            rewrite,
            Policy::new().deny(Names::tools(["shell"])),
        );
        let head = post()
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", "tools/call");
        assert_eq!(
            send(&layers, head.header("mcp-name", sent), call(sent)).status(),
            status
        );
    }
}
