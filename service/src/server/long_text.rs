//! Text that may run to megabytes.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, Serializer};

const CHUNK_SIZE: usize = 8 << 10;

/// Serialised in chunks, since the serialiser reserves six times the size of its input.
#[derive(Clone, Debug)]
pub(crate) struct LongText(pub(crate) String);

impl LongText {
    pub(crate) fn base64(bytes: impl AsRef<[u8]>) -> Self {
        Self(BASE64_STANDARD.encode(bytes))
    }
}

/// The JSON text of `value`, which holds about `text_length` bytes of long text.
pub(crate) fn to_json(value: &impl Serialize, text_length: usize) -> Vec<u8> {
    let mut json = allocate_buffer(text_length);
    sonic_rs::to_writer(&mut json, value).expect("content always serialises");
    json
}

/// A buffer with room for `text_length` bytes of text, their usual escapes, and the reply around them.
pub(crate) fn allocate_buffer(text_length: usize) -> Vec<u8> {
    Vec::with_capacity(text_length + text_length / 8 + 6 * text_length.min(CHUNK_SIZE) + 512)
}

impl fmt::Display for LongText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.as_str();
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(CHUNK_SIZE));
            f.write_str(piece)?;
        }
        Ok(())
    }
}

impl Serialize for LongText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_make_one_string() {
        for text in [String::new(), "\"\u{1f600}\n\u{1}".repeat(CHUNK_SIZE)] {
            assert_eq!(
                to_json(&LongText(text.clone()), 0),
                serde_json::to_vec(&text).unwrap()
            );
        }
    }
}
