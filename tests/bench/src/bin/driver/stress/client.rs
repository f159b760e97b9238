//! A connection that stays open.

use std::{
    net::{IpAddr, SocketAddr},
    time::Instant,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::Response;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::{TcpSocket, TcpStream};

use crate::request::{Era, Request};

pub(super) struct Client {
    sender: http1::SendRequest<Full<Bytes>>,
    address: SocketAddr,
}

impl Client {
    pub(super) async fn connect(address: SocketAddr) -> Result<Self> {
        Self::over(TcpStream::connect(address).await?, address).await
    }

    /// As another caller.
    pub(super) async fn connect_from(source: IpAddr, address: SocketAddr) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        Self::over(socket.connect(address).await?, address).await
    }

    async fn over(stream: TcpStream, address: SocketAddr) -> Result<Self> {
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, address })
    }

    /// Whether the server has left the connection open.
    pub(super) async fn is_open(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    pub(super) async fn open(&mut self, request: &Request) -> Result<Response<Incoming>> {
        self.sender.ready().await?;
        Ok(self
            .sender
            .send_request(request.to_http(self.address)?)
            .await?)
    }

    pub(super) async fn send(&mut self, request: &Request) -> Result<Response<Bytes>> {
        let (head, body) = self.open(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    /// The 99th percentile of small calls made one after another, in milliseconds.
    pub(super) async fn p99_of_small_calls(&mut self, count: usize) -> Result<f64> {
        let (request, mut times) = (hello(), Vec::new());
        for _ in 0..count {
            let start = Instant::now();
            ensure!(
                is_success(&self.send(&request).await?),
                "a small call failed"
            );
            times.push(start.elapsed());
        }
        times.sort();
        Ok(times[count * 99 / 100].as_secs_f64() * 1e3)
    }
}

pub(super) fn hello() -> Request {
    Request::call(Era::Modern, "echo", json!({ "text": "hello" }))
}

/// Whether a tool ran and returned its result.
pub(super) fn is_success(reply: &Response<Bytes>) -> bool {
    let text = String::from_utf8_lossy(reply.body());
    reply.status() == 200 && text.contains(r#""content""#) && !text.contains(r#""isError""#)
}
