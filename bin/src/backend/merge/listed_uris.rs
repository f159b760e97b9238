//! Which URIs a server lists to a caller, as resources or through templates.

use std::{collections::HashSet, sync::Arc};

use futures_util::future::join;
use mcp_edge_layers::policy::UriTemplates;
use mcp_edge_service::Call;
use tokio::{task::coop::consume_budget, time::timeout};

use super::{
    listing::{List, Listing},
    member::{LIST_TIMEOUT, Member},
};

/// [`UriTemplates::matches_strictly`] or [`UriTemplates::matches_leniently`].
pub(super) type TemplateMatcher = fn(&UriTemplates, &str) -> bool;

impl Member {
    /// The subset of `own_uris` that the server lists, or that fits one of its templates.
    pub(super) async fn find_listed_uris(
        self: &Arc<Self>,
        call: &Call,
        mut own_uris: HashSet<String>,
        matches: TemplateMatcher,
    ) -> HashSet<String> {
        let view = self.view_of(call);
        let get_listing = async |list| {
            let key = (view.clone(), list);
            match timeout(LIST_TIMEOUT, self.list(call, &key)).await {
                Ok(Ok((listing, _))) => listing,
                _ => self.cache.get_entry(&key).listing.unwrap_or_default(),
            }
        };
        let (resources, templates): (Arc<Listing>, _) =
            join(get_listing(List::Resources), get_listing(List::Templates)).await;
        let mut listed: HashSet<_> = resources
            .names
            .iter()
            .filter_map(|(_, own)| own_uris.take(own))
            .collect();
        if templates.names.is_empty() {
            return listed;
        }
        for uri in own_uris {
            // One request can hold a million URIs, and must not block its worker.
            consume_budget().await;
            if matches(templates.get_templates(), &uri) {
                listed.insert(uri);
            }
        }
        listed
    }
}
