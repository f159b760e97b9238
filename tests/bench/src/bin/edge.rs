//! A server on `mcp-edge-service`, for the workloads that the binary's built-in server cannot serve.

use clap::Parser;
use mcp_edge_bench::{
    Options,
    fixtures::{Echo, RecordCount, Records, Search, generated_tools},
};
use mcp_edge_service::{
    Json, Listener, Result, Server, Tool,
    layers::{CallerSource, Quota, RateLimit, Stack},
};
use tower::Layer;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Debug, Parser)]
struct Cli {
    #[command(flatten)]
    options: Options,

    /// Serve `echo` on standard input and output instead.
    #[arg(long)]
    stdio: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Cli { options, stdio } = Cli::parse();
    if stdio {
        let echo = Tool::new("echo", "Returns its text.", async |Echo { text, .. }| text);
        return Ok(Server::new("bench", "1.0.0")
            .tool(echo)
            .build()?
            .serve_stdio()
            .await?);
    }
    let records = async |RecordCount { count }| Json(Records::generate(count));
    let search = async |Search { query, .. }| query;
    let tools = match options.tools {
        Some(count) => generated_tools(count)
            .map(|(name, description)| Tool::new(name, description, search))
            .collect(),
        None => vec![Tool::new("records", "Returns records.", records)],
    };
    let server = tools
        .into_iter()
        .fold(Server::new("bench", "1.0.0"), Server::tool)
        .build()?;
    let stack =
        Stack::new(RateLimit::new(CallerSource::peer()).quota(Quota::per_second(100_000_000)));
    Listener::bind(options.listen)
        .await?
        .serve(stack.layer(server))
        .await;
    Ok(())
}
