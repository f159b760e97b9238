//! One kind of item: found by name, and listed in pages that are serialised once.

use std::{
    borrow::Cow,
    collections::hash_map::Entry,
    sync::{Arc, OnceLock},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use foldhash::HashMap;
use mcp_edge_layers::wire::unquote;
use serde_json::{Value, json};

use crate::call::{
    Call, Error, InvalidDefinition, Outcome,
    state::{Need, States},
};

pub(super) trait Listed {
    fn definition(&self) -> &Value;

    fn need(&self) -> Option<Need>;

    /// Whether only some callers see it.
    fn is_personal(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub(super) struct Listing<T> {
    /// The member of the result that holds the list.
    key: &'static str,
    items: HashMap<String, Arc<T>>,
    personal_items: usize,
    /// By cursor; the first page's is empty.
    pages: OnceLock<HashMap<String, Outcome>>,
}

impl<T: Listed> Listing<T> {
    pub(super) fn new(key: &'static str) -> Self {
        Self {
            key,
            items: HashMap::default(),
            personal_items: 0,
            pages: OnceLock::new(),
        }
    }

    pub(super) fn add(&mut self, name: String, item: T) -> Result<(), InvalidDefinition> {
        match self.items.entry(name) {
            Entry::Occupied(taken) => {
                return Err(InvalidDefinition(format!(
                    "two {} are called {:?}; rename one",
                    self.key,
                    taken.key()
                )));
            }
            Entry::Vacant(free) => {
                self.personal_items += usize::from(free.insert(Arc::new(item)).is_personal())
            }
        }
        self.pages.take();
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) -> bool {
        self.pages.take();
        self.items
            .remove(name)
            .inspect(|item| self.personal_items -= usize::from(item.is_personal()))
            .is_some()
    }

    pub(super) fn check_needs(&self, states: &States) -> Result<(), InvalidDefinition> {
        self.items
            .iter()
            .try_for_each(|(name, item)| states.check(name, item.need()))
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<T>> {
        self.items.get(name).cloned()
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &Arc<T>> {
        self.items.values()
    }

    /// The page at `cursor`, for a list that is the same for all callers.
    pub(super) fn page(&self, cursor: &str, page_size: usize) -> Result<Outcome, Error> {
        let paginate = || {
            let all = self.sorted();
            let page_at = |start| {
                (
                    all.cursor_at(start).unwrap_or_default(),
                    Outcome::of(&all.page_at(start, page_size)).reused(),
                )
            };
            (0..all.items.len().max(1))
                .step_by(page_size)
                .map(page_at)
                .collect()
        };
        self.pages
            .get_or_init(paginate)
            .get(cursor)
            .cloned()
            .ok_or_else(invalid_cursor)
    }

    pub(super) fn has_personal_items(&self) -> bool {
        self.personal_items > 0
    }

    pub(super) fn sorted(&self) -> Sorted<T> {
        let mut items: Vec<_> = self
            .items
            .iter()
            .map(|(name, item)| (name.clone(), Arc::clone(item)))
            .collect();
        items.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        Sorted {
            key: self.key,
            items,
        }
    }
}

/// A copy of a list, sorted by name. A cursor is the name that starts its page, so that all instances agree.
pub(super) struct Sorted<T> {
    key: &'static str,
    items: Vec<(String, Arc<T>)>,
}

impl<T: Listed> Sorted<T> {
    pub(super) fn filter(mut self, keeps: impl Fn(&T) -> bool) -> Self {
        self.items.retain(|(_, item)| keeps(item));
        self
    }

    pub(super) fn page(&self, cursor: &str, page_size: usize) -> Result<Value, Error> {
        let mut starts = (0..self.items.len().max(1)).step_by(page_size);
        let start = starts.find(|&start| self.cursor_at(start).unwrap_or_default() == cursor);
        Ok(self.page_at(start.ok_or_else(invalid_cursor)?, page_size))
    }

    fn cursor_at(&self, start: usize) -> Option<String> {
        self.items
            .get(start)
            .filter(|_| start > 0)
            .map(|(name, _)| BASE64_URL_SAFE_NO_PAD.encode(name))
    }

    fn page_at(&self, start: usize, page_size: usize) -> Value {
        let items = self.items.iter().skip(start).take(page_size);
        let mut page =
            json!({self.key: items.map(|(_, item)| item.definition()).collect::<Vec<_>>()});
        if let Some(next) = self.cursor_at(start.saturating_add(page_size)) {
            page["nextCursor"] = next.into();
        }
        page
    }
}

/// The cursor of a request for a list. That of the first page is empty.
pub(super) fn cursor_of(call: &Call) -> Result<Cow<'_, str>, Error> {
    call.message()
        .param("cursor")
        .filter(|&json| json != "null")
        .map_or(Some("".into()), unquote)
        .ok_or_else(invalid_cursor)
}

fn invalid_cursor() -> Error {
    Error::invalid_params(
        "The cursor is not valid, or the list has changed. List again without a cursor.",
    )
}
