//! The fixtures on rmcp: a peer, and also the upstream and the stdio child behind the proxies.

use std::{convert::Infallible, sync::Arc};

use clap::Parser;
use hyper::service::service_fn;
use mcp_edge_bench::{
    MAX_BODY_BYTES, Options,
    fixtures::{Countdown, Echo, RecordCount, Records, Search, generated_tools},
    serve,
};
use rmcp::{
    Json, Peer, RoleServer, ServerHandler, ServiceExt,
    handler::server::{tool::ToolRouter, wrapper::Parameters},
    model::{ProgressNotificationParam, RequestMetaObject},
    tool, tool_handler, tool_router,
    transport::{
        StreamableHttpServerConfig, StreamableHttpService, io::stdio_pipes,
        streamable_http_server::session::never::NeverSessionManager,
    },
};
use tokio::net::TcpListener;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: Options,

    /// Serve on standard input and output instead.
    #[arg(long)]
    stdio: bool,
}

/// rmcp makes a handler for each request, so the router is built once and borrowed.
#[derive(Clone, Copy)]
struct Fixtures(&'static ToolRouter<Self>);

#[tool_router]
impl Fixtures {
    /// Returns the text.
    #[tool]
    fn echo(Parameters(echo): Parameters<Echo>) -> String {
        echo.text
    }

    /// Reports progress for each step.
    #[tool]
    async fn countdown(
        Parameters(countdown): Parameters<Countdown>,
        meta: RequestMetaObject,
        client: Peer<RoleServer>,
    ) -> Result<String, String> {
        let token = meta.get_progress_token();
        for step in 1..=countdown.steps {
            countdown.pause().await;
            if let Some(token) = token.clone() {
                let progress = ProgressNotificationParam::new(token, step.into())
                    .with_total(countdown.steps.into());
                client
                    .notify_progress(progress)
                    .await
                    .map_err(|error| error.to_string())?;
            }
        }
        Ok("Done.".to_owned())
    }

    /// Returns generated records.
    #[tool]
    fn records(Parameters(RecordCount { count }): Parameters<RecordCount>) -> Json<Records> {
        Json(Records::generate(count))
    }
}

#[tool_handler(router = self.0)]
impl ServerHandler for Fixtures {}

#[tool]
fn search(Parameters(search): Parameters<Search>) -> String {
    search.query
}

fn generated(count: usize) -> ToolRouter<Fixtures> {
    generated_tools(count).fold(ToolRouter::new(), |router, (name, description)| {
        // Static text, as the macro would give, spares rmcp a copy on each listing.
        let mut tool = search_tool_attr();
        tool.name = (&*name.leak()).into();
        tool.description = Some((&*description.leak()).into());
        router.with_route((tool, search))
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Cli { options, stdio } = Cli::parse();
    let fixtures = Fixtures(Box::leak(Box::new(
        options.tools.map_or_else(Fixtures::tool_router, generated),
    )));
    if stdio {
        fixtures.serve(stdio_pipes()).await?.waiting().await?;
        return Ok(());
    }

    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_sse_keep_alive(None)
        .with_max_request_body_bytes(MAX_BODY_BYTES);
    // Borrowed, because its tower `Service` clones the whole configuration for each request.
    let mcp = StreamableHttpService::new(
        move || Ok(fixtures),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let mcp = &*Box::leak(Box::new(mcp));
    let service =
        service_fn(move |request| async move { Ok::<_, Infallible>(mcp.handle(request).await) });
    Ok(serve(TcpListener::bind(options.listen).await?, service).await?)
}
