//! One list from those of all servers.

use futures_util::future::join_all;
use http::StatusCode;
use mcp_edge_layers::{
    Revision,
    envelope::{Holder, UNCOUNTED_SIZE},
    wire::RawObject,
};
use mcp_edge_service::{CacheHints, Call, Error, Outcome};
use serde_json::json;

use super::{
    Merge,
    cache::Listed,
    fetch::{MAX_TTL, Omissions},
    listing::{List, MAX_SIZE, hints, least},
};
use crate::backend::{failure::build_permanent_error, has_cursor};

/// For what a response has besides its entries.
const FRAME_OVERHEAD: usize = 4096;
/// The `_meta` key that counts the servers whose entries are missing or truncated. It names none, since the policy
/// may hide a server from the caller.
const INCOMPLETE_SERVER_COUNT: &str = "mcp-edge/incompleteServerCount";

impl Merge {
    pub(super) async fn list(&self, call: &Call, list: List) -> Result<Outcome, Error> {
        if has_cursor(call) {
            return Err(Error::invalid_params(
                "This list has one page. Send no cursor.",
            ));
        }
        let mut results = join_all(
            self.members
                .iter()
                .map(|member| member.list_with_timeout(call, list)),
        )
        .await;
        self.enforce_size_limit(call, list, &mut results);
        self.require_response(list, &results)?;

        let size = compute_size(&results);
        let budget = &self.members[0].server.context.budget;
        let _reservation = if size > UNCOUNTED_SIZE {
            Some(
                budget
                    .reserve_reply(Holder::of(call.extensions()), size)
                    .await,
            )
        } else {
            None
        };
        let entries = results
            .iter()
            .flatten()
            .map(|(listing, _)| &listing.entries);
        let mut outcome = Outcome::from_list(list.key(), entries, Revision::LATEST);
        let cache_hints = results
            .iter()
            .map(|result| {
                result
                    .as_ref()
                    .map_or(CacheHints::default(), |(_, hints)| *hints)
            })
            .fold(hints(MAX_TTL, call.principal().is_none()), least);
        let complete_count = results
            .iter()
            .flatten()
            .filter(|(listing, _)| !listing.is_truncated)
            .count();
        if complete_count < results.len() {
            let meta = json!({INCOMPLETE_SERVER_COUNT: results.len() - complete_count}).to_string();
            let result = RawObject::parse(outcome.json())
                .unwrap_or_default()
                .with("_meta", meta);
            outcome = Outcome::from_members(result, Revision::LATEST);
        }
        Ok(outcome.cache(cache_hints))
    }

    /// Replaces the largest lists with errors until the rest fit in [`MAX_SIZE`].
    fn enforce_size_limit(&self, call: &Call, list: List, results: &mut [Result<Listed, Error>]) {
        while compute_size(results) > MAX_SIZE {
            let by_member = results.iter_mut().zip(&self.members);
            let Some((largest, member)) =
                by_member.max_by_key(|(result, _)| get_entries_size(result))
            else {
                break;
            };
            let server = &member.server.name;
            tracing::warn!(
                server,
                method = list.method(),
                "left out of a list that would be too large"
            );
            let error = build_permanent_error("has the largest part of a list that exceeds 16 MiB");
            if let Some(omissions) = call.extensions().get::<Omissions>() {
                omissions.record_failure(server, &error);
            }
            *largest = Err(error);
        }
    }

    /// Fails if no server responded. A server without prompts or resources counts as a response to those lists, so
    /// that one outage does not fail the lists that most servers lack.
    fn require_response(&self, list: List, results: &[Result<Listed, Error>]) -> Result<(), Error> {
        let has_response = results
            .iter()
            .flatten()
            .any(|(listing, _)| list != List::Tools || !listing.pages.is_empty());
        let failures = || {
            self.members
                .iter()
                .zip(results)
                .filter_map(|(member, result)| Some((member, result.as_ref().err()?)))
        };
        let Some((member, error)) = failures().next() else {
            return Ok(());
        };
        if has_response {
            return Ok(());
        }
        // A challenge or a limit is something that the caller can act on.
        if failures().all(|(_, error)| error.get_status().is_some() && !error.is_upstreams()) {
            return Err(member.error_for_client(error.clone()));
        }
        let message = format!(
            "No server behind this endpoint answered {} ({} failed). Retry, and tell the operator if that goes on.",
            list.method(),
            failures().count()
        );
        Err(Error::failure(message).status(StatusCode::BAD_GATEWAY))
    }
}

fn get_entries_size(result: &Result<Listed, Error>) -> usize {
    result
        .as_ref()
        .map_or(0, |(listing, _)| listing.entries.as_str().len() + 1)
}

fn compute_size(results: &[Result<Listed, Error>]) -> usize {
    results.iter().map(get_entries_size).sum::<usize>() + FRAME_OVERHEAD
}
