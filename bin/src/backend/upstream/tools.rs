//! What we must know of an upstream's tools: their `x-mcp-header` declarations, which we check for it or
//! fulfil for a legacy client, whether a legacy client gets their output wrapped, and which run only as tasks.

use std::{collections::HashMap, sync::atomic::AtomicBool};

use mcp_edge_layers::wire::{JsonIndex, Node};
use mcp_edge_service::{Call, Outcome, ParamHeaders, describes_object};
use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(super) struct Tools {
    by_name: Mutex<HashMap<String, Definition>>,
    pub(super) has_listed: AtomicBool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Definition {
    pub(super) headers: ParamHeaders,
    pub(super) has_non_object_output: bool,
    pub(super) needs_task: bool,
}

impl Tools {
    /// Learns from a page of `tools/list`, and tells whether any of its tools runs only as a task.
    pub(super) fn learn(&self, page: &Outcome) -> bool {
        let mut by_name = self.by_name.lock();
        if by_name.is_empty()
            && !["x-mcp-header", "outputSchema", "taskSupport"]
                .iter()
                .any(|key| page.json().contains(key))
        {
            return false;
        }
        let Some(page) = JsonIndex::of(page.json()) else {
            return false;
        };
        let mut has_tasks = false;
        for tool in page
            .root()
            .get("tools")
            .into_iter()
            .flat_map(|tools| tools.elements())
        {
            let Some(name) = tool.get("name").and_then(|name| name.string()) else {
                continue;
            };
            let input = tool
                .get("inputSchema")
                .filter(|schema| schema.json().contains("x-mcp-header"));
            let output = tool
                .get("outputSchema")
                .filter(|schema| schema.opening() == b'{');
            let definition = Definition {
                headers: input
                    .and_then(|schema| ParamHeaders::of(&schema.to_value()).ok())
                    .unwrap_or_default(),
                has_non_object_output: output
                    .is_some_and(|schema| !describes_object(&schema.to_value())),
                needs_task: tool
                    .get("execution")
                    .and_then(|it| it.get("taskSupport"))
                    .and_then(Node::string)
                    .is_some_and(|it| it == "required"),
            };
            has_tasks |= definition.needs_task;
            by_name.insert(name.into_owned(), definition);
        }
        has_tasks
    }

    pub(super) fn definition(&self, call: &Call) -> Option<Definition> {
        self.by_name.lock().get(call.message().name()?).cloned()
    }
}
