//! Structured output for legacy revisions, which allow only an object, or none at all.
//!
//! Any other value is wrapped as `{"result": value}`, and so is its schema, as in the official SDKs.

use mcp_edge_layers::{
    Revision,
    wire::{RawObject, elements, quote, to_value},
};

use crate::call::schema::describes_object;

/// `is_wrapped` says that the tool's output schema is wrapped, so that an object must be too.
pub(super) fn downgrade_result(result: &mut RawObject<'_>, revision: Revision, is_wrapped: bool) {
    let Some(value) = result.get("structuredContent").map(str::to_owned) else {
        return;
    };
    let is_object = value.starts_with('{');
    let is_dropped = revision < Revision::V2025_06_18;
    if is_dropped {
        result.remove("structuredContent");
    } else if is_wrapped || !is_object {
        result.set(
            "structuredContent",
            RawObject::default()
                .with("result", value.as_str())
                .to_json(),
        );
    }
    if is_object && !is_dropped {
        return;
    }
    let mut blocks = result.get("content").and_then(elements).unwrap_or_default();
    let has_text_form = blocks
        .iter()
        .filter_map(|block| RawObject::parse(block))
        .any(|block| {
            block.string("text").is_some_and(|text| {
                !is_dropped || text == value || to_value(&text) == to_value(&value)
            })
        });
    if !has_text_form {
        blocks.push(
            RawObject::default()
                .with("type", r#""text""#)
                .with("text", quote(&value))
                .to_json()
                .into(),
        );
        result.set("content", format!("[{}]", blocks.join(",")));
    }
}

/// The schema that a legacy client gets in place of `schema`, unless that is of the type `object` already.
pub(super) fn wrap_schema(schema: &RawObject<'_>) -> Option<String> {
    if schema.string("type").as_deref() == Some("object") {
        return None;
    }
    if describes_object(&to_value(&schema.to_json())) {
        return Some(schema.clone().with("type", r#""object""#).to_json());
    }
    let mut wrapper = RawObject::default();
    if let Some(dialect) = schema.get("$schema") {
        wrapper.set("$schema", dialect);
    }
    let properties = RawObject::default()
        .with("result", rebase(&schema.to_json(), 0))
        .to_json();
    Some(
        wrapper
            .with("type", r#""object""#)
            .with("properties", properties)
            .with("required", r#"["result"]"#)
            .to_json(),
    )
}

/// Rewrites a schema's local references to point at its location in the wrapper.
fn rebase(json: &str, depth: usize) -> String {
    if depth > mcp_edge_layers::envelope::MAX_DEPTH || !json.contains("\"#") {
        return json.to_owned();
    }
    if let Some(schemas) = elements(json) {
        return format!(
            "[{}]",
            schemas
                .iter()
                .map(|json| rebase(json, depth + 1))
                .collect::<Vec<_>>()
                .join(",")
        );
    }
    // Under an `$id`, references are relative to it and need no change.
    let has_no_base =
        |schema: &RawObject<'_>| schema.string("$id").is_none_or(|id| id.starts_with('#'));
    let Some(schema) = RawObject::parse(json).filter(has_no_base) else {
        return json.to_owned();
    };
    map_members(&schema, |keyword, value| match keyword {
        "const" | "default" | "enum" | "examples" => value.to_owned(),
        "$ref" | "$dynamicRef" => match value.strip_prefix("\"#") {
            Some(pointer) if pointer.starts_with(['"', '/', '\\']) => {
                format!("\"#/properties/result{pointer}")
            }
            _ => value.to_owned(),
        },
        "properties" | "patternProperties" | "dependentSchemas" | "dependencies" | "$defs"
        | "definitions" => {
            let rebase_each = |named| map_members(&named, |_, schema| rebase(schema, depth + 2));
            RawObject::parse(value).map_or_else(|| value.to_owned(), rebase_each)
        }
        _ => rebase(value, depth + 1),
    })
}

fn map_members(object: &RawObject<'_>, map: impl Fn(&str, &str) -> String) -> String {
    let members: Vec<_> = object
        .members()
        .map(|(key, value)| format!("{}:{}", quote(key), map(key, value)))
        .collect();
    format!("{{{}}}", members.join(","))
}
