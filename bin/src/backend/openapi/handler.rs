//! The tools of an API as a handler.
//!
//! A compiled schema takes many times the memory of its text, and most of a large API's tools are never called. So
//! the list is kept as text, and a tool is given to a [`Server`] at its first call.

use std::{
    collections::BTreeMap,
    sync::{Arc, Once},
};

use futures_util::future::BoxFuture;
use http::Method;
use mcp_edge_layers::{
    Revision,
    wire::{RawElements, RawObject, quote, to_value},
};
use mcp_edge_service::{
    CacheHints, Call, Error, InvalidDefinition, Live, Outcome, Route, Server, Tool,
};
use serde_json::{Value, json};

use super::call::Callable;
use crate::backend::has_cursor;

pub(super) struct Builder {
    calls: Server,
    live: Live,
    tools: BTreeMap<String, Entry>,
    /// The length of the list as JSON.
    pub(super) size: usize,
}

struct Entry {
    /// Its JSON text in the list.
    definition: RawElements,
    callable: Arc<Callable>,
    added: Once,
}

struct Handler {
    /// Answers all but the list and the calls. Nobody listens to the other, whose tools change.
    front: Route,
    calls: Route,
    live: Live,
    tools: BTreeMap<String, Entry>,
    hints: CacheHints,
}

fn tool(callable: &Arc<Callable>, schema: Value) -> Tool {
    let shared = Arc::clone(callable);
    Tool::with_schema(&callable.name, "", schema, move |call: Call| {
        Arc::clone(&shared).run(call)
    })
}

/// A POST may or may not destroy something, so clients keep their cautious default for it.
fn annotations(method: &Method) -> Value {
    let mut hints =
        json!({"readOnlyHint": method.is_safe(), "idempotentHint": method.is_idempotent()});
    if method != Method::POST {
        hints["destructiveHint"] = (!method.is_safe()).into();
    }
    hints
}

impl Builder {
    pub(super) fn new() -> Self {
        let mut calls = Server::new("calls", "0");
        Self {
            live: calls.live(),
            calls,
            tools: BTreeMap::new(),
            size: 0,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.tools.len()
    }

    pub(super) fn add(
        &mut self,
        callable: Callable,
        description: &str,
        schema: Value,
    ) -> Result<(), InvalidDefinition> {
        let definition = RawObject::default()
            .with("name", quote(&callable.name))
            .with("description", quote(description))
            .with("inputSchema", schema.to_string())
            .with(
                "annotations",
                annotations(&callable.operation.method).to_string(),
            )
            .to_json();
        // One that would fail at its first call is not listed.
        let callable = Arc::new(callable);
        self.live.add_tool(tool(&callable, schema))?;
        self.live.remove_tool(&callable.name);
        self.size += definition.len() + 1;
        let definition = RawElements::from_iter([definition]);
        self.tools.insert(
            callable.name.clone(),
            Entry {
                definition,
                callable,
                added: Once::new(),
            },
        );
        Ok(())
    }

    pub(super) fn finish(
        self,
        mut front: Server,
        hints: CacheHints,
    ) -> Result<Route, InvalidDefinition> {
        // A reload may change the list.
        front.live();
        let (front, calls) = (
            front.list_cache(hints).into_handler()?,
            self.calls.into_handler()?,
        );
        let handler = Arc::new(Handler {
            front,
            calls,
            live: self.live,
            tools: self.tools,
            hints,
        });
        Ok(Route::new(tower::service_fn(move |call| {
            handler.serve(call)
        })))
    }
}

impl Handler {
    fn serve(&self, call: Call) -> BoxFuture<'static, Result<Outcome, Error>> {
        match call.method() {
            "tools/call" => {
                if let Some(entry) = call.message().name().and_then(|name| self.tools.get(name)) {
                    let schema = || to_value(entry.definition.as_str())["inputSchema"].take();
                    entry
                        .added
                        .call_once(|| drop(self.live.add_tool(tool(&entry.callable, schema()))));
                }
                self.calls.run(call)
            }
            // Some clients read only the first page.
            "tools/list" if !has_cursor(&call) => {
                let definitions = self.tools.values().map(|entry| &entry.definition);
                let list = Outcome::from_list("tools", definitions, Revision::V2025_03_26);
                Box::pin(std::future::ready(Ok(list.cache(self.hints))))
            }
            _ => self.front.run(call),
        }
    }
}
