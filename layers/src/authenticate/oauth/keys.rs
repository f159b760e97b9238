//! One version of the issuer's keys, and checking a token against it.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation, errors::ErrorKind, jwk::Jwk};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Settings, cache::TokenCache, claims::principal_of};
use crate::{authenticate::Verification, guard::log_budget::excerpt};

/// The library's own messages can quote the token.
const MALFORMED: &str = "the token is malformed, lacks exp, or is a user's and lacks sub";

pub(super) struct KeySet {
    /// The JWKs as fetched, to detect whether a later fetch changed anything.
    pub(super) published: Vec<Value>,
    keys: Vec<Key>,
    /// Part of the key set, so that it is dropped when the keys change.
    pub(super) verified: TokenCache,
}

struct Key {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

impl KeySet {
    /// A key that cannot be used is skipped (RFC 7517, section 5).
    pub(super) fn new(published: Vec<Value>, issuer: &str) -> Self {
        let for_signatures = published
            .iter()
            .filter(|json| json.get("use").is_none_or(|purpose| purpose == "sig"));
        let keys = for_signatures.filter_map(|json| {
            let kid = excerpt(json["kid"].as_str().unwrap_or_default().as_bytes());
            Key::parse(json)
                .inspect_err(|cause| {
                    tracing::warn!(issuer, ?kid, "cannot use a published key: {cause}")
                })
                .ok()
        });
        Self {
            keys: keys.collect(),
            published,
            verified: TokenCache::new(),
        }
    }

    /// Returns `None` if the token may be signed with a key that is newer than this set.
    pub(super) fn verify(
        &self,
        token: &str,
        header: &Header,
        settings: &Settings,
    ) -> Option<Verification> {
        let mut validation = Validation::new(header.alg);
        // The precheck has seen to the issuer and the audience.
        validation.validate_aud = false;
        validation.validate_nbf = true;
        validation.leeway = settings.leeway.as_secs();

        for Key { key, .. } in self.keys.iter().filter(|key| key.fits(header)) {
            let decoded = jsonwebtoken::decode::<Map<String, Value>>(token, key, &validation);
            match decoded
                .map(|data| principal_of(data.claims, settings))
                .map_err(|error| error.into_kind())
            {
                Ok(Some((principal, valid_until))) => {
                    self.verified.insert(token, principal.clone(), valid_until);
                    return Some(Verification::Verified(principal));
                }
                Err(ErrorKind::InvalidSignature) => {}
                Err(ErrorKind::ExpiredSignature) => {
                    return Some(Verification::Expired("the token has expired".into()));
                }
                Err(ErrorKind::ImmatureSignature) => {
                    return Some(Verification::Rejected("the token is not valid yet".into()));
                }
                Ok(None) | Err(_) => return Some(Verification::Rejected(MALFORMED.into())),
            }
        }
        let names_known_key =
            header.kid.is_some() && self.keys.iter().any(|key| key.id == header.kid);
        names_known_key.then(|| {
            Verification::Rejected(
                "the token's signature does not fit the key that it names".into(),
            )
        })
    }
}

impl Key {
    fn parse(json: &Value) -> Result<Self, &'static str> {
        let algorithm = json["alg"]
            .as_str()
            .map(str::parse)
            .transpose()
            .map_err(|_| "its algorithm is not supported")?;
        let (members, size): (&[_], _) = match (json["kty"].as_str(), json["crv"].as_str()) {
            (Some("RSA"), _) => (&["n", "e"], 0),
            (Some("EC"), Some("P-256")) => (&["x", "y"], 32),
            (Some("EC"), Some("P-384")) => (&["x", "y"], 48),
            (Some("OKP"), Some("Ed25519")) => (&["x"], 32),
            _ => return Err("its type or curve is not supported"),
        };
        let mut json = json.clone();
        for &member in members {
            let number = json[member]
                .as_str()
                .and_then(|text| read_number(text, size))
                .ok_or("it is malformed")?;
            if member == "n" && !(256..=1024).contains(&number.len()) {
                return Err("an RSA key must have 2,048 to 8,192 bits");
            }
            json[member] = BASE64_URL_SAFE_NO_PAD.encode(number).into();
        }
        let jwk = Jwk::deserialize(json).map_err(|_| "it is malformed")?;
        let key = DecodingKey::from_jwk(&jwk).map_err(|_| "it is malformed")?;
        Ok(Self {
            id: jwk.common.key_id,
            algorithm,
            key,
        })
    }

    fn fits(&self, header: &Header) -> bool {
        (header.kid.is_none() || self.id.is_none() || header.kid == self.id)
            && self.key.family() == header.alg.family()
            && self
                .algorithm
                .is_none_or(|algorithm| algorithm == header.alg)
    }
}

/// A number in `size` bytes, or in as few as it needs. Issuers write them with padding, in either
/// alphabet, with a zero in front for the sign, or without the zeros that a coordinate should have.
fn read_number(text: &str, size: usize) -> Option<Vec<u8>> {
    let bytes = BASE64_URL_SAFE_NO_PAD
        .decode(
            text.trim()
                .trim_end_matches('=')
                .replace('+', "-")
                .replace('/', "_"),
        )
        .ok()?;
    let digits = &bytes[bytes.iter().position(|&byte| byte != 0)?..];
    let zeros = if size == 0 {
        0
    } else {
        size.checked_sub(digits.len())?
    };
    Some([&vec![0; zeros], digits].concat())
}
