//! The fixtures that the official conformance suite expects.
//!
//! Its arguments are the address to listen on, and then `--sessions` to give legacy clients sessions; or `stdio`.

mod changes;
mod forms;
mod media;
mod prompts;
mod questions;
mod resources;
mod schemas;
mod tools;

use mcp_edge_service::{
    Listener, Result, Server, Sessions,
    layers::{CallerSource, Envelope, MethodGuard, Stack},
};
use tower::Layer;

#[tokio::main]
async fn main() -> Result<()> {
    let fixtures = [
        tools::add,
        schemas::add,
        prompts::add,
        resources::add,
        questions::add,
        forms::add,
        changes::add,
    ];
    let mut server = fixtures
        .iter()
        .fold(Server::new("conformance", "1.0.0"), |server, add| {
            add(server)
        })
        .build()?;
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    if address == "stdio" {
        return Ok(server.serve_stdio().await?);
    }

    // The suite checks that a request without `clientInfo` is served.
    let mut stack =
        Stack::new(CallerSource::peer()).envelope(Envelope::new().client_info_optional());
    if std::env::args().nth(2).as_deref() == Some("--sessions") {
        (server, stack) = (
            server.sessions(Sessions::new()),
            stack.methods(MethodGuard::with_sessions()),
        );
    }

    let listener = Listener::bind(address).await?;
    println!("http://{}/mcp", listener.local_addr());
    listener.serve(stack.layer(server)).await;
    Ok(())
}
