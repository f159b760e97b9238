//! Arguments that arrive as text: a prompt's, and a template's variables.

use std::borrow::Cow;

use mcp_edge_layers::wire::{JsonIndex, RawObject};
use serde_json::Value;

use crate::call::validator::Validator;

const SCALARS: [&str; 3] = ["integer", "number", "boolean"];

pub(super) struct TextArguments {
    schema: Value,
    validator: Result<Validator, String>,
}

impl TextArguments {
    pub(super) fn of(schema: Value) -> Self {
        Self {
            validator: Validator::new(&schema),
            schema,
        }
    }

    /// Why no text could fill the arguments.
    pub(super) fn fault(&self) -> Option<String> {
        if self.schema.get("type").is_some_and(|name| name != "object") {
            return Some("take the handler's arguments as a struct with named fields".into());
        }
        let is_compound =
            |name: &&str| self.has_type(name, "array") || self.has_type(name, "object");
        let compound = self.required().find(is_compound);
        let compound =
            compound.map(|name| format!("make the field {name:?} a string, a number or a boolean"));
        compound.or_else(|| self.validator.as_ref().err().cloned())
    }

    /// Why a template with these variables cannot fill the arguments.
    pub(super) fn mismatch(&self, names: &[&str]) -> Option<String> {
        // A handler may take no arguments, or a map of any.
        let fields = self.schema["properties"]
            .as_object()
            .filter(|fields| !fields.is_empty())?;
        let is_open = self
            .schema
            .get("additionalProperties")
            .is_some_and(|others| others != false);
        if let Some(name) = names
            .iter()
            .find(|&&name| !is_open && !fields.contains_key(name))
        {
            return Some(format!(
                "the handler's arguments have no field for {{{name}}}; add one, or rename it"
            ));
        }
        let field = self.required().find(|field| !names.contains(field))?;
        Some(format!(
            "it has no variable for the field {field:?}; add {{{field}}}, or make the field an Option"
        ))
    }

    /// The JSON object with each text in its field's type, if it then fits the schema.
    pub(super) fn check<'a>(&self, json: &'a str) -> Result<Cow<'a, str>, String> {
        let fields = self.schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| name.as_str());
        let is_scalar = |name: &&str| {
            !self.has_type(name, "string") && SCALARS.iter().any(|it| self.has_type(name, it))
        };
        let mut typed = None;
        for name in fields.filter(is_scalar) {
            let object = typed.get_or_insert_with(|| RawObject::parse(json).unwrap_or_default());
            if let Some(value) = object
                .string(name)
                .filter(|text| is_plain_scalar(text))
                .map(Cow::into_owned)
            {
                object.set(name, value);
            }
        }
        let json = typed.map_or(Cow::Borrowed(json), |object| object.to_json().into());
        let outline = JsonIndex::of(&json).ok_or("they are not JSON")?;
        self.validator.as_ref()?.check(outline.root())?;
        drop(outline);
        Ok(json)
    }

    fn required(&self) -> impl Iterator<Item = &str> {
        self.schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
    }

    fn has_type(&self, field: &str, name: &str) -> bool {
        let types = &self.schema["properties"][field]["type"];
        types == name
            || types
                .as_array()
                .is_some_and(|all| all.iter().any(|it| it == name))
    }
}

/// Each value has one spelling, or 7.0 would get past a policy that denies 7.
fn is_plain_scalar(text: &str) -> bool {
    let is_written = |number: &dyn ToString| number.to_string() == text && text != "-0";
    matches!(text, "true" | "false")
        || text.parse().is_ok_and(|number: i128| is_written(&number))
        || text
            .parse()
            .is_ok_and(|number: f64| number.is_finite() && is_written(&number))
}
