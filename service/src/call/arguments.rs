//! Reading and replacing arguments as types.

use std::sync::LazyLock;

use mcp_edge_layers::wire::{JsonIndex, Node, RawObject, quote};
use serde::{Serialize, de::DeserializeOwned};

use super::{Call, Error};

/// Whether any crate of the program enables serde_json's `arbitrary_precision`.
static HAS_ARBITRARY_PRECISION: LazyLock<bool> =
    LazyLock::new(|| "1e999".parse::<serde_json::Number>().is_ok());

/// The arguments of a tool or a prompt, for [middleware](crate::middleware).
impl Call {
    /// Deserializes all arguments, exactly as a handler that takes a `T` gets them.
    ///
    /// # Errors
    /// A failure that names the argument that does not fit `T`.
    pub fn parse_arguments<T: DeserializeOwned>(&self) -> Result<T, Error> {
        read_arguments(self.arguments())
            .map_err(|reason| Error::failure(format!("Invalid arguments: {reason}.")))
    }

    /// Deserializes the argument `name`. `None` if it is absent or null.
    ///
    /// # Errors
    /// A failure that names the argument, if it is not a `T`.
    pub fn argument<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let outline = self.outline_of_arguments();
        read_arguments(outline.root().get(name).map_or("null", Node::json))
            .map_err(|reason| Error::failure(format!("Invalid arguments: {name}: {reason}.")))
    }

    /// A copy of this call in which the argument `name` is `value`. The other arguments keep their JSON text.
    ///
    /// # Errors
    /// `value` does not serialize to JSON, or the arguments are not an object or become too large.
    pub fn with_argument(
        &self,
        name: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<Self, Error> {
        let mut arguments =
            RawObject::parse(self.arguments()).ok_or_else(build_non_object_error)?;
        // A repeated key goes too, since some readers take the first.
        arguments.remove(name);
        self.with_arguments_json(arguments.with(name, serialize_value(value)?).to_json())
    }

    /// A copy of this call with `arguments` in place of all of its own.
    ///
    /// # Errors
    /// `arguments` does not serialize to a JSON object, or is too large.
    pub fn with_arguments(&self, arguments: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let json = Some(serialize_value(arguments)?).filter(|json| json.starts_with('{'));
        self.with_arguments_json(json.ok_or_else(build_non_object_error)?)
    }
}

fn build_non_object_error() -> Error {
    Error::failure("Invalid arguments: they must be a JSON object.")
}

/// `RawValue`, and `Number` under `arbitrary_precision`, serialize correctly only with serde_json.
pub(crate) fn serialize_value(value: &(impl Serialize + ?Sized)) -> Result<String, Error> {
    serde_json::to_string(value)
        .map_err(|error| Error::failure(format!("The value does not serialize to JSON: {error}")))
}

/// Deserialises arguments, or says which one is wrong.
pub(crate) fn read_arguments<A: DeserializeOwned>(json: &str) -> Result<A, String> {
    if let Some(arguments) = deserialize(json) {
        return Ok(arguments);
    }
    // Normalising and tracking the path are slow, so they run only after a failure.
    let mut normal = String::with_capacity(json.len());
    match JsonIndex::of(json) {
        Some(outline) => normalize(outline.root(), &mut normal),
        None => normal.push_str(json),
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&normal)).or_else(
        |error| {
            sonic_rs::from_str(&normal).map_err(|_| {
                // The rest of the message is a position in the arguments.
                let message = error.inner().to_string();
                let cause: String = message
                    .split(" at line ")
                    .next()
                    .unwrap_or_default()
                    .chars()
                    .take(200)
                    .collect();
                if error.path().iter().len() == 0 {
                    cause
                } else {
                    format!("{}: {cause}", error.path())
                }
            })
        },
    )
}

/// sonic-rs is faster, but it fails on a `RawValue`, and rounds a `Number` that `arbitrary_precision` would keep.
/// Under that feature serde_json in turn fails on a float in a flattened struct or an untagged enum.
fn deserialize<A: DeserializeOwned>(json: &str) -> Option<A> {
    let with_sonic = || sonic_rs::from_str(json).ok();
    let with_serde_json = || serde_json::from_str(json).ok();
    if *HAS_ARBITRARY_PRECISION {
        with_serde_json().or_else(with_sonic)
    } else {
        with_sonic().or_else(with_serde_json)
    }
}

/// Writes a value as the validator saw it: `2.0` is an integer, the last of a repeated key counts,
/// and a lone surrogate is U+FFFD.
fn normalize(value: Node<'_>, json: &mut String) {
    match value.opening() {
        b'{' => {
            json.push('{');
            for (at, (key, value)) in value.members().enumerate() {
                json.extend([if at == 0 { "" } else { "," }, &quote(&key), ":"]);
                normalize(value, json);
            }
            json.push('}');
        }
        b'[' => {
            json.push('[');
            for (at, value) in value.elements().enumerate() {
                json.push_str(if at == 0 { "" } else { "," });
                normalize(value, json);
            }
            json.push(']');
        }
        b'"' => json.push_str(&quote(&value.string().unwrap_or_default())),
        _ => match as_integer(value.json()) {
            Some(integer) => json.push_str(&integer.to_string()),
            None => json.push_str(value.json()),
        },
    }
}

fn as_integer(number: &str) -> Option<i128> {
    // The digits of `9007199254740993.0` would not survive a float.
    let digits = number
        .split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    digits
        .map_or(number, |(digits, _)| digits)
        .parse()
        .ok()
        .or_else(|| {
            number
                .parse()
                .ok()
                .filter(|float: &f64| float.fract() == 0.0 && float.abs() < 1e38)
                .map(|float| float as i128)
        })
}
