//! Mending an entry that the official clients would refuse, and every other server's entries with it.

use mcp_edge_layers::{
    method::Kind,
    wire::{RawObject, quote, to_value},
};
use serde_json::Value;

/// Optional members, each with the first bytes that its JSON text can have.
type MemberTypes = &'static [(&'static str, &'static str)];

const OF_ENTRY: MemberTypes = &[
    ("title", "\""),
    ("description", "\""),
    ("mimeType", "\""),
    ("size", "0123456789"),
    ("icons", "["),
    ("arguments", "["),
    ("annotations", "{"),
    ("execution", "{"),
    ("outputSchema", "{"),
    ("_meta", "{"),
];
const OF_ANNOTATIONS: MemberTypes = &[
    ("title", "\""),
    ("readOnlyHint", "tf"),
    ("destructiveHint", "tf"),
    ("idempotentHint", "tf"),
    ("openWorldHint", "tf"),
    ("audience", "["),
    ("priority", "01"),
    ("lastModified", "\""),
];
const OF_SCHEMA: MemberTypes = &[("properties", "{"), ("required", "[")];

pub(super) fn repair(kind: Kind, entry: &mut RawObject<'_>, own_name: &str) {
    remove_invalid_members(entry, OF_ENTRY);
    if entry.get("annotations").is_some() {
        entry.edit("annotations", |annotations| {
            remove_invalid_members(annotations, OF_ANNOTATIONS)
        });
    }
    if kind == Kind::Resource && entry.string("name").is_none() {
        entry.set("name", quote(own_name));
    }
    if kind != Kind::Tool {
        return;
    }
    entry.edit("inputSchema", |schema| {
        remove_invalid_members(schema, OF_SCHEMA);
        schema.set("type", r#""object""#);
    });
    match entry.get("outputSchema") {
        Some(json)
            if json.contains("$ref") && has_unresolved_ref(&to_value(json), &to_value(json)) =>
        {
            _ = entry.remove("outputSchema")
        }
        Some(_) => entry.edit("outputSchema", |schema| {
            remove_invalid_members(schema, OF_SCHEMA)
        }),
        None => {}
    }
}

/// Go writes null for what is absent, and PHP `[]` for an empty object.
fn remove_invalid_members(object: &mut RawObject<'_>, shapes: MemberTypes) {
    for (key, openings) in shapes {
        if object
            .get(key)
            .is_some_and(|json| !json.starts_with(|c| openings.contains(c)))
        {
            object.remove(key);
        }
    }
}

fn has_unresolved_ref(schema: &Value, root: &Value) -> bool {
    let pointer = schema["$ref"]
        .as_str()
        .and_then(|target| target.strip_prefix('#'))
        .filter(|it| it.starts_with('/'));
    let mut parts = schema
        .as_object()
        .into_iter()
        .flat_map(|it| it.values())
        .chain(schema.as_array().into_iter().flatten());
    pointer.is_some_and(|pointer| {
        root.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8_lossy())
            .is_none()
    }) || parts.any(|part| has_unresolved_ref(part, root))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_misshapen_goes_and_the_rest_stays() {
        let tool = json!({
            "description": 5,
            "annotations": {"title": null, "readOnlyHint": true},
            "inputSchema": {"type": ["object", "null"], "properties": [], "required": null, "x": 1},
            "outputSchema": {"properties": {"a": {"$ref": "#/$defs/none"}}},
        })
        .to_string();
        let mut entry = RawObject::parse(&tool).unwrap();
        repair(Kind::Tool, &mut entry, "a");
        let mended = json!({"annotations": {"readOnlyHint": true}, "inputSchema": {"type": "object", "x": 1}});
        assert_eq!(to_value(&entry.to_json()), mended);
    }
}
