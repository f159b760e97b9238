//! Changing the result of a tool, a prompt or a resource.

use mcp_edge_layers::wire::Node;

use crate::{
    call::Outcome,
    server::{ToolResult, content::find_readable_values, strings::map_strings},
};

impl Outcome {
    /// Applies `map` if this is the complete result of a tool. Any other outcome is returned as it is.
    ///
    /// The [`ToolResult`] carries every member and every block that `map` leaves alone, unknown ones too. If `map`
    /// returns a new one, nothing of the old one is sent. A result that cannot be read becomes an error for the client.
    ///
    /// ```
    /// use mcp_edge_service::Outcome;
    ///
    /// let outcome = Outcome::parse(r#"{"content":[{"type":"chart","y":0.10}]}"#).unwrap();
    /// let outcome = outcome.map_tool_result(|result| result.with("Unverified."));
    /// assert_eq!(outcome.json(), r#"{"content":[{"type":"chart","y":0.10},{"type":"text","text":"Unverified."}]}"#);
    /// ```
    #[must_use]
    pub fn map_tool_result(self, map: impl FnOnce(ToolResult) -> ToolResult) -> Self {
        if self.asks_for_input() || self.is_malformed {
            return self;
        }
        match ToolResult::from_outcome(&self) {
            Ok(Some(result)) => {
                let mut mapped = Self::from(map(result));
                mapped.result_type = self.result_type;
                if self.wraps_output {
                    mapped.of_non_object_schema()
                } else {
                    mapped
                }
            }
            Ok(None) => self,
            Err(_) => Self::malformed(),
        }
    }

    /// Applies `map` to the text in the result of a tool, a task, a prompt or a resource: that of
    /// [each block](crate::Content::map_text) and resource, and each string value of the structured output.
    ///
    /// Such a result is then private, and any other outcome is returned as it is. One that cannot be read becomes an
    /// error for the client.
    #[must_use]
    pub fn map_text(mut self, map: impl FnMut(&str) -> String) -> Self {
        let mut has_text = false;
        let mapped = map_strings(
            self.json(),
            |result| {
                let nodes = find_text(result);
                has_text = !nodes.is_empty();
                nodes
            },
            map,
        );
        let Ok(json) = mapped else {
            return Self::malformed();
        };
        self.rewrite(|_| json);
        if has_text { self.private() } else { self }
    }
}

/// The values in `result` whose strings are text.
fn find_text(result: Node<'_>) -> Vec<Node<'_>> {
    let find_in_member = |key: &str, value| match key {
        "content" | "contents" | "messages" => find_readable_values(value),
        "description" | "structuredContent" => vec![value],
        // A completed task.
        "result" => find_text(value),
        _ => Vec::new(),
    };
    result
        .members()
        .flat_map(|(key, value)| find_in_member(&key, value))
        .collect()
}
