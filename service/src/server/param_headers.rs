//! Tool arguments that are mirrored in `Mcp-Param-*` headers.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
use mcp_edge_layers::{
    code,
    wire::{RawObject, decode_header_value, encode_header_value, unquote},
};
use serde_json::Value;

use crate::call::{Call, Error, InvalidDefinition};

const KEYWORD: &str = "x-mcp-header";
/// JavaScript's largest safe integer, past which two readers could see different numbers.
const MAX_INTEGER: f64 = 9_007_199_254_740_991.0;

/// The `x-mcp-header` declarations of one input schema.
///
/// A [`Tool`](crate::Tool) applies them by itself. This type is for translating calls to another server.
#[derive(Clone, Debug, Default)]
pub struct ParamHeaders(Vec<(HeaderName, Vec<String>)>);

impl ParamHeaders {
    /// Reads the declarations, and checks them against the specification's constraints.
    pub fn of(input_schema: &Value) -> Result<Self, InvalidDefinition> {
        let mut declared = Self::default();
        declared
            .collect(input_schema, Some(&[]))
            .map_err(|reason| InvalidDefinition(format!("{KEYWORD} {reason}")))?;
        Ok(declared)
    }

    /// `path` is the chain of `properties` that leads to `schema`, if such a chain does.
    fn collect(&mut self, schema: &Value, path: Option<&[String]>) -> Result<(), String> {
        if let Value::Array(schemas) = schema {
            return schemas
                .iter()
                .try_for_each(|schema| self.collect(schema, None));
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                KEYWORD => self.declare(value, &schema["type"], path)?,
                "const" | "default" | "enum" | "examples" => {}
                "properties" | "patternProperties" | "dependentSchemas" | "$defs"
                | "definitions" => {
                    for (name, schema) in value.as_object().into_iter().flatten() {
                        let path = path
                            .filter(|_| keyword == "properties")
                            .map(|path| [path, std::slice::from_ref(name)].concat());
                        self.collect(schema, path.as_deref())?;
                    }
                }
                _ => self.collect(value, None)?,
            }
        }
        Ok(())
    }

    fn declare(
        &mut self,
        name: &Value,
        types: &Value,
        path: Option<&[String]>,
    ) -> Result<(), String> {
        let header = name
            .as_str()
            .filter(|name| !name.is_empty())
            .and_then(|name| format!("mcp-param-{name}").parse::<HeaderName>().ok());
        let header = header
            .ok_or_else(|| format!("{name} is no header name; use letters, digits and hyphens"))?;
        let path = path.filter(|path| !path.is_empty()).ok_or_else(|| {
            format!("{name} must stand on a property that is reached through `properties` alone")
        })?;
        let types = types
            .as_array()
            .map_or(std::slice::from_ref(types), Vec::as_slice);
        let types: Vec<_> = types.iter().filter(|name| *name != "null").collect();
        if !matches!(types[..], [only] if only == "string" || only == "integer" || only == "boolean")
        {
            return Err(format!(
                "{name} must stand on a string, an integer or a boolean"
            ));
        }
        if self.0.iter().any(|(other, _)| *other == header) {
            return Err(format!(
                "{name} comes twice, ignoring case; give each parameter its own"
            ));
        }
        self.0.push((header, path.to_vec()));
        Ok(())
    }

    /// Refuses, with -32020, a modern call whose headers differ from its arguments.
    pub fn check(&self, call: &Call) -> Result<(), Error> {
        if !(call.message().revision().is_modern() && call.0.has_headers) {
            return Ok(());
        }
        for (header, path) in &self.0 {
            let reason = match (
                call.headers().get(header).map(decode_header_value),
                argument(call.get_client_arguments(), path),
            ) {
                (None, None) => continue,
                (Some(Some(sent)), Some(json)) if header_matches(&sent, &json) => continue,
                (None, Some(_)) => "is absent",
                (Some(None), _) => "is malformed",
                (Some(Some(_)), _) => "differs from the body",
            };
            let message = format!(
                "The {header} header {reason}. Send the argument {} in it, or neither.",
                path.join(".")
            );
            return Err(Error::new(code::HEADER_MISMATCH, message));
        }
        Ok(())
    }

    /// The headers that a client must send with these arguments.
    pub fn for_arguments(&self, arguments: &str) -> HeaderMap {
        let value =
            |json: String| encode_header_value(&unquote(&json).unwrap_or(Cow::Borrowed(&json)));
        self.0
            .iter()
            .filter_map(|(header, path)| Some((header.clone(), value(argument(arguments, path)?))))
            .collect()
    }
}

fn argument(json: &str, path: &[String]) -> Option<String> {
    match path.split_first() {
        Some((key, rest)) => argument(RawObject::parse(json)?.get(key)?, rest),
        None => (json != "null").then(|| json.to_owned()),
    }
}

fn header_matches(header: &str, json: &str) -> bool {
    match (unquote(json), json.parse::<f64>()) {
        (Some(text), _) => header == text,
        (None, Ok(number)) => number.abs() <= MAX_INTEGER && header.parse() == Ok(number),
        (None, Err(_)) => header == json,
    }
}
