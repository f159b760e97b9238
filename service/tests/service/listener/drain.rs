//! Shutting down.

use http_body_util::BodyExt;
use serde_json::json;
use tokio::net::TcpStream;

use super::{BRIEF, hi};
use crate::support::{
    Connection, Hold, Protocol, call, echo, listen, modern, server, serving, with_timeout,
};

#[tokio::test]
async fn calls_in_flight_finish_while_idle_and_new_connections_end() {
    for protocol in Protocol::BOTH {
        let hold = Hold::default();
        let listening = listen(
            server().tool(hold.tool()).tool(echo()).build().unwrap(),
            |_| (),
        )
        .await;
        let mut busy = Connection::new(listening.address, protocol).await;
        let stream = busy.open(&call("hold", json!({})).with_progress()).await;
        let mut idle = Connection::new(listening.address, protocol).await;
        idle.send(&hi()).await;

        listening.drain.cancel();
        assert!(idle.closes_cleanly().await, "{protocol:?}");
        assert!(TcpStream::connect(listening.address).await.is_err());
        assert!(!listening.task.is_finished());

        hold.release.raise();
        assert_eq!(stream.finish().await.text(), "released");
        with_timeout(listening.task).await.unwrap();
    }
}

#[tokio::test]
async fn a_request_that_crosses_the_drain_is_served_and_told_to_reconnect() {
    let listening = listen(serving(echo()), |_| ()).await;
    let mut connection = Connection::new(listening.address, Protocol::Http1).await;
    connection.send(&hi()).await;
    listening.drain.cancel();
    let answer = connection.send(&hi()).await;
    assert_eq!(answer.text(), "hi");
    assert_eq!(answer.headers["connection"], "close");
}

#[tokio::test]
async fn a_subscription_does_not_hold_up_the_drain() {
    let listening = listen(serving(echo()), |limits| limits.drain_grace *= 100).await;
    let mut connection = Connection::new(listening.address, Protocol::Http1).await;
    let stream = connection
        .open(&modern(
            "subscriptions/listen",
            json!({"notifications": {}}),
        ))
        .await;
    listening.drain.cancel();
    assert_eq!(stream.finish().await.result()["resultType"], "complete");
    with_timeout(listening.task).await.unwrap();
}

#[tokio::test]
async fn when_the_grace_runs_out_the_calls_are_cancelled() {
    for protocol in Protocol::BOTH {
        let hold = Hold::default();
        let listening = listen(serving(hold.tool()), |limits| limits.drain_grace = BRIEF).await;
        let mut connection = Connection::new(listening.address, protocol).await;
        let stream = connection
            .open(&call("hold", json!({})).with_progress())
            .await;
        listening.drain.cancel();
        with_timeout(listening.task).await.unwrap();
        with_timeout(hold.cancelled.wait()).await;
        assert!(
            with_timeout(stream.body.collect()).await.is_err(),
            "{protocol:?}"
        );
    }
}
