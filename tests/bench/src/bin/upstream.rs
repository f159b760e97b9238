//! A legacy server for the stress trials, on stdio or at the address that is its argument.
//!
//! Its tools take what those of the built-in server take. `echo` also pads its reply to `size`
//! bytes, and `countdown` its progress reports.

use std::{convert::Infallible, io::BufRead, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Channel};
use hyper::{body::Incoming, service::service_fn};
use serde_json::{Value, json};

/// Gives `send` each message for one request, until that returns false.
async fn answer(request: Value, mut send: impl AsyncFnMut(String) -> bool) {
    let (id, params) = (&request["id"], &request["params"]);
    let number = |name| params["arguments"][name].as_u64().unwrap_or(0);
    // Large replies take turns, so that this server delays no small call by itself.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    if number("size") > 100_000 {
        let _turn = TURN.lock().await;
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    let padding = "x".repeat(number("size") as usize);
    let outcome = match request["method"].as_str() {
        _ if id.is_null() => return,
        Some("initialize") => {
            r#""result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}"#.to_owned()
        }
        Some("tools/call") => {
            let token = &params["_meta"]["progressToken"];
            for step in 0..number("steps") {
                let params = format!(
                    r#"{{"progressToken":{token},"progress":{step},"message":"{padding}"}}"#
                );
                let report = format!(
                    r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{params}}}"#
                );
                if !token.is_null() && !send(report).await {
                    return;
                }
                tokio::time::sleep(Duration::from_millis(number("delay_ms"))).await;
            }
            format!(r#""result":{{"content":[{{"type":"text","text":"{padding}"}}]}}"#)
        }
        _ => format!(
            r#""error":{}"#,
            json!({"code": -32601, "message": "Unknown."})
        ),
    };
    drop(padding);
    send(format!(r#"{{"jsonrpc":"2.0","id":{id},{outcome}}}"#)).await;
}

async fn serve(
    request: Request<Incoming>,
) -> Result<Response<Channel<Bytes, Infallible>>, hyper::Error> {
    let request: Value =
        serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap_or_default();
    let is_stream = !request["params"]["_meta"]["progressToken"].is_null();
    let (mut sender, body) = Channel::new(1);
    tokio::task::spawn_local(answer(request, async move |json| {
        sender
            .send_data(
                if is_stream {
                    format!("data: {json}\n\n")
                } else {
                    json
                }
                .into(),
            )
            .await
            .is_ok()
    }));
    let media_type = if is_stream {
        "text/event-stream"
    } else {
        "application/json"
    };
    Ok(Response::builder()
        .header("content-type", media_type)
        .body(body)
        .expect("the header is a constant"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let tasks = tokio::task::LocalSet::new();
    let Some(address) = std::env::args().nth(1) else {
        let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
        std::thread::spawn(move || {
            std::io::stdin()
                .lock()
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let reading = async {
            while let Some(line) = lines.recv().await {
                tokio::task::spawn_local(answer(line.parse().unwrap_or_default(), async |json| {
                    println!("{json}");
                    true
                }));
            }
        };
        tasks.run_until(reading).await;
        return Ok(());
    };
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind(address.parse().map_err(std::io::Error::other)?)?;
    let listener = socket.listen(4096)?;
    let accepting = async {
        loop {
            let stream = hyper_util::rt::TokioIo::new(listener.accept().await?.0);
            tokio::task::spawn_local(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(stream, service_fn(serve)),
            );
        }
    };
    tasks.run_until(accepting).await
}
