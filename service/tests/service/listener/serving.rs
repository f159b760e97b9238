//! Ordinary requests.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use http::{Request, Response};
use mcp_edge_service::{Call, Listener, Tool, layers::Peer};
use serde_json::json;
use tokio::sync::mpsc;
use tower::{Service, ServiceBuilder, service_fn};

use super::{hi, read_until_closed, write};
use crate::support::{
    Connection, Hold, Protocol, call, echo, listen, server, serving, with_timeout,
};

#[tokio::test]
async fn both_versions_of_http_serve_json_and_streams_on_one_connection() {
    let hold = Hold::default();
    let address = listen(
        server().tool(echo()).tool(hold.tool()).build().unwrap(),
        |_| (),
    )
    .await
    .address;
    for protocol in Protocol::BOTH {
        let mut connection = Connection::new(address, protocol).await;
        let mut stream = connection
            .open(&call("hold", json!({})).with_progress())
            .await;
        assert_eq!(
            stream.next().await.unwrap()["method"],
            "notifications/progress"
        );
        hold.release.raise();
        assert_eq!(stream.finish().await.text(), "released");
        assert_eq!(connection.send(&hi()).await.text(), "hi");
    }
}

#[tokio::test]
async fn a_request_knows_its_peer() {
    let peer = Tool::new("peer", "", async |call: Call| {
        call.extensions().get::<Peer>().unwrap().0.to_string()
    });
    let address = listen(serving(peer), |_| ()).await.address;
    let socket = write(
        address,
        &call("peer", json!({}))
            .header("connection", "close")
            .to_http1(),
    )
    .await;
    let own_address = socket.local_addr().unwrap().to_string();
    assert!(read_until_closed(socket).await.contains(&own_address));
}

#[tokio::test]
async fn a_service_that_is_not_ready_is_waited_for() {
    for protocol in Protocol::BOTH {
        let hold = Hold::default();
        let (polled, mut polls) = mpsc::unbounded_channel();
        let limited = ServiceBuilder::new()
            .concurrency_limit(1)
            .service(serving(hold.tool()));
        let service = Observed {
            inner: limited,
            polled,
        };
        let listener = Listener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr();
        tokio::spawn(listener.serve(service));

        let client = || async move {
            Connection::new(address, protocol)
                .await
                .send(&call("hold", json!({})))
                .await
        };
        let clients = [tokio::spawn(client()), tokio::spawn(client())];
        while with_timeout(polls.recv()).await.unwrap().is_ready() {}
        for _ in &clients {
            with_timeout(hold.started.wait()).await;
            assert!(!hold.started.is_raised(), "two calls run at once");
            hold.release.raise();
        }
        for client in clients {
            assert_eq!(client.await.unwrap().text(), "released");
        }
    }
}

#[tokio::test]
async fn any_http_service_can_be_served() {
    let listener = Listener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr();
    let path = async |request: Request<_>| {
        Ok::<_, Infallible>(Response::new(request.uri().path().to_owned()))
    };
    tokio::spawn(listener.serve(service_fn(path)));
    assert!(
        read_until_closed(write(address, "GET /ready HTTP/1.0\r\n\r\n").await)
            .await
            .ends_with("/ready")
    );
}

/// Reports each answer of `poll_ready`.
#[derive(Clone)]
struct Observed<S> {
    inner: S,
    polled: mpsc::UnboundedSender<Poll<()>>,
}

impl<S: Service<R>, R> Service<R> for Observed<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let readiness = self.inner.poll_ready(cx);
        self.polled
            .send(if readiness.is_ready() {
                Poll::Ready(())
            } else {
                Poll::Pending
            })
            .unwrap();
        readiness
    }

    fn call(&mut self, request: R) -> S::Future {
        self.inner.call(request)
    }
}
