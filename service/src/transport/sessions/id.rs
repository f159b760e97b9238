//! A session's id, which carries its handshake, so that any instance can take the session up.
//!
//! It needs no secret. Whoever makes one up gets only a session of their own, as `initialize` would give.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use mcp_edge_layers::{Revision, wire::RawObject};
use sha2::{Digest, Sha256};

use crate::call::{Handshake, random};

const MAX_LENGTH: usize = 1024;
const NONCE_SIZE: usize = 16;
const TAG_SIZE: usize = 12;
const REVISION_SIZE: usize = "2025-11-25".len();
/// What is left for the capabilities and the client's name, with a byte between them.
const TEXT_SIZE: usize = MAX_LENGTH / 4 * 3 - NONCE_SIZE - TAG_SIZE - REVISION_SIZE - 1;
const CLIENT_INFO_SIZE: usize = 160;
/// More could never fit.
const MAX_MEMBERS: usize = TEXT_SIZE / 5;

/// A new id for `owner`, which is empty for an anonymous client.
pub(super) fn mint(handshake: &Handshake, realm: &str, owner: &str) -> String {
    let client_info = shrunk(
        &handshake.client_info,
        CLIENT_INFO_SIZE,
        &["name", "version"],
    );
    let capabilities = shrunk(
        &handshake.capabilities,
        TEXT_SIZE - client_info.len(),
        &["elicitation", "roots", "sampling"],
    );
    let body = [
        &random::<NONCE_SIZE>(),
        format!("{}{capabilities}\0{client_info}", handshake.revision).as_bytes(),
    ]
    .concat();
    BASE64_URL_SAFE_NO_PAD.encode([&tag(&body, realm, owner)[..TAG_SIZE], &body].concat())
}

/// The handshake in an id that was minted for `owner`.
pub(super) fn read(id: &[u8], realm: &str, owner: &str) -> Option<Handshake> {
    let bytes = BASE64_URL_SAFE_NO_PAD
        .decode(Some(id).filter(|id| id.len() <= MAX_LENGTH)?)
        .ok()?;
    let (_, body) = bytes
        .split_at_checked(TAG_SIZE)
        .filter(|(start, body)| tag(body, realm, owner).starts_with(start))?;
    let (revision, text) = str::from_utf8(body.get(NONCE_SIZE..)?)
        .ok()?
        .split_at_checked(REVISION_SIZE)?;
    let (capabilities, client_info) = text.split_once('\0')?;
    // These go into frames as they are, and the client may have written the id itself.
    let object = |json: &str| {
        mcp_edge_layers::wire::JsonIndex::of(json)
            .filter(|_| json.starts_with('{'))
            .map(|_| json.into())
    };
    Some(Handshake {
        revision: Revision::named(revision).filter(|revision| !revision.is_modern())?,
        capabilities: object(capabilities)?,
        client_info: object(client_info)?,
    })
}

/// What the session with this id is kept under, when `owner` uses it.
pub(super) fn key(id: &[u8], owner: &str) -> u128 {
    u128::from_le_bytes(
        *digest(id, owner)
            .first_chunk()
            .expect("a digest has 32 bytes"),
    )
}

fn tag(body: &[u8], realm: &str, owner: &str) -> [u8; 32] {
    digest(&[realm.as_bytes(), body].concat(), owner)
}

fn digest(bytes: &[u8], owner: &str) -> [u8; 32] {
    Sha256::new_with_prefix((bytes.len() as u64).to_le_bytes())
        .chain_update(bytes)
        .chain_update(owner)
        .finalize()
        .into()
}

/// The JSON object without white space, and with as many members as fit: the `essential` ones, then the smallest.
fn shrunk(json: &str, size: usize, essential: &[&str]) -> String {
    let object = RawObject::parse(json).unwrap_or_default();
    let compact = |json| mcp_edge_layers::wire::to_value(json).to_string();
    let mut members: Vec<_> = object
        .members()
        .map(|(key, json)| (key, compact(json)))
        .collect();
    members.sort_by_key(|(key, json)| (!essential.contains(key), json.len()));
    let mut kept = RawObject::default();
    for (key, json) in members.iter().take(MAX_MEMBERS) {
        if kept.clone().with(key, json.as_str()).to_json().len() <= size {
            kept.set(key, json.as_str());
        }
    }
    kept.to_json()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn handshake(capabilities: &Value) -> Handshake {
        let client_info =
            json!({"name": "a", "version": "1", "icons": ["x".repeat(5000)]}).to_string();
        Handshake {
            revision: Revision::V2025_06_18,
            capabilities: format!("{capabilities:#}"),
            client_info,
        }
    }

    #[test]
    fn only_its_owner_reads_an_id() {
        let id = mint(&handshake(&json!({"sampling": {}})), "", "ada");
        let read_back = read(id.as_bytes(), "", "ada").unwrap();
        assert_eq!(
            (read_back.revision, &*read_back.capabilities),
            (Revision::V2025_06_18, r#"{"sampling":{}}"#)
        );
        assert_eq!(read_back.client_info, r#"{"name":"a","version":"1"}"#);
        assert_eq!(
            [
                read(id.as_bytes(), "", "bob"),
                read(id.as_bytes(), "", ""),
                read(&id.as_bytes()[..id.len() - 4], "", "ada")
            ],
            [None, None, None]
        );
    }

    #[test]
    fn it_stays_within_a_kibibyte_and_keeps_what_matters() {
        for size in (0..2000).step_by(7) {
            let id = mint(
                &handshake(
                    &json!({"experimental": {"x": "é".repeat(size)}, "roots": {"listChanged": true}}),
                ),
                "",
                "",
            );
            assert!(id.len() <= MAX_LENGTH);
            assert!(
                read(id.as_bytes(), "", "")
                    .unwrap()
                    .capabilities
                    .contains("listChanged")
            );
        }
    }
}
