//! Tools that call a REST API with the caller's own key.
//!
//! Its arguments are the address to listen on and the API's base URL. The API has
//! `GET /v1/advisories/{id}`, `GET /v1/advisories?q=` and, open to all, `POST /v1/sign-in`.

mod api;

use http::Method;
use mcp_edge_service::{
    Call, Listener, Result, Server, Tool,
    layers::{CallerSource, Stack},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tower::Layer;

use crate::api::{Api, encode};

#[derive(Deserialize, JsonSchema)]
struct Lookup {
    /// The advisory's id, such as CVE-2021-44228.
    // A URL parser reads `.` and `..` as steps even when they are encoded, so the schema rules them out.
    #[schemars(pattern("[^.]"), length(max = 128))]
    id: String,
}

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// The words to look for.
    #[schemars(length(min = 1, max = 256))]
    query: String,
}

impl Api {
    async fn get_advisory(&self, Lookup { id }: Lookup, call: Call) -> Result<String> {
        self.get(format!("/v1/advisories/{}", encode(&id)), call)
            .await
    }

    async fn search_advisories(&self, Search { query }: Search, call: Call) -> Result<String> {
        self.get(format!("/v1/advisories?q={}", encode(&query)), call)
            .await
    }

    /// It sends no key, since it must work for exactly those who have none.
    async fn sign_in(&self, call: Call) -> Result<String> {
        self.send(Method::POST, "/v1/sign-in".into(), call.trace_context())
            .await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, address, base_url] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: rest_api ADDRESS API_URL".into());
    };
    let server = Server::new("advisories", "1.0.0")
        .state(Api::new(base_url))
        .tool(
            Tool::new(
                "get_advisory",
                "Reads one security advisory.",
                Api::get_advisory,
            )
            .read_only(true),
        )
        .tool(
            Tool::new(
                "search_advisories",
                "Searches the advisories.",
                Api::search_advisories,
            )
            .read_only(true),
        )
        .tool(Tool::new(
            "sign_in",
            "Returns a link at which the user gets an API key.",
            Api::sign_in,
        ))
        .build()?;

    let listener = Listener::bind(address).await?;
    println!("http://{}/mcp", listener.local_addr());
    listener
        .serve(Stack::new(CallerSource::peer()).layer(server))
        .await;
    Ok(())
}
