//! The `=?base64?…?=` form of `Mcp-Name` and `Mcp-Param-*`.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;

fn encoded_part(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// Encodes `text` as a header value: unchanged where that is safe, else in base64.
pub fn encode_header_value(text: &str) -> HeaderValue {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim_ascii() == text
        && encoded_part(text).is_none();
    let value = if is_plain {
        text.try_into()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).try_into()
    };
    value.expect("printable ASCII fits a header")
}

/// Decodes a header value. Returns `None` if it is malformed.
pub fn decode_header_value(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let value = value.to_str().ok()?;
    match encoded_part(value) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?)
            .ok()
            .map(Cow::Owned),
        None => Some(Cow::Borrowed(value)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_the_round_trip() {
        for text in [
            "echo",
            "",
            " padded ",
            "a\r\nb: c",
            "世界",
            "=?base64?ZWNobw==?=",
            "=?base64?=",
        ] {
            assert_eq!(
                decode_header_value(&encode_header_value(text)).unwrap(),
                text
            );
        }
        assert_eq!(encode_header_value("file:///a b"), "file:///a b");
    }

    #[test]
    fn malformed_values_do_not_decode() {
        for value in [
            b"=?base64?!!!?=".as_slice(),
            b"=?base64?ZWNobw?=",
            b"=?base64?/w==?=",
            "é".as_bytes(),
        ] {
            assert_eq!(
                decode_header_value(&HeaderValue::from_bytes(value).unwrap()),
                None
            );
        }
    }
}
