//! The listener, on real sockets.

mod drain;
mod limits;
mod serving;
mod timeouts;

use std::{net::SocketAddr, time::Duration};

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Rpc, call, with_timeout};

/// A time limit that a test waits out.
const BRIEF: Duration = Duration::from_millis(200);

fn hi() -> Rpc {
    call("echo", json!({"text": "hi"}))
}

async fn write(address: SocketAddr, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

async fn read_until_closed(mut socket: TcpStream) -> String {
    let mut text = String::new();
    with_timeout(socket.read_to_string(&mut text))
        .await
        .unwrap();
    text
}
