//! Removes from a result what an older revision does not support. Unknown members are kept.

use mcp_edge_layers::{
    Revision::{self, V2025_03_26, V2025_06_18, V2025_11_25, V2026_07_28},
    wire::{RawObject, quote},
};

use super::structured;

/// Members, each with the revision that introduced it.
type VersionedMembers = &'static [(&'static str, Revision)];

pub(super) const CAPABILITIES: VersionedMembers =
    &[("completions", V2025_03_26), ("extensions", V2026_07_28)];
pub(super) const IMPLEMENTATION: VersionedMembers = &[
    ("title", V2025_06_18),
    ("description", V2025_11_25),
    ("icons", V2025_11_25),
    ("websiteUrl", V2025_11_25),
];
/// What prompts, their arguments, resources and content blocks share with tools.
const ITEM: VersionedMembers = &[
    ("_meta", V2025_06_18),
    ("title", V2025_06_18),
    ("icons", V2025_11_25),
];
const TOOL: VersionedMembers = &[
    ("annotations", V2025_03_26),
    ("outputSchema", V2025_06_18),
    ("execution", V2025_11_25),
];
const ANNOTATIONS: VersionedMembers = &[("lastModified", V2025_06_18)];

pub(super) fn downgrade(
    method: &str,
    json: &str,
    revision: Revision,
    wraps_output: bool,
) -> String {
    let Some(mut result) = RawObject::parse(json) else {
        return json.to_owned();
    };
    match method {
        "tools/list" => result.edit_each("tools", |tool| downgrade_tool(tool, revision)),
        "prompts/list" => result.edit_each("prompts", |prompt| {
            drop_newer(prompt, ITEM, revision);
            prompt.edit_each("arguments", |argument| drop_newer(argument, ITEM, revision));
        }),
        "resources/list" => result.edit_each("resources", |item| downgrade_item(item, revision)),
        "resources/templates/list" => {
            result.edit_each("resourceTemplates", |item| downgrade_item(item, revision))
        }
        "resources/read" => result.edit_each("contents", |item| downgrade_item(item, revision)),
        "prompts/get" => result.edit_each("messages", |message| {
            message.edit("content", |block| downgrade_block(block, revision))
        }),
        "tools/call" => {
            structured::downgrade_result(&mut result, revision, wraps_output);
            result.edit_each("content", |block| downgrade_block(block, revision));
        }
        _ => {}
    }
    result.to_json()
}

pub(super) fn drop_newer(
    object: &mut RawObject<'_>,
    members: VersionedMembers,
    revision: Revision,
) {
    for (key, _) in members.iter().filter(|(_, since)| revision < *since) {
        object.remove(key);
    }
}

fn downgrade_tool(tool: &mut RawObject<'_>, revision: Revision) {
    drop_newer(tool, ITEM, revision);
    drop_newer(tool, TOOL, revision);
    if let Some(wrapped) = tool
        .object("outputSchema")
        .as_ref()
        .and_then(structured::wrap_schema)
    {
        tool.set("outputSchema", wrapped);
    }
    for key in ["inputSchema", "outputSchema"] {
        if let Some(properties) = tool
            .object(key)
            .and_then(|schema| replace_bool_schemas(&schema.object("properties")?))
        {
            tool.edit(key, |schema| schema.set("properties", properties));
        }
    }
}

/// Replaces boolean schemas in `properties` with objects, if there are any. One makes legacy clients reject the list.
fn replace_bool_schemas(properties: &RawObject<'_>) -> Option<String> {
    let mut replaced = None;
    for (name, schema) in properties.members() {
        let object = match schema {
            "true" => "{}",
            "false" => r#"{"not":{}}"#,
            _ => continue,
        };
        replaced
            .get_or_insert_with(|| properties.clone())
            .set(name, object);
    }
    replaced.map(|replaced| replaced.to_json())
}

fn downgrade_item(item: &mut RawObject<'_>, revision: Revision) {
    drop_newer(item, ITEM, revision);
    if item.get("annotations").is_some() {
        item.edit("annotations", |annotations| {
            drop_newer(annotations, ANNOTATIONS, revision)
        });
    }
}

fn downgrade_block(block: &mut RawObject<'_>, revision: Revision) {
    let substitute = match block.string("type").as_deref() {
        Some("audio") if revision < V2025_03_26 => Some(audio_as_resource(block)),
        Some("resource_link") if revision < V2025_06_18 => Some(link_as_text(block)),
        Some("resource") if revision < V2025_06_18 => {
            block.edit("resource", |contents| drop_newer(contents, ITEM, revision));
            None
        }
        _ => None,
    };
    if let Some(mut substitute) = substitute {
        if let Some(annotations) = block.remove("annotations") {
            substitute.set("annotations", annotations);
        }
        *block = substitute;
    }
    downgrade_item(block, revision);
}

fn audio_as_resource(audio: &RawObject<'_>) -> RawObject<'static> {
    let member = |key| audio.get(key).unwrap_or(r#""""#);
    let contents = RawObject::default().with("uri", quote("audio:content"));
    let contents = contents
        .with("mimeType", member("mimeType"))
        .with("blob", member("data"));
    RawObject::default()
        .with("type", r#""resource""#)
        .with("resource", contents.to_json())
}

fn link_as_text(link: &RawObject<'_>) -> RawObject<'static> {
    // The strings stay escaped, so that none is changed by decoding it.
    let escaped = |key| link.get(key)?.strip_prefix('"')?.strip_suffix('"');
    let details = ["title", "description", "mimeType"]
        .into_iter()
        .filter_map(escaped);
    let details: String = details.flat_map(|detail| [", ", detail]).collect();
    let [name, uri] = ["name", "uri"].map(|key| escaped(key).unwrap_or_default());
    RawObject::default()
        .with("type", r#""text""#)
        .with("text", format!(r#""[Resource {name}: {uri}{details}]""#))
}
