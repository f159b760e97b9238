//! Prompts, and the completion of an argument.

use mcp_edge_service::{Completion, Content, Prompt, PromptMessage, ResourceContents, Server};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::media::PNG;

#[derive(Deserialize, JsonSchema)]
struct Pair {
    /// First test argument
    arg1: String,
    /// Second test argument
    arg2: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Embed {
    /// URI of the resource to embed
    resource_uri: String,
}

pub(crate) fn add(server: Server) -> Server {
    server
        .prompt(Prompt::new(
            "test_simple_prompt",
            "Has no arguments.",
            async || "This is a simple prompt for testing.",
        ))
        .prompt(
            Prompt::new("test_prompt_with_arguments", "Repeats its arguments.", pair)
                .complete("arg1", suggest),
        )
        .prompt(Prompt::new(
            "test_prompt_with_embedded_resource",
            "Embeds a resource.",
            embed,
        ))
        .prompt(Prompt::new(
            "test_prompt_with_image",
            "Shows an image.",
            image,
        ))
}

async fn pair(Pair { arg1, arg2 }: Pair) -> String {
    format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")
}

async fn suggest(typed: Completion) -> Vec<String> {
    ["paris", "park", "party"]
        .into_iter()
        .filter(|word| word.starts_with(&typed.value))
        .map(String::from)
        .collect()
}

async fn embed(Embed { resource_uri }: Embed) -> Vec<PromptMessage> {
    let contents = ResourceContents::text(resource_uri, "Embedded resource content for testing.");
    vec![
        PromptMessage::user(Content::resource(contents.mime_type("text/plain"))),
        PromptMessage::user("Please process the embedded resource above."),
    ]
}

async fn image() -> Vec<PromptMessage> {
    vec![
        PromptMessage::user(Content::image(PNG, "image/png")),
        PromptMessage::user("Please analyze the image above."),
    ]
}
