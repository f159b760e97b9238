//! Which credentials a request gets, and where its security scheme puts them.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::bail;
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue, header::AUTHORIZATION};
use mcp_edge_layers::Credential;
use mcp_edge_service::{Call, Error};
use serde_json::Value;

use super::{
    document::{Document, items, members},
    request::{Location, Request, is_reserved, sensitive},
    style::percent_encoded,
};
use crate::{
    backend::{
        personal::{CallerTemplate, Place, lacking},
        upstream::http::OwnHeaders,
    },
    config::redaction::is_credential_name,
};

/// The credentials of a server's table.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Credentials {
    pub(crate) headers: OwnHeaders,
    /// By the name of their security scheme.
    pub(crate) secrets: BTreeMap<String, Secret>,
    /// Whether a caller's own key may go on.
    pub(crate) passes_own: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Secret {
    Fixed(String),
    CallerTemplate(CallerTemplate),
}

pub(super) struct Security {
    schemes: Vec<Scheme>,
    headers: OwnHeaders,
    /// Whether a caller's own key goes on, which it does only where none is configured.
    passes_own: bool,
}

struct Scheme {
    id: String,
    location: Location,
    /// Of its header, query parameter or cookie.
    name: String,
    /// What stands before the secret in `Authorization`. An API key has nothing.
    word: Option<String>,
    secret: Option<Secret>,
}

/// The sets of schemes, of which a request must satisfy one.
pub(super) struct Requirement {
    choices: Vec<Vec<usize>>,
    /// Whether it also works with no credential.
    is_optional: bool,
}

impl Credentials {
    /// The key of the table that has any.
    pub(crate) fn configured_in(&self) -> Option<&'static str> {
        self.secrets.keys().next().map(|_| "credentials").or(self
            .headers
            .names()
            .next()
            .map(|_| "headers"))
    }

    pub(crate) fn are_personal(&self) -> bool {
        self.headers.are_personal()
            || self
                .secrets
                .values()
                .any(|secret| matches!(secret, Secret::CallerTemplate(_)))
    }
}

impl Scheme {
    fn read(id: &str, raw: &Value, credentials: &Credentials) -> Option<Self> {
        let (location, name, word) = match (raw["type"].as_str()?, raw["scheme"].as_str()) {
            ("apiKey", _) => (
                Location::of(raw["in"].as_str()?)?,
                raw["name"].as_str()?.trim(),
                None,
            ),
            ("basic", _) => (Location::Header, "Authorization", Some("Basic")),
            ("http", Some(word)) => {
                let known = ["Basic", "Bearer"]
                    .into_iter()
                    .find(|known| known.eq_ignore_ascii_case(word));
                (Location::Header, "Authorization", known.or(Some(word)))
            }
            ("oauth2" | "openIdConnect", _) => (Location::Header, "Authorization", Some("Bearer")),
            _ => return None,
        };
        let secret = credentials
            .secrets
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(id))
            .map(|(_, it)| it.clone());
        let scheme = Self {
            id: id.into(),
            location,
            name: name.into(),
            word: word.map(String::from),
            secret,
        };
        (location != Location::Header || scheme.header().is_some()).then_some(scheme)
    }

    fn header(&self) -> Option<HeaderName> {
        let name = self
            .name
            .parse()
            .ok()
            .filter(|name| name == AUTHORIZATION || name == "cookie" || !is_reserved(name));
        name.filter(|_| self.location == Location::Header)
    }

    fn put(&self, secret: &str, request: &mut Request) -> Result<(), Error> {
        let has_word = |word: &str| {
            secret
                .split_once(' ')
                .is_some_and(|(first, _)| first.eq_ignore_ascii_case(word))
        };
        let value = match self.word.as_deref().filter(|word| !has_word(word)) {
            Some("Basic") => format!("Basic {}", BASE64_STANDARD.encode(secret)),
            Some(word) => format!("{word} {secret}"),
            None => secret.into(),
        };
        request.redactor.add_credential(secret);
        let line = sensitive(&value).ok_or_else(|| {
            lacking("has a secret that is not one line. Ask the operator to correct it.")
        })?;
        match (self.header(), self.location) {
            (Some(name), _) => request.set_own_header(&name, &line),
            (_, Location::Cookie) => request.set_own_cookie(&self.name, &value),
            _ => {
                request.add_to_query(&percent_encoded(&self.name), &percent_encoded(&value));
                request.redactor.add_query_parameter(&self.name, &value);
                request.query_credentials.push((self.name.clone(), value));
            }
        }
        Ok(())
    }
}

impl Security {
    pub(super) fn read(document: &Document, credentials: &Credentials) -> anyhow::Result<Self> {
        let root = document.root();
        let raw = members(&root["securityDefinitions"])
            .chain(members(&root["components"]["securitySchemes"]));
        let schemes: Vec<_> = raw
            .filter_map(|(id, raw)| Scheme::read(id, document.resolve(raw).ok()?, credentials))
            .collect();
        if let Some(key) = credentials
            .secrets
            .keys()
            .find(|key| !schemes.iter().any(|it| it.id.eq_ignore_ascii_case(key)))
        {
            let ids: Vec<_> = schemes.iter().map(|scheme| &scheme.id).collect();
            bail!(
                "it has no security scheme {key:?}, only {ids:?}; name one of those in credentials, or set headers"
            );
        }
        let mut this = Self {
            schemes,
            headers: credentials.headers.clone(),
            passes_own: false,
        };
        let has_own = this
            .headers
            .names()
            .any(|name| is_credential_name(name.as_str()))
            || this.schemes.iter().any(|scheme| this.is_configured(scheme));
        this.passes_own = credentials.passes_own && !has_own;
        Ok(this)
    }

    /// Whether a parameter is a credential or one of our headers, and so no argument.
    pub(super) fn owns(&self, location: Location, name: &str) -> bool {
        let is_header = location == Location::Header;
        let is_named = |scheme: &Scheme| {
            if is_header {
                scheme.name.eq_ignore_ascii_case(name)
            } else {
                scheme.name == name
            }
        };
        self.schemes
            .iter()
            .any(|scheme| scheme.location == location && is_named(scheme))
            || (is_header && name.parse().is_ok_and(|name| self.headers.resemble(&name)))
    }

    /// From an operation's `security`, or else the description's. Where neither has one, any scheme may be of use.
    pub(super) fn requirement(&self, raw: &Value) -> Requirement {
        if !raw.is_array() {
            return Requirement {
                choices: (0..self.schemes.len()).map(|at| vec![at]).collect(),
                is_optional: true,
            };
        }
        let index_of = |(id, _)| self.schemes.iter().position(|scheme| scheme.id == id);
        let choices: Vec<Option<Vec<_>>> = items(raw)
            .iter()
            .map(|choice| members(choice).map(index_of).collect())
            .collect();
        // Only the API can tell whether a scheme that we do not know is satisfied.
        let is_optional = choices.is_empty()
            || choices
                .iter()
                .any(|choice| choice.as_ref().is_none_or(Vec::is_empty));
        let choices = choices
            .into_iter()
            .flatten()
            .filter(|choice| !choice.is_empty())
            .collect();
        Requirement {
            choices,
            is_optional,
        }
    }

    fn is_configured(&self, scheme: &Scheme) -> bool {
        let header = if scheme.location == Location::Cookie {
            Some(http::header::COOKIE)
        } else {
            scheme.header()
        };
        scheme.secret.is_some()
            || header.is_some_and(|header| self.headers.names().any(|own| *own == header))
    }

    /// Gives `request` its credentials, or says which it lacks.
    pub(super) fn apply(
        &self,
        requirement: &Requirement,
        call: &Call,
        request: &mut Request,
    ) -> Result<(), Error> {
        let is_open =
            requirement.is_optional && requirement.choices.is_empty() && !self.schemes.is_empty();
        let personal = match self.headers.of_caller(call.extensions()) {
            Err(_) if is_open => Default::default(),
            personal => personal?,
        };
        for (name, value) in self.headers.fixed.iter().chain(&personal) {
            request.set_own_header(name, value);
        }
        let has_api_key = self.passes_own && self.pass_own(call, request);
        for (name, value) in &request.headers {
            let is_ours =
                is_credential_name(name.as_str()) && self.headers.names().any(|own| own == name);
            if is_ours
                || name == AUTHORIZATION
                || self
                    .schemes
                    .iter()
                    .any(|it| it.header().as_ref() == Some(name))
            {
                request
                    .redactor
                    .add_credential(&String::from_utf8_lossy(value.as_bytes()));
            }
        }
        let mut lack = None;
        for choice in &requirement.choices {
            let schemes = || choice.iter().map(|&at| &self.schemes[at]);
            let was_passed = |scheme: &Scheme| {
                scheme
                    .header()
                    .is_some_and(|name| request.headers.contains_key(name))
            };
            if !schemes().all(|scheme| self.is_configured(scheme) || was_passed(scheme)) {
                continue;
            }
            let secrets = schemes()
                .filter_map(|scheme| Some(scheme.secret.as_ref()?.of(call).map(|it| (scheme, it))));
            match secrets.collect::<Result<Vec<_>, _>>() {
                Ok(secrets) => {
                    return secrets
                        .iter()
                        .try_for_each(|(scheme, secret)| scheme.put(secret, request));
                }
                Err(error) => lack = Some(error),
            }
        }
        match lack {
            _ if requirement.is_optional || has_api_key => Ok(()),
            Some(lack) => Err(lack),
            None => Err(Error::failure(format!(
                "This needs a credential, so it was not called. {}",
                self.advice(requirement, call)
            ))),
        }
    }

    /// Passes on the caller's `ApiKey`, and says whether it has one; also each header that is named as an API key.
    fn pass_own(&self, call: &Call, request: &mut Request) -> bool {
        let (credential, is_verified) = (call.credential().ok(), call.principal().is_some());
        let may_pass = |name: &HeaderName, value: &HeaderValue| {
            let text = String::from_utf8_lossy(value.as_bytes());
            let is_bearer = text
                .get(..7)
                .is_some_and(|word| word.eq_ignore_ascii_case("bearer "));
            let repeats_ours =
                credential.is_some_and(|credential| text.contains(credential.expose()));
            !text.is_empty()
                && !is_bearer
                && name != "cookie"
                && !(is_verified && (name == AUTHORIZATION || repeats_ours))
        };
        for name in self
            .schemes
            .iter()
            .filter(|scheme| scheme.word.is_none())
            .filter_map(Scheme::header)
        {
            if let Some(value) = call
                .headers()
                .get(&name)
                .filter(|value| may_pass(&name, value))
            {
                request.set_own_header(&name, value);
            }
        }
        let Some(Credential::ApiKey(key)) = credential.filter(|_| !is_verified) else {
            return false;
        };
        request.set_own_header(&AUTHORIZATION, &key.to_header_value());
        true
    }

    /// What a caller can do about a credential that is lacking or refused.
    pub(super) fn advice(&self, requirement: &Requirement, call: &Call) -> String {
        let schemes = || {
            requirement
                .choices
                .first()
                .into_iter()
                .flatten()
                .map(|&at| &self.schemes[at])
        };
        let ids = schemes()
            .map(|scheme| scheme.id.as_str())
            .collect::<Vec<_>>()
            .join(" and ");
        let for_operator = match ids.is_empty() {
            true => "the operator to configure a valid credential".into(),
            false => format!("the operator to configure a valid credential for {ids}"),
        };
        let keys: Vec<_> = schemes()
            .filter(|it| it.word.is_none() && it.header().is_some())
            .map(|it| &*it.name)
            .collect();
        match keys[..] {
            _ if !self.passes_own => format!("Ask {for_operator}."),
            // That header has the credential that we verified.
            [] | ["Authorization"] if call.principal().is_some() => format!("Ask {for_operator}."),
            [] | ["Authorization"] => {
                format!(
                    "Sign in, and send your key as Authorization: ApiKey <orgId>:<64 hex>; or ask {for_operator}."
                )
            }
            _ => format!(
                "Sign in, and send your key in the header {}; or ask {for_operator}.",
                keys.join(" and ")
            ),
        }
    }
}

impl Requirement {
    pub(super) fn is_optional(&self) -> bool {
        self.is_optional
    }
}

impl Secret {
    fn of(&self, call: &Call) -> Result<Cow<'_, str>, Error> {
        match self {
            Self::Fixed(text) => Ok(text.into()),
            Self::CallerTemplate(personal) => personal
                .value(call.principal(), Place::Header)
                .map(Cow::Owned),
        }
    }
}
