//! The fixtures on tower-mcp.

use std::io;

use clap::Parser;
use hyper_util::service::TowerToHyperService;
use mcp_edge_bench::{
    MAX_BODY_BYTES, Options,
    fixtures::{Countdown, Echo, RecordCount, Records, Search, generated_tools},
    serve,
};
use tokio::net::TcpListener;
use tower_mcp::{
    CallToolResult, HttpTransport, McpRouter, Tool, ToolBuilder,
    extract::{Context, Json},
    stateless::StatelessConfig,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn echo(echo: Echo) -> tower_mcp::Result<CallToolResult> {
    Ok(CallToolResult::text(echo.text))
}

async fn countdown(
    context: Context,
    Json(countdown): Json<Countdown>,
) -> tower_mcp::Result<CallToolResult> {
    for step in 1..=countdown.steps {
        countdown.pause().await;
        context
            .report_progress(step.into(), Some(countdown.steps.into()), None)
            .await;
    }
    Ok(CallToolResult::text("Done."))
}

async fn records(RecordCount { count }: RecordCount) -> tower_mcp::Result<CallToolResult> {
    // `CallToolResult::from_serialize` would indent the text, which is more work than the others do.
    let records = Records::generate(count);
    let mut result = CallToolResult::text(serde_json::to_string(&records)?);
    result.structured_content = Some(serde_json::to_value(records)?);
    Ok(result)
}

async fn search(search: Search) -> tower_mcp::Result<CallToolResult> {
    Ok(CallToolResult::text(search.query))
}

fn fixtures() -> Vec<Tool> {
    vec![
        ToolBuilder::new("echo").handler(echo).build(),
        ToolBuilder::new("countdown")
            .extractor_handler((), countdown)
            .build(),
        ToolBuilder::new("records").handler(records).build(),
    ]
}

fn generated(count: usize) -> Vec<Tool> {
    generated_tools(count)
        .map(|(name, description)| {
            ToolBuilder::new(name)
                .description(description)
                .handler(search)
                .build()
        })
        .collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let options = Options::parse();
    let tools = options.tools.map_or_else(fixtures, generated);
    let router = tools
        .into_iter()
        .fold(McpRouter::new().server_info("bench", "1"), McpRouter::tool);
    // Without `stateless`, it would store a session for each legacy request.
    let transport = HttpTransport::new(router)
        .stateless(StatelessConfig::new())
        .max_body_size(MAX_BODY_BYTES);
    let app = transport.into_router_at("/mcp");
    serve(
        TcpListener::bind(options.listen).await?,
        TowerToHyperService::new(app),
    )
    .await
}
