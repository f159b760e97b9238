//! One server's whole list, in the form that clients get.

use std::{collections::HashSet, sync::OnceLock, time::Duration};

use mcp_edge_layers::{
    code,
    method::{Kind, LISTS, ListShape},
    policy::UriTemplates,
    wire::{RawElements, RawObject, elements, quote},
};
use mcp_edge_service::{CacheHints, Call, Change, Error, Route};

use tokio::time::{Instant, timeout_at};

use super::{links::rewritten_meta, namespace::Namespace, repair::repair};
use crate::backend::failure::{build_bad_gateway_error, build_permanent_error};

/// Past any of these, the rest of a list is left out.
const PAGINATION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 1000;
pub(super) const MAX_SIZE: usize = 16 << 20;
/// A longer template is not compiled, and matches no URI.
const MAX_TEMPLATE_SIZE: usize = 2048;

/// What each server is asked for, and the answers are merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
    Discovery,
}

/// The pages of a list, as the server wrote them.
#[derive(Default)]
pub(super) struct Pages {
    pub(super) texts: Vec<String>,
    pub(super) hints: CacheHints,
    /// Whether a limit was reached before the last page.
    pub(super) is_truncated: bool,
}

#[derive(Default)]
pub(super) struct Listing {
    /// What it was made of.
    pub(super) pages: Vec<String>,
    pub(super) entries: RawElements,
    /// Each entry's name or URI for clients, and the server's own.
    pub(super) names: Vec<(String, String)>,
    /// What the tools that are left out would be called, and their own names.
    pub(super) excluded: Vec<(String, String)>,
    pub(super) is_truncated: bool,
    templates: OnceLock<UriTemplates>,
}

impl List {
    pub(super) const WITH_ENTRIES: [Self; 4] =
        [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    /// A discovery has no entries, and counts as being about tools.
    fn shape(self) -> ListShape {
        let discovery = ListShape {
            method: "server/discover",
            key: "",
            ..LISTS[0]
        };
        LISTS.get(self as usize).copied().unwrap_or(discovery)
    }

    pub(super) fn method(self) -> &'static str {
        self.shape().method
    }

    pub(super) fn key(self) -> &'static str {
        self.shape().key
    }

    pub(super) fn kind(self) -> Kind {
        self.shape().kind
    }

    /// What a client is told when it changes.
    pub(super) fn change(self) -> Option<Change> {
        match self {
            Self::Tools => Some(Change::Tools),
            Self::Prompts => Some(Change::Prompts),
            Self::Resources | Self::Templates => Some(Change::Resources),
            Self::Discovery => None,
        }
    }

    /// Whether the entries of `page` have the wrong type. Go writes an empty list as null, or omits it.
    fn has_malformed_entries(self, page: &str) -> bool {
        // The usual layout needs no parsing.
        if self == Self::Discovery || page.starts_with(&format!("{{\"{}\":[", self.key())) {
            return false;
        }
        RawObject::parse(page).is_some_and(|page| {
            page.get(self.key())
                .is_some_and(|json| !json.starts_with(['[', 'n']))
        })
    }

    /// Asks `server` for every page, on behalf of the client of `call`.
    pub(super) async fn fetch(self, server: &Route, call: &Call) -> Result<Pages, Error> {
        let (mut pages, mut params, mut cursors, mut size) =
            (Pages::default(), RawObject::default(), HashSet::new(), 0);
        let deadline = Instant::now() + PAGINATION_TIMEOUT;
        loop {
            let request = call.side_call(self.method(), params)?;
            let page = match timeout_at(deadline, server.run(request.call())).await {
                Ok(Err(error))
                    if error.code() == code::METHOD_NOT_FOUND && pages.texts.is_empty() =>
                {
                    return Ok(Pages::absent());
                }
                Ok(page) => page?,
                Err(_) if pages.texts.is_empty() => {
                    return Err(build_bad_gateway_error("does not answer"));
                }
                Err(_) => break,
            };
            if self.has_malformed_entries(page.json()) {
                return Err(build_permanent_error(format_args!(
                    "sent a list whose `{}` is not an array",
                    self.key()
                )));
            }
            pages.hints = if pages.texts.is_empty() {
                page.cache_hints()
            } else {
                least(pages.hints, page.cache_hints())
            };
            pages.texts.push(page.json().into());
            size += page.json().len();
            let has_cursor = memchr::memmem::find(page.json().as_bytes(), b"nextCursor").is_some();
            let cursor = has_cursor
                .then(|| RawObject::parse(page.json())?.remove("nextCursor"))
                .flatten();
            // Some servers end a list with an empty cursor.
            let Some(cursor) = cursor.filter(|json| json.starts_with('"') && json != r#""""#)
            else {
                return Ok(pages);
            };
            if !cursors.insert(cursor.to_string())
                || pages.texts.len() == MAX_PAGES
                || size > MAX_SIZE
            {
                break;
            }
            params = RawObject::default().with("cursor", cursor.into_owned());
        }
        tracing::warn!(
            method = self.method(),
            "a list's cursors repeat or do not end; serving the pages so far"
        );
        Ok(Pages {
            hints: CacheHints::default(),
            is_truncated: true,
            ..pages
        })
    }
}

impl Pages {
    /// Those of a server that has no such list, which does not shorten the life of the merged one.
    fn absent() -> Self {
        Self {
            texts: Vec::new(),
            hints: CacheHints::public(Duration::MAX),
            is_truncated: false,
        }
    }
}

/// The hints that hold for both of two results.
pub(super) fn least(a: CacheHints, b: CacheHints) -> CacheHints {
    hints(a.ttl().min(b.ttl()), a.is_public() && b.is_public())
}

pub(super) fn hints(ttl: Duration, is_public: bool) -> CacheHints {
    if is_public {
        CacheHints::public(ttl)
    } else {
        CacheHints::private(ttl)
    }
}

impl Listing {
    /// `is_served` gets a tool's merged name and its own.
    pub(super) fn new(
        list: List,
        pages: Pages,
        namespace: &Namespace,
        server: usize,
        is_served: impl Fn(&str, &str) -> bool,
    ) -> Self {
        let Pages {
            texts: pages,
            is_truncated,
            ..
        } = pages;
        let (mut entries, mut names, mut excluded, mut seen) =
            (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
        let mut uri_for = |own: &str| namespace.uri_for(server, own);
        let key = list.shape().name_key;
        for json in items(list, &pages) {
            let Some(mut entry) = RawObject::parse(&json) else {
                continue;
            };
            let Some(own) = entry.string(key).map(String::from) else {
                continue;
            };
            let name = if key == "name" {
                namespace.name_for(server, &own)
            } else {
                uri_for(&own)
            };
            if list == List::Tools && !is_served(&name, &own) {
                excluded.push((name, own));
                continue;
            }
            if !seen.insert(name.clone()) {
                continue;
            }
            entry.remove(key);
            if let Some(meta) = entry
                .get("_meta")
                .and_then(|json| rewritten_meta(json, &mut uri_for))
            {
                entry.set("_meta", meta);
            }
            repair(list.kind(), &mut entry, &own);
            let rest = entry.to_json();
            let comma = if entry.is_empty() { "" } else { "," };
            entries.push(format!(
                r#"{{"{key}":{}{comma}{}"#,
                quote(&name),
                &rest[1..]
            ));
            names.push((name, own));
        }
        Self {
            entries: entries.into_iter().collect(),
            names,
            excluded,
            pages,
            is_truncated,
            templates: OnceLock::new(),
        }
    }

    /// The server's own templates. One without a literal scheme, such as `{+uri}`, fits any text and is ignored.
    pub(super) fn get_templates(&self) -> &UriTemplates {
        self.templates.get_or_init(|| {
            let has_scheme = |template: &str| {
                template
                    .split_once(':')
                    .is_some_and(|(scheme, _)| !scheme.contains(['{', '*']))
            };
            let templates = self.names.iter().map(|(_, own)| own);
            UriTemplates::new(
                templates
                    .filter(|template| template.len() <= MAX_TEMPLATE_SIZE && has_scheme(template)),
            )
        })
    }

    pub(super) fn size(&self) -> usize {
        self.pages.iter().map(String::len).sum::<usize>() + self.entries.as_str().len()
    }
}

/// The JSON text of each entry of these pages.
fn items(list: List, pages: &[String]) -> impl Iterator<Item = String> {
    pages.iter().flat_map(move |page| {
        let items = RawObject::parse(page)
            .and_then(|mut page| page.remove(list.key()))
            .unwrap_or_default();
        elements(&items)
            .unwrap_or_default()
            .into_iter()
            .map(String::from)
            .collect::<Vec<_>>()
    })
}
