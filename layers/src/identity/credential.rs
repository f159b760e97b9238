//! What an `Authorization` header holds.

use std::{fmt, str::FromStr};

use http::{
    HeaderValue,
    header::{AUTHORIZATION, Entry},
    request::Parts,
};

const SECRET_LENGTH: usize = 64;

/// The credential that a caller sent: parsed, and not verified.
///
/// Its `Debug` output hides the secret.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Credential {
    /// `ApiKey <orgId>:<64 hex>`.
    ApiKey(ApiKey),
    /// `Bearer <token>`.
    Bearer(BearerToken),
}

/// A key in the form `<orgId>:<64 hex>`.
#[derive(Clone)]
pub struct ApiKey(Box<str>);

/// A bearer token.
#[derive(Clone)]
pub struct BearerToken(Box<str>);

/// Why an `Authorization` header could not be parsed. It never quotes the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MalformedCredential(pub(crate) &'static str);

/// A request extension which says that verifiers were asked, and none recognised the [`Credential`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnrecognizedCredential;

impl Credential {
    /// Puts the credential or the parse error in the request's extensions, and marks the header sensitive.
    pub(crate) fn parse_into_extensions(head: &mut Parts) {
        // `entry` may allocate, so skip it when the header is absent.
        if !head.headers.contains_key(AUTHORIZATION) {
            return;
        }
        let Ok(Entry::Occupied(mut values)) = head.headers.try_entry(AUTHORIZATION) else {
            return;
        };
        let mut count = 0;
        for value in values.iter_mut() {
            value.set_sensitive(true);
            count += 1;
        }
        let parsed = match str::from_utf8(values.get().as_bytes()) {
            _ if count > 1 => Err(MalformedCredential("the Authorization header came twice")),
            Ok(header) => header.parse::<Self>(),
            Err(_) => Err(MalformedCredential("the Authorization header is not text")),
        };
        match parsed {
            Ok(credential) => drop(head.extensions.insert(credential)),
            Err(reason) => drop(head.extensions.insert(reason)),
        }
    }

    /// `ApiKey` or `Bearer`.
    pub fn scheme(&self) -> &'static str {
        match self {
            Self::ApiKey(_) => "ApiKey",
            Self::Bearer(_) => "Bearer",
        }
    }

    /// All that follows the scheme, the secret included.
    pub fn expose(&self) -> &str {
        match self {
            Self::ApiKey(ApiKey(value)) | Self::Bearer(BearerToken(value)) => value,
        }
    }
}

impl ApiKey {
    /// The part before the colon.
    pub fn org_id(&self) -> &str {
        &self.0[..self.0.len() - SECRET_LENGTH - 1]
    }

    /// The 64 hex digits.
    pub fn expose_secret(&self) -> &str {
        &self.0[self.0.len() - SECRET_LENGTH..]
    }

    /// The `Authorization` value that passes this key on to the API that it belongs to.
    pub fn to_header_value(&self) -> HeaderValue {
        let mut value = HeaderValue::try_from(format!("ApiKey {}", self.0))
            .expect("a parsed key is visible ASCII");
        value.set_sensitive(true);
        value
    }
}

impl BearerToken {
    /// The token.
    pub fn expose_secret(&self) -> &str {
        &self.0
    }
}

impl FromStr for Credential {
    type Err = MalformedCredential;

    fn from_str(header: &str) -> Result<Self, Self::Err> {
        let header = header.trim_ascii();
        let (scheme, value) = header.split_once(' ').unwrap_or((header, ""));
        let value = value.trim_ascii_start();
        if scheme.eq_ignore_ascii_case("ApiKey") {
            value.parse().map(Self::ApiKey)
        } else if !scheme.eq_ignore_ascii_case("Bearer") {
            Err(MalformedCredential(
                "the Authorization scheme is neither ApiKey nor Bearer",
            ))
        } else if is_one_word(value) {
            Ok(Self::Bearer(BearerToken(value.into())))
        } else {
            Err(MalformedCredential(
                "the Bearer token is empty or is not one word of ASCII",
            ))
        }
    }
}

impl FromStr for ApiKey {
    type Err = MalformedCredential;

    fn from_str(key: &str) -> Result<Self, Self::Err> {
        let Some((_, secret)) = key
            .split_once(':')
            .filter(|(org_id, _)| is_one_word(org_id))
        else {
            return Err(MalformedCredential(
                "the ApiKey does not start with an organisation id and a colon",
            ));
        };
        if secret.len() != SECRET_LENGTH || !every_byte(secret, u8::is_ascii_hexdigit) {
            return Err(MalformedCredential(
                "the secret of the ApiKey is not 64 hex digits",
            ));
        }
        Ok(Self(key.into()))
    }
}

fn is_one_word(text: &str) -> bool {
    !text.is_empty() && every_byte(text, u8::is_ascii_graphic)
}

/// Unlike `all`, this has no early exit, so the compiler vectorises it.
fn every_byte(text: &str, holds: impl Fn(&u8) -> bool) -> bool {
    text.as_bytes()
        .iter()
        .fold(true, |all, byte| all & holds(byte))
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiKey")
            .field("org_id", &self.org_id())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for BearerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BearerToken").finish_non_exhaustive()
    }
}

impl fmt::Display for MalformedCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for MalformedCredential {}
