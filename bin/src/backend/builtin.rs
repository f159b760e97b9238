//! The server that runs when nothing stands behind us, for proving a deployment.

use std::time::Duration;

use mcp_edge_layers::Credential;
use mcp_edge_service::{
    Call, InvalidDefinition, McpService, Prompt, Resource, Result, Server, Tool,
};
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) const DESCRIPTION: &str = "The built-in server of mcp-edge, for proving a deployment.";
pub(crate) const NAMES: [&str; 4] = ["echo", "whoami", "countdown", "smoke_test"];

pub(crate) fn server() -> Result<McpService, InvalidDefinition> {
    let smoke_test = "Call echo with any text, countdown with three steps, and whoami. Report what each returned.";
    let about = concat!(
        "mcp-edge ",
        env!("CARGO_PKG_VERSION"),
        ", commit ",
        env!("BUILD_COMMIT")
    );
    let harmless = |tool: Tool| tool.read_only(true).open_world(false);
    Server::new("mcp-edge", env!("CARGO_PKG_VERSION"))
        .description(DESCRIPTION)
        .tool(harmless(Tool::new(
            "echo",
            "Returns the text that it is given.",
            echo,
        )))
        .tool(harmless(Tool::new(
            "whoami",
            "Shows your credential's scheme and organisation, never its secret.",
            whoami,
        )))
        .tool(harmless(Tool::new(
            "countdown",
            "Counts steps, and reports each as progress.",
            countdown,
        )))
        .prompt(Prompt::new(
            "smoke_test",
            "Has the model try each tool.",
            move || async move { smoke_test },
        ))
        .resource(
            Resource::new("mcp-edge://about", "about", move || async move { about })
                .mime_type("text/plain"),
        )
        .build()
}

#[derive(Deserialize, JsonSchema)]
struct Echo {
    /// The text to return.
    text: String,
}

async fn echo(Echo { text }: Echo) -> String {
    text
}

async fn whoami(call: Call) -> Result<String> {
    let credential = match call.credential()? {
        Credential::ApiKey(key) => format!("ApiKey of the organisation {}", key.org_id()),
        other => format!("{} token", other.scheme()),
    };
    Ok(match call.principal() {
        Some(principal) => {
            format!(
                "{credential}, verified as {} with the scopes {:?}.",
                principal.id(),
                principal.scopes()
            )
        }
        None => format!("{credential}, not verified."),
    })
}

#[derive(Deserialize, JsonSchema)]
struct Countdown {
    /// How many steps to count.
    #[schemars(range(max = 1000))]
    steps: u32,
    /// The pause after each step, in milliseconds.
    #[serde(default)]
    #[schemars(range(max = 60_000))]
    delay_ms: u64,
}

async fn countdown(Countdown { steps, delay_ms }: Countdown, call: Call) -> Result<String> {
    if u64::from(steps) * delay_ms > 600_000 {
        return Err("That would take more than ten minutes. Lower steps or delay_ms.".into());
    }
    for step in 1..=steps {
        call.progress(step, f64::from(steps), None).await;
        if delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
        }
    }
    Ok(format!("Counted {steps} steps."))
}
