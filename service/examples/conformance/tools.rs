//! Tools for each kind of content, for failure, and for progress and log messages.

use std::time::Duration;

use mcp_edge_service::{Call, Content, LogLevel, ResourceContents, Server, Tool, ToolResult};
use tokio::time::sleep;

use crate::media::{PNG, WAV};

/// The suite wants notifications that arrive apart.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn add(server: Server) -> Server {
    server
        .tool(Tool::new(
            "test_simple_text",
            "Returns text.",
            async || "This is a simple text response for testing.",
        ))
        .tool(Tool::new(
            "test_image_content",
            "Returns an image.",
            async || Content::image(PNG, "image/png"),
        ))
        .tool(Tool::new(
            "test_audio_content",
            "Returns a sound.",
            async || Content::audio(WAV, "audio/wav"),
        ))
        .tool(Tool::new(
            "test_embedded_resource",
            "Returns a resource.",
            embedded,
        ))
        .tool(Tool::new(
            "test_multiple_content_types",
            "Returns three kinds of content.",
            mixed,
        ))
        .tool(Tool::new("test_error_handling", "Always fails.", fail))
        .tool(Tool::new(
            "test_tool_with_progress",
            "Reports progress.",
            progress,
        ))
        .tool(Tool::new(
            "test_tool_with_logging",
            "Sends log messages.",
            log,
        ))
        .tool(Tool::new("test_logging_tool", "Sends log messages.", log))
}

async fn embedded() -> Content {
    let contents = ResourceContents::text(
        "test://embedded-resource",
        "This is an embedded resource content.",
    );
    Content::resource(contents.mime_type("text/plain"))
}

async fn mixed() -> Vec<Content> {
    let contents = ResourceContents::text(
        "test://mixed-content-resource",
        r#"{"test":"data","value":123}"#,
    );
    vec![
        Content::text("Multiple content types test:"),
        Content::image(PNG, "image/png"),
        Content::resource(contents.mime_type("application/json")),
    ]
}

async fn fail() -> ToolResult {
    ToolResult::error("This tool intentionally returns an error for testing")
}

async fn progress(call: Call) -> &'static str {
    for percent in [0, 50, 100] {
        call.progress(percent, 100.0, None).await;
        sleep(PAUSE).await;
    }
    "Reported progress three times."
}

async fn log(call: Call) -> &'static str {
    for message in [
        "Tool execution started",
        "Tool processing data",
        "Tool execution completed",
    ] {
        call.log(LogLevel::Info, message).await;
        sleep(PAUSE).await;
    }
    "Logged three messages."
}
