//! Part of a JSON array, validated once and written many times.

use std::fmt;

use super::valid::coerce_to_json;

/// The text of any number of JSON values, with commas between them. It is always valid inside an array.
///
/// ```
/// use mcp_edge_layers::wire::RawElements;
///
/// let elements = RawElements::from_iter(["0.10", r#"{"a":1}"#, "not quoted"]);
/// assert_eq!(elements.as_str(), r#"0.10,{"a":1},"not quoted""#);
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct RawElements(String);

impl RawElements {
    /// The text, without brackets. It is empty if there are no elements.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Each item is JSON text. As in [`RawObject::set`](super::RawObject::set), any other text becomes a string.
impl<T: AsRef<str>> FromIterator<T> for RawElements {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut text = String::new();
        for item in items {
            if !text.is_empty() {
                text.push(',');
            }
            text.push_str(&coerce_to_json(item.as_ref().into()));
        }
        text.shrink_to_fit();
        Self(text)
    }
}

// The values may hold secrets.
impl fmt::Debug for RawElements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawElements")
            .field("length", &self.0.len())
            .finish_non_exhaustive()
    }
}
