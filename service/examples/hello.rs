//! One tool behind the whole stack. Its one optional argument is the address to listen on.

use mcp_edge_service::{
    Listener, Result, Server, Tool,
    layers::{CallerSource, Stack},
};
use tower::Layer;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Greet {
    /// Who to greet.
    name: String,
}

async fn greet(Greet { name }: Greet) -> String {
    format!("Hello, {name}!")
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::new("hello", "1.0.0")
        .tool(Tool::new("greet", "Greets someone.", greet))
        .build()?;
    let listener =
        Listener::bind(std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into())).await?;
    println!("http://{}/mcp", listener.local_addr());
    listener
        .serve(Stack::new(CallerSource::peer()).layer(server))
        .await;
    Ok(())
}
