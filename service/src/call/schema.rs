//! Deriving JSON Schemas from types.

use schemars::{
    JsonSchema, Schema,
    generate::SchemaSettings,
    transform::{RecursiveTransform, ReplaceBoolSchemas},
};
use serde_json::{Value, json};

pub(crate) fn of_input<T: JsonSchema>() -> Value {
    derive::<T>(
        SchemaSettings::draft2020_12().with_transform(RecursiveTransform(|schema: &mut Schema| {
            // Clients drop a tool whose header parameter has more than one type.
            if schema.get("x-mcp-header").is_some() {
                forbid_null(schema);
            }
        })),
    )
}

pub(crate) fn of_output<T: JsonSchema>() -> Value {
    derive::<T>(SchemaSettings::draft2020_12().for_serialize())
}

/// Whether a schema evidently accepts only objects, as a tagged enum's does.
pub fn describes_object(schema: &Value) -> bool {
    let all_do = |keyword| {
        schema[keyword]
            .as_array()
            .is_some_and(|it| !it.is_empty() && it.iter().all(describes_object))
    };
    match schema.get("type") {
        Some(name) => name == "object",
        None => {
            ["properties", "required"]
                .iter()
                .any(|it| schema.get(it).is_some())
                || ["oneOf", "anyOf", "allOf"].into_iter().any(all_do)
        }
    }
}

/// An elicitation form, whose optional fields are absent and never null.
pub(crate) fn of_form<T: JsonSchema>() -> Value {
    let mut form =
        derive::<T>(SchemaSettings::draft2020_12().with_transform(RecursiveTransform(forbid_null)));
    // Clients require the member even of a form with no fields.
    if form["properties"].is_null() {
        form["properties"] = json!({});
    }
    for field in form["properties"]
        .as_object_mut()
        .into_iter()
        .flat_map(|fields| fields.values_mut())
    {
        if let Some(choices) = take_choices(field) {
            (field["type"], field["oneOf"]) = ("string".into(), choices);
        } else if let Some(choices) = field.get_mut("items").and_then(take_choices) {
            field["items"] = json!({"anyOf": choices});
        }
    }
    form
}

/// Clients show only fields of text, numbers, booleans and choices.
pub(crate) fn check_flat<T>(form: &Value) -> Result<(), String> {
    let is_flat = |field: &Value| match field["type"].as_str() {
        Some("string" | "number" | "integer" | "boolean") => true,
        Some("array") => ["enum", "anyOf"]
            .iter()
            .any(|choices| field["items"][choices].is_array()),
        _ => false,
    };
    let reason = match form["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .find(|(_, field)| !is_flat(field))
    {
        Some((name, _)) => {
            format!(
                "make its field {name:?} a string, a number, a boolean, an enum or a list of an enum"
            )
        }
        None if form["type"] != "object" => "make it a struct with named fields".into(),
        None => return Ok(()),
    };
    Err(format!(
        "the form {} is not flat; {reason}",
        std::any::type_name::<T>()
    ))
}

/// Removes the subschemas of an enum with documented variants, and returns them as a form's titled choices.
fn take_choices(field: &mut Value) -> Option<Value> {
    let field = field.as_object_mut()?;
    // An `Option` of the enum wraps it in `anyOf`.
    let variants = field
        .get("oneOf")
        .or_else(|| field.get("anyOf")?.get(0)?.get("oneOf"))?;
    let mut choices = Vec::new();
    for variant in variants.as_array()? {
        // The undocumented variants share one `enum`.
        let values = variant
            .get("const")
            .map(std::slice::from_ref)
            .or_else(|| Some(variant["enum"].as_array()?))?;
        let title = variant.get("title").or(variant.get("description"));
        choices.extend(
            values
                .iter()
                .map(|value| json!({"const": value, "title": title.unwrap_or(value)})),
        );
    }
    field.remove("oneOf").or_else(|| field.remove("anyOf"));
    Some(choices.into())
}

fn derive<T: JsonSchema>(mut settings: SchemaSettings) -> Value {
    // Many clients follow no `$ref`, and legacy revisions do not allow `true` as a property's schema.
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut replace_bools = ReplaceBoolSchemas::default();
    replace_bools.skip_additional_properties = true;
    let settings = settings
        .with_transform(replace_bools)
        .with_transform(RecursiveTransform(drop_number_format));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

/// `uint32` and the like are not JSON Schema formats, and make validators in clients warn.
///
/// The range of a 32-bit integer is stated in their place. That of a larger one is not, since some
/// model APIs refuse a schema with such a bound.
fn drop_number_format(schema: &mut Schema) {
    let range: &[(&str, i64)] = match schema.get("format").and_then(Value::as_str) {
        Some("int32") => &[("minimum", i32::MIN.into()), ("maximum", i32::MAX.into())],
        Some("uint32") => &[("maximum", u32::MAX.into())],
        _ => &[],
    };
    for &(keyword, bound) in range {
        schema
            .ensure_object()
            .entry(keyword)
            .or_insert(bound.into());
    }
    let is_of_number = |format: &str| {
        ["int", "uint", "float", "double"]
            .iter()
            .any(|start| format.starts_with(start))
    };
    if schema
        .get("format")
        .and_then(Value::as_str)
        .is_some_and(is_of_number)
    {
        schema.remove("format");
    }
}

fn forbid_null(schema: &mut Schema) {
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = types.as_mut_slice() {
            let only = only.take();
            schema.insert("type".into(), only);
        }
    }
}
