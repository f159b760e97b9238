//! Tools that change the lists, for `subscriptions/listen`.

use std::future::ready;

use mcp_edge_service::{Live, Prompt, Result, Server, Tool};

const TRANSIENT: &str = "transient";

pub(crate) fn add(mut server: Server) -> Server {
    let (tools, prompts) = (server.live(), server.live());
    server
        .tool(Tool::new(
            "test_trigger_tool_change",
            "Adds or removes a tool.",
            move || ready(toggle_tool(&tools)),
        ))
        .tool(Tool::new(
            "test_trigger_prompt_change",
            "Adds or removes a prompt.",
            move || ready(toggle_prompt(&prompts)),
        ))
}

fn toggle_tool(live: &Live) -> Result<&'static str> {
    if !live.remove_tool(TRANSIENT) {
        live.add_tool(Tool::new(
            TRANSIENT,
            "Comes and goes.",
            async || "Here for now.",
        ))?;
    }
    Ok("The list of tools changed.")
}

fn toggle_prompt(live: &Live) -> Result<&'static str> {
    if !live.remove_prompt(TRANSIENT) {
        live.add_prompt(Prompt::new(
            TRANSIENT,
            "Comes and goes.",
            async || "Here for now.",
        ))?;
    }
    Ok("The list of prompts changed.")
}
