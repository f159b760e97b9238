//! What a test client got for one request.

use serde_json::Value;

/// A result, and all that the server sent on the way to it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Answer {
    /// The result, as the client's revision has it.
    pub result: Value,
    /// The `params` of each progress notification.
    pub progress: Vec<Value>,
    /// The `params` of each log message.
    pub logs: Vec<Value>,
    /// The `params` of each question.
    pub questions: Vec<Value>,
    /// Every other notification, whole.
    pub notifications: Vec<Value>,
}

impl Answer {
    /// The first text of a tool's content, a resource's contents or a prompt's messages. It is empty if there is none.
    pub fn text(&self) -> &str {
        let parts = ["content", "contents", "messages"]
            .into_iter()
            .filter_map(|key| self.result[key].as_array());
        let mut texts = parts
            .flatten()
            .filter_map(|part| part.get("content").unwrap_or(part)["text"].as_str());
        texts.next().unwrap_or_default()
    }

    /// A tool's structured output, or null.
    pub fn structured(&self) -> &Value {
        &self.result["structuredContent"]
    }

    /// Whether a tool failed.
    pub fn is_error(&self) -> bool {
        self.result["isError"] == true
    }
}
