//! A text, a blob and a template.

use mcp_edge_service::{Resource, Server};
use serde_json::json;

use crate::media::PNG;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Record {
    id: String,
}

pub(crate) fn add(server: Server) -> Server {
    let text = Resource::new(
        "test://static-text",
        "text",
        async || "This is the content of the static text resource.",
    );
    let binary = Resource::new("test://static-binary", "binary", async || PNG.to_vec());
    let template = Resource::template("test://template/{id}/data", "record", record);
    server
        .resource(text.description("A fixed text.").mime_type("text/plain"))
        .resource(binary.description("A fixed image.").mime_type("image/png"))
        .resource(
            template
                .description("The record with an id.")
                .mime_type("application/json"),
        )
}

async fn record(Record { id }: Record) -> String {
    json!({"id": id, "templateTest": true, "data": format!("Data for ID: {id}")}).to_string()
}
