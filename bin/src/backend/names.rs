//! Tool names that every model API admits.

use std::borrow::Cow;

use aws_lc_rs::digest::{SHA256, digest};

pub(super) const MAX_LENGTH: usize = 64;
const HASH_LENGTH: usize = 8;

pub(super) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// `name` if it has at most `limit` of the allowed characters, and else its [`hashed`] form.
pub(super) fn to_valid_name(name: &str, limit: usize) -> Cow<'_, str> {
    let fits = (1..=limit).contains(&name.len()) && name.chars().all(is_name_character);
    if fits {
        name.into()
    } else {
        hashed(name, name, limit).into()
    }
}

/// What fits of `text`, with a hyphen for each other character, and then a hash of `original`.
pub(super) fn hashed(text: &str, original: &str, limit: usize) -> String {
    let start: String = sanitize_name(text)
        .chars()
        .take(limit - HASH_LENGTH - 1)
        .collect();
    format!("{start}-{}", hash_of(original, HASH_LENGTH))
}

/// `name` with a hyphen for each character that is not allowed.
pub(super) fn sanitize_name(name: &str) -> String {
    name.replace(|c| !is_name_character(c), "-")
}

/// The first hex digits of the SHA-256 of `text`.
pub(super) fn hash_of(text: &str, digits: usize) -> String {
    digest(&SHA256, text.as_bytes()).as_ref()[..digits / 2]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
