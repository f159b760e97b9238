//! Keeping text that is not JSON out of a message.

use std::borrow::Cow;

/// Whether `text` is exactly one JSON value, of any depth.
#[cfg(feature = "envelope")]
pub fn is_json(text: &str) -> bool {
    let mut parser = sonic_rs::parser::Parser::new(sonic_rs::Read::from(text));
    parser.skip_one(true).is_ok() && parser.skip_space().is_none()
}

#[cfg(not(feature = "envelope"))]
fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// `text` without the white space around it if it is JSON, and otherwise the JSON string that contains it.
pub(crate) fn coerce_to_json(text: Cow<'_, str>) -> Cow<'_, str> {
    if !is_json(&text) {
        return serde_json::Value::from(text).to_string().into();
    }
    match text {
        Cow::Borrowed(json) => json.trim_ascii().into(),
        Cow::Owned(json) if json.trim_ascii().len() < json.len() => {
            json.trim_ascii().to_owned().into()
        }
        json => json,
    }
}
