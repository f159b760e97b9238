//! Where an API is: the base URL of its operations.

use std::{collections::HashMap, fmt, sync::Arc};

use anyhow::{Context, ensure};
use serde_json::Value;
use url::Url;

use super::{
    ApiSettings,
    document::{Document, items, members, text},
};
use crate::backend::upstream::http::Origin;

const FIX: &str = "give the base URL with --upstream, or as url";

pub(super) struct Base {
    pub(super) url: Url,
    pub(super) origin: Origin,
    /// Whether credentials may go there.
    pub(super) is_trusted: bool,
}

/// Without its query, which may hold a key.
impl fmt::Display for Base {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url[..url::Position::AfterPath])
    }
}

/// The base URLs that are in use. An operation may have its own.
pub(super) struct Bases<'a> {
    document: &'a Document,
    settings: &'a ApiSettings,
    pub(super) common: Arc<Base>,
    others: HashMap<Url, Arc<Base>>,
}

impl<'a> Bases<'a> {
    pub(super) fn new(document: &'a Document, settings: &'a ApiSettings) -> anyhow::Result<Self> {
        let url = settings
            .base
            .clone()
            .map_or_else(|| described(document, &[]), Ok)?;
        // Whoever can change a fetched description must not be able to send our credentials elsewhere.
        let is_trusted = settings.base.is_some()
            || settings.document.scheme() == "file"
            || is_origin_of(&url, &settings.document);
        ensure!(
            is_trusted || settings.credentials.configured_in().is_none(),
            "it puts the API at {}, which is not its own origin; to send credentials there, give that with --upstream, or as url",
            url.origin().ascii_serialization()
        );
        Ok(Self {
            document,
            settings,
            common: new_base(url, is_trusted, settings)?,
            others: HashMap::new(),
        })
    }

    /// `holders` are an operation and its path.
    pub(super) fn of(&mut self, holders: &[&Value]) -> anyhow::Result<Arc<Base>> {
        if self.settings.base.is_some()
            || holders
                .iter()
                .all(|holder| items(&holder["servers"]).is_empty())
        {
            return Ok(Arc::clone(&self.common));
        }
        let url = described(self.document, holders)?;
        if !self.others.contains_key(&url) {
            let is_trusted = self.common.is_trusted && url.origin() == self.common.url.origin();
            self.others.insert(
                url.clone(),
                new_base(url.clone(), is_trusted, self.settings)?,
            );
        }
        Ok(Arc::clone(&self.others[&url]))
    }
}

/// Whether `url` is at the origin of `document`, or at its secure twin.
fn is_origin_of(url: &Url, document: &Url) -> bool {
    let is_upgrade = url.scheme() == "https"
        && url.host() == document.host()
        && url.port().or(document.port()).is_none();
    url.origin() == document.origin() || is_upgrade
}

fn new_base(url: Url, is_trusted: bool, settings: &ApiSettings) -> anyhow::Result<Arc<Base>> {
    let origin = Origin::new(
        &url.as_str()
            .parse()
            .context("its server's URL is malformed")?,
        &settings.authorities,
    )?;
    Ok(Base {
        url,
        origin,
        is_trusted,
    }
    .into())
}

/// The URL in the nearest `servers` of `holders`, or Swagger's `host`, relative to where the description came from.
fn described(document: &Document, holders: &[&Value]) -> anyhow::Result<Url> {
    let (root, location) = (document.root(), &document.location);
    let mut lists = holders
        .iter()
        .chain([&root])
        .map(|holder| items(&holder["servers"]));
    let candidates = match lists.find(|servers| !servers.is_empty()) {
        Some(servers) => servers.iter().map(with_variables).collect(),
        None => vec![swagger_url(root, location)],
    };
    let mut urls = candidates.into_iter().map(|text| {
        let text = text?;
        let url = location
            .join(&text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.with_context(|| format!("it names no http or https server; {FIX}"))?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "its server's URL has a user; {FIX}"
        );
        // A path alone must not take the description's own query.
        Ok(if text.is_empty() { url.join("/")? } else { url })
    });
    let first = urls.next().expect("there is one at least");
    // A description that lists production first and is served by staging means staging.
    let is_here = |url: &anyhow::Result<Url>| {
        url.as_ref()
            .is_ok_and(|url| url.origin() == location.origin())
    };
    if is_here(&first) {
        first
    } else {
        urls.find(is_here).unwrap_or(first)
    }
}

fn with_variables(server: &Value) -> anyhow::Result<String> {
    let url = members(&server["variables"]).fold(
        text(&server["url"]).unwrap_or_default(),
        |url, (name, variable)| {
            let value =
                text(&variable["default"]).or(variable["default"].as_str().map(String::from));
            value
                .or_else(|| text(&variable["enum"][0]))
                .map_or(url.clone(), |it| url.replace(&format!("{{{name}}}"), &it))
        },
    );
    ensure!(
        !url.contains('{'),
        "its server {url:?} has a variable with no default; {FIX}"
    );
    Ok(url)
}

fn swagger_url(root: &Value, location: &Url) -> anyhow::Result<String> {
    let path = format!(
        "/{}",
        text(&root["basePath"])
            .unwrap_or_default()
            .trim_start_matches('/')
    );
    let Some(host) = text(&root["host"]) else {
        return Ok(path);
    };
    let schemes = items(&root["schemes"]);
    let is_own_host =
        location[url::Position::BeforeHost..url::Position::AfterPort].eq_ignore_ascii_case(&host);
    let scheme = match location.scheme() {
        // A server behind a proxy often has its own scheme wrong.
        own if is_own_host => own,
        _ if schemes.contains(&"https".into()) => "https",
        "http" => "http",
        _ if schemes.contains(&"http".into()) => "http",
        _ => "https",
    };
    Ok(if host.contains("://") {
        format!("{}{path}", host.trim_end_matches('/'))
    } else {
        format!("{scheme}://{host}{path}")
    })
}
