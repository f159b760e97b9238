//! What a layer needs in order to rewrite all that a handler sends to its client.

use std::sync::Arc;

use http::HeaderValue;
use mcp_edge_layers::wire::to_value;

use super::{Call, Error, Outcome};

/// Rewrites the JSON text of a message, or returns `None` to leave it as it is.
pub(super) type FrameFilter = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

impl Call {
    /// Applies `filter` to the JSON text of each later message on this call's stream, except the response.
    #[doc(hidden)]
    pub fn add_frame_filter(
        &self,
        filter: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) {
        self.outbox().add_filter(Arc::new(filter));
    }
}

impl Outcome {
    /// Whether it is a tool's result with `isError`.
    #[doc(hidden)]
    pub fn is_tool_error(&self) -> bool {
        self.is_error
    }
}

impl Error {
    /// Applies `rewrite_text` to the message, causes and headers, and `rewrite_json` to the data and a relayed object.
    #[doc(hidden)]
    pub fn rewrite(
        mut self,
        rewrite_text: impl Fn(&str) -> String,
        rewrite_json: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let details = &mut *self.0;
        for text in details.causes.iter_mut().chain([&mut details.message]) {
            *text = rewrite_text(text);
        }
        details.headers.retain_mut(|(_, value)| {
            let text = rewrite_text(&String::from_utf8_lossy(value.as_bytes()));
            HeaderValue::try_from(text)
                .map(|rewritten| *value = rewritten)
                .is_ok()
        });
        if let Some(json) = details
            .data
            .as_ref()
            .and_then(|data| rewrite_json(&data.to_string()))
        {
            details.data = Some(to_value(&json));
        }
        if let Some(relayed) = &mut details.relayed
            && let Some(json) = rewrite_json(&relayed.json)
        {
            relayed.json = json;
        }
        self
    }
}
