//! Withholding Tasks where several callers share a connection, since any of them could use a task's id.

use mcp_edge_layers::{
    Message,
    wire::{RawObject, meta, to_value},
};

pub(super) const EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The key in `_meta` of a legacy message that belongs to a task.
pub(super) const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";

/// Whether the reply to a request could make or show a task.
pub(in crate::backend) fn are_involved(request: &Message) -> bool {
    is_task_method(request.method()) || are_asked_for(request)
}

pub(super) fn is_task_method(method: &str) -> bool {
    method
        .split('/')
        .next()
        .is_some_and(|group| group.trim().eq_ignore_ascii_case("tasks"))
}

/// Whether a request asks to run as a task, may be answered with one, or listens to some.
pub(super) fn are_asked_for(request: &Message) -> bool {
    let declares = |json: &str| json != "{}" && !to_value(json)["extensions"][EXTENSION].is_null();
    request.param("task").is_some()
        || request
            .meta(meta::CLIENT_CAPABILITIES)
            .is_some_and(declares)
        || request
            .param("notifications")
            .is_some_and(|json| !to_value(json)["taskIds"].is_null())
}

pub(super) fn remove_from_params(params: &mut RawObject<'_>) {
    params.remove("task");
    if params.get("notifications").is_some() {
        params.edit("notifications", |interests| _ = interests.remove("taskIds"));
    }
    if params
        .object("_meta")
        .is_some_and(|envelope| envelope.get(meta::CLIENT_CAPABILITIES).is_some())
    {
        params.edit("_meta", |envelope| {
            envelope.edit(meta::CLIENT_CAPABILITIES, remove_from_capabilities)
        });
    }
}

pub(super) fn remove_from_capabilities(capabilities: &mut RawObject<'_>) {
    if capabilities.get("extensions").is_some() {
        capabilities.edit("extensions", |extensions| _ = extensions.remove(EXTENSION));
    }
}
