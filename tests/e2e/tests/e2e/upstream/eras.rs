//! Finding out what an upstream speaks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use mcp_edge_e2e::{Edge, Request, wait_until};
use serde_json::json;
use tempfile::TempDir;

use super::support::{
    Era, assert_reset, initialize,
    mock::{Answer, Mock},
    mock_stdio_server, tool_json,
};

/// Makes a call, and tells in which era the upstream got it.
async fn era_reached(edge: &Edge, client: Era) -> Era {
    let got = tool_json(&client.call("echo", json!({})).send(&edge.url).await);
    if got["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].is_null() {
        Era::Legacy
    } else {
        Era::Modern
    }
}

#[tokio::test]
async fn an_http_server_is_legacy_however_it_rejects_discovery() {
    let rejections: [fn() -> Answer; 8] = [
        || {
            Answer::json(
                200,
                r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"?"}}"#,
            )
        },
        || {
            Answer::json(
                400,
                r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"?"}}"#,
            )
        },
        || Answer::json(200, r#"{"jsonrpc":"2.0","id":1,"result":{}}"#),
        || Answer::raw(404, "text/plain", ""),
        || Answer::json(200, ""),
        || Answer::raw(202, "text/plain", ""),
        || Answer::raw(500, "text/html", "<h1>Oops</h1>"),
        || Answer::Silence,
    ];
    join_all(rejections.map(async |reject| {
        let mock = Mock::start(Era::Legacy).await;
        mock.script(move |seen| {
            if seen.is("server/discover") {
                reject()
            } else {
                Answer::Usual
            }
        });
        assert_eq!(
            era_reached(&mock.edge().start().await, Era::Modern).await,
            Era::Legacy
        );
    }))
    .await;
}

#[tokio::test]
async fn a_child_is_legacy_however_it_rejects_discovery() {
    join_all(
        ["error", "null-id", "empty", "silence", "exit"].map(async |way| {
            let edge = mock_stdio_server::with(&["--discovery", way]).start().await;
            assert_eq!(era_reached(&edge, Era::Modern).await, Era::Legacy, "{way}");
        }),
    )
    .await;
}

#[tokio::test]
async fn a_child_that_starts_slowly_is_detected_rightly() {
    let cases: [(&[&str], Era); 4] = [
        (&["--modern"], Era::Modern),
        (&["--modern", "--reads-early"], Era::Modern),
        (&["--discovery", "silence"], Era::Legacy),
        (&["--reads-early"], Era::Legacy),
    ];
    join_all(cases.map(async |(options, era)| {
        let edge = mock_stdio_server::with(&[options, &["--start-delay", "3"]].concat())
            .start()
            .await;
        assert_eq!(era_reached(&edge, era.other()).await, era, "{options:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_server_of_both_eras_gets_each_as_it_came() {
    let mock = Mock::start(Era::Legacy).await;
    mock.restart(&Era::BOTH);
    let edge = mock.edge().start().await;
    assert_eq!(era_reached(&edge, Era::Modern).await, Era::Modern);
    assert!(mock.has_session(initialize().send(&edge.url).await.header("mcp-session-id")));
}

#[tokio::test]
async fn a_child_is_probed_again_after_a_restart() {
    let directory = TempDir::new().unwrap();
    let marker = directory.path().join("modern");
    let edge = mock_stdio_server::with(&["--modern-if", marker.to_str().unwrap()])
        .start()
        .await;
    assert_eq!(era_reached(&edge, Era::Modern).await, Era::Legacy);
    std::fs::write(marker, "").unwrap();
    mock_stdio_server::kill(&mock_stdio_server::state(&edge).await["pids"][0]);
    edge.process.wait_for_line("the child ended").await;
    assert_reset(&Request::call("echo", json!({})).send(&edge.url).await);
    assert_eq!(era_reached(&edge, Era::Legacy).await, Era::Modern);
}

#[tokio::test]
async fn a_translated_call_follows_an_upstream_into_its_own_era() {
    for era in Era::BOTH {
        let mock = Mock::start(era.other()).await;
        let edge = mock.edge().start().await;
        assert_eq!(era_reached(&edge, era).await, era.other());
        mock.restart(&[era]);
        if era == Era::Modern {
            assert_reset(&era.call("echo", json!({})).send(&edge.url).await);
        }
        assert_eq!(era_reached(&edge, era).await, era);
    }
}

#[tokio::test]
async fn a_version_error_has_the_upstream_probed_again() {
    join_all(Era::BOTH.map(async |era| {
        let mock = Mock::start(era).await;
        let edge = mock.edge().start().await;
        let opening = if era == Era::Legacy {
            initialize()
        } else {
            Request::modern("server/discover", json!({}))
        };
        assert_eq!(opening.send(&edge.url).await.status, 200);
        mock.restart(&[era.other()]);
        wait_until("translation", async || {
            (opening.send(&edge.url).await.status == 200).then_some(())
        })
        .await;
        assert_eq!(era_reached(&edge, era).await, era.other());
    }))
    .await;
}

#[tokio::test]
async fn translation_ends_once_a_restarted_upstream_serves_both_eras() {
    let mock = Mock::start(Era::Legacy).await;
    let edge = mock
        .edge()
        .config("upstream.stateless = true")
        .start()
        .await;
    assert_eq!(era_reached(&edge, Era::Modern).await, Era::Legacy);
    mock.restart(&Era::BOTH);
    wait_until("forwarding", async || {
        (era_reached(&edge, Era::Modern).await == Era::Modern).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_outage_that_hit_one_probe_is_not_final() {
    let mock = Mock::start(Era::Legacy).await;
    mock.restart(&Era::BOTH);
    let is_down = AtomicBool::new(true);
    mock.script(
        move |seen| match seen.is("server/discover") && is_down.swap(false, Relaxed) {
            true => Answer::raw(503, "text/plain", "Starting."),
            false => Answer::Usual,
        },
    );
    let edge = mock.edge().start().await;
    wait_until("forwarding", async || {
        (era_reached(&edge, Era::Modern).await == Era::Modern).then_some(())
    })
    .await;
}
