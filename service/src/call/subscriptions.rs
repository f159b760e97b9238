//! `subscriptions/listen`.

use std::{collections::BTreeSet, ops::Bound, sync::Arc};

use mcp_edge_layers::{
    Message,
    envelope::MAX_URI_SIZE,
    wire::{Frame, RawObject, meta, quote, unquote},
};
use serde::{Deserialize, Serialize};

use tokio::sync::{
    Semaphore,
    broadcast::{self, error::RecvError},
};

use crate::call::{Call, Error, Outcome, arguments::read_arguments};

pub(super) const MAX_RESOURCES_PER_STREAM: usize = 1000;
const BACKLOG: usize = 256;

/// Something that a client can listen for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The list of tools changed.
    Tools,
    /// The list of prompts changed.
    Prompts,
    /// The list of resources changed.
    Resources,
    /// The resource with this URI changed.
    Resource(Arc<str>),
}

/// The changes that one stream listens for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Interests {
    /// Changes to the list of tools.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tools_list_changed: bool,
    /// Changes to the list of prompts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prompts_list_changed: bool,
    /// Changes to the list of resources.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resources_list_changed: bool,
    /// Changes to these resources.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub resource_subscriptions: BTreeSet<String>,
}

/// Hands changes to the open `subscriptions/listen` streams. Clones share the streams.
///
/// A [`Server`](crate::Server) has its own, behind [`Live`](crate::Live). This type is for a handler
/// that is written by hand.
#[derive(Clone, Debug)]
pub struct Subscriptions {
    changes: broadcast::Sender<Change>,
    permits: Arc<Semaphore>,
}

impl Subscriptions {
    /// Serves at most `max_streams` streams at once.
    pub fn new(max_streams: usize) -> Self {
        Self {
            changes: broadcast::Sender::new(BACKLOG),
            permits: Arc::new(Semaphore::new(max_streams.min(Semaphore::MAX_PERMITS))),
        }
    }

    /// Tells every stream that listens for `change`. It never waits for a reader.
    ///
    /// An update whose URI is longer than [`MAX_URI_SIZE`], which no client can read, is logged and dropped.
    pub fn publish(&self, change: Change) {
        if let Change::Resource(uri) = &change
            && uri.len() > MAX_URI_SIZE
        {
            return log_dropped_update(uri);
        }
        // An error only means that nobody listens.
        let _ = self.changes.send(change);
    }

    /// Acknowledges `interests` and serves the stream, for as long as the future is polled.
    pub async fn listen(&self, call: &Call, interests: &Interests) -> Result<Outcome, Error> {
        let _permit = self
            .permits
            .try_acquire()
            .map_err(|_| Error::busy("Too many subscription streams are open. Retry later."))?;
        // A stream that wants nothing is not woken for each change.
        let changes = (*interests != Interests::default()).then(|| self.changes.subscribe());
        Self::acknowledge(call, interests).await;
        let Some(mut changes) = changes else {
            return std::future::pending().await;
        };
        loop {
            let due = match changes.recv().await {
                Ok(change) => interests
                    .covers(&change)
                    .then_some(change)
                    .into_iter()
                    .collect(),
                // A lagging reader may have missed any change, so send it all that it subscribed to.
                Err(RecvError::Lagged(_)) => interests.every_change(),
                Err(RecvError::Closed) => return Ok(Self::ending(call.message())),
            };
            for change in due {
                Self::announce(call, &change).await;
            }
        }
    }

    /// Tells the client of a `subscriptions/listen` call which of its interests are served. It must come first.
    pub async fn acknowledge(call: &Call, accepted: &Interests) {
        let accepted = serde_json::to_string(accepted).expect("flags and strings always serialise");
        notify(
            call,
            "notifications/subscriptions/acknowledged",
            RawObject::default().with("notifications", accepted),
        )
        .await;
    }

    /// Tells the client of a `subscriptions/listen` call of a change.
    pub async fn announce(call: &Call, change: &Change) {
        notify(call, change.method(), change.params()).await;
    }

    /// The result that closes the stream of `request` gracefully.
    pub fn ending(request: &Message) -> Outcome {
        Outcome::from_members(
            RawObject::default().with("_meta", subscription_meta(request)),
            request.revision(),
        )
    }
}

async fn notify(call: &Call, method: &str, params: RawObject<'_>) {
    call.notify_json(
        method,
        &params
            .with("_meta", subscription_meta(call.message()))
            .to_json(),
    )
    .await;
}

fn subscription_meta(request: &Message) -> String {
    RawObject::default()
        .with(meta::SUBSCRIPTION_ID, request.id().unwrap_or("null"))
        .to_json()
}

/// Whether `uri` is one of `subscribed`, or a sub-resource of one: an update may name either.
///
/// The time is linear in the size of `subscribed`. A lookup of each parent of `uri` would be quadratic in its length.
pub(super) fn includes(subscribed: &BTreeSet<String>, uri: &str) -> bool {
    let is_separator = |byte: Option<&u8>| matches!(byte, Some(b'/' | b'#' | b'?'));
    // A prefix of `uri` never sorts after it.
    subscribed
        .range::<str, _>((Bound::Unbounded, Bound::Included(uri)))
        .rev()
        .any(|parent| {
            let ends_at_boundary = parent.len() == uri.len()
                || is_separator(parent.as_bytes().last())
                || is_separator(uri.as_bytes().get(parent.len()));
            ends_at_boundary && uri.starts_with(parent)
        })
}

/// Whether `frame` is a resource update whose URI is longer than [`MAX_URI_SIZE`]. If so, logs that it is dropped.
pub(super) fn is_oversized_update(frame: &str) -> bool {
    if frame.len() <= MAX_URI_SIZE || !frame.contains("/updated") {
        return false;
    }
    let Ok(frame) = Frame::read(frame.to_owned()) else {
        return false;
    };
    if frame.method().as_deref() != Some("notifications/resources/updated") {
        return false;
    }
    let uri = frame.get_in("params", "uri").and_then(unquote);
    uri.filter(|uri| uri.len() > MAX_URI_SIZE)
        .inspect(|uri| log_dropped_update(uri))
        .is_some()
}

fn log_dropped_update(uri: &str) {
    tracing::warn!(
        size = uri.len(),
        limit = MAX_URI_SIZE,
        "dropped a resource update whose URI exceeds the size limit"
    );
}

impl Change {
    /// The method of the notification that reports this change.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Tools => "notifications/tools/list_changed",
            Self::Prompts => "notifications/prompts/list_changed",
            Self::Resources => "notifications/resources/list_changed",
            Self::Resource(_) => "notifications/resources/updated",
        }
    }

    /// The parameters of that notification.
    pub fn params(&self) -> RawObject<'static> {
        match self {
            Self::Resource(uri) => RawObject::default().with("uri", quote(uri)),
            _ => RawObject::default(),
        }
    }
}

impl Interests {
    /// What a `subscriptions/listen` call asks for.
    pub fn of(call: &Call) -> Result<Self, Error> {
        let invalid = |reason: &str| {
            Error::invalid_params(format!("Invalid params.notifications: {reason}."))
        };
        let json = call
            .message()
            .param("notifications")
            .filter(|json| json.starts_with('{'));
        let interests: Self = read_arguments(json.ok_or_else(|| invalid("send an object"))?)
            .map_err(|reason| invalid(&reason))?;
        if interests.resource_subscriptions.len() > MAX_RESOURCES_PER_STREAM {
            return Err(invalid(&format!(
                "name at most {MAX_RESOURCES_PER_STREAM} resources"
            )));
        }
        Ok(interests)
    }

    /// The changes to the three lists.
    pub fn every_list() -> Self {
        Self {
            tools_list_changed: true,
            prompts_list_changed: true,
            resources_list_changed: true,
            ..Self::default()
        }
    }

    /// Whether a stream with these interests gets `change`.
    pub fn covers(&self, change: &Change) -> bool {
        match change {
            Change::Tools => self.tools_list_changed,
            Change::Prompts => self.prompts_list_changed,
            Change::Resources => self.resources_list_changed,
            Change::Resource(uri) => includes(&self.resource_subscriptions, uri),
        }
    }

    /// A change for each interest, for a client that may have missed any.
    pub fn every_change(&self) -> Vec<Change> {
        let lists = [Change::Tools, Change::Prompts, Change::Resources]
            .into_iter()
            .filter(|change| self.covers(change));
        lists
            .chain(
                self.resource_subscriptions
                    .iter()
                    .map(|uri| Change::Resource(uri.as_str().into())),
            )
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_a_subscription_and_its_sub_resources() {
        let subscribed = BTreeSet::from(["a:/b", "a:/b-c/d", "a:/e/", "é:"].map(String::from));
        for uri in [
            "a:/b",
            "a:/b/",
            "a:/b/c",
            "a:/b?q",
            "a:/b#f",
            "a:/b-c/d/e",
            "a:/e/f",
            "é:/x",
        ] {
            assert!(includes(&subscribed, uri), "{uri}");
        }
        for uri in [
            "", "a:", "a:/", "a:/bc", "a:/b-c", "a:/e", "a:/f/b", "é:x", "ü:/",
        ] {
            assert!(!includes(&subscribed, uri), "{uri}");
        }
    }

    /// A quadratic search would compare 16 TB.
    #[test]
    fn matches_millions_of_separators() {
        let slashes = "/".repeat(4_000_000);
        let subscribed = BTreeSet::from([format!("a:{slashes}x")]);
        assert!(!includes(&subscribed, &format!("a:{slashes}y")));
        assert!(includes(&subscribed, &format!("a:{slashes}x/y")));
    }
}
