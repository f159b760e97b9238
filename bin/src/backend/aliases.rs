//! What the policy and the rate limit are told of the names that a backend has changed.

use std::{borrow::Cow, fmt, sync::Arc};

use mcp_edge_layers::{Locate, method::Kind};

use super::{Backend, Serving, merge::Merge, openapi::RestApi, plan::Settings, source::Source};

impl Backend {
    /// `None` if clients see each name as its server defines it.
    pub(crate) fn name_resolver(&self) -> Option<Arc<dyn Locate>> {
        if let Serving::Service(_, Some(merge)) = &self.endpoint {
            return Some(Arc::new(MergeResolver(Arc::clone(merge))));
        }
        match &*self.servers.first()?.settings {
            Settings::Api(api) => Some(Arc::new(ApiResolver(Arc::clone(api)))),
            _ => None,
        }
    }

    /// Each `exclude` pattern that matches no tool, with its server's name. Call it after a `tools/list`.
    pub(crate) fn find_unused_excludes(&self) -> Vec<(String, String)> {
        if let Some(merge) = self.merge() {
            return merge.find_unused_excludes();
        }
        let mut unused = Vec::new();
        for server in &self.servers {
            let Some(operations) = server.source.operation_labels() else {
                continue;
            };
            let patterns = operations
                .selection
                .find_unused_excludes(&operations.collect_labels());
            unused.extend(
                patterns
                    .into_iter()
                    .map(|pattern| (server.name.clone(), pattern)),
            );
        }
        unused
    }
}

struct MergeResolver(Arc<Merge>);

/// For a single OpenAPI upstream.
struct ApiResolver(Arc<RestApi>);

impl Locate for MergeResolver {
    fn locate<'a>(&'a self, kind: Kind, name: &'a str) -> Option<(&'a str, Cow<'a, str>)> {
        self.0.namespace().locate(kind, name)
    }

    fn may_match(&self, server: &str, pattern: &str) -> bool {
        self.0.namespace().may_match(server, pattern)
    }

    fn find_aliases(&self, kind: Kind, name: &str) -> Vec<String> {
        self.0.find_aliases(kind, name)
    }

    fn is_resolved(&self, kind: Kind, name: &str) -> bool {
        self.0.is_resolved(kind, name)
    }

    fn is_in_scope(&self, server: &str, pattern: &str) -> bool {
        self.0.namespace().is_in_scope(server, pattern)
    }
}

impl Locate for ApiResolver {
    fn locate<'a>(&'a self, _: Kind, _: &'a str) -> Option<(&'a str, Cow<'a, str>)> {
        None
    }

    fn may_match(&self, _: &str, _: &str) -> bool {
        true
    }

    fn find_aliases(&self, kind: Kind, name: &str) -> Vec<String> {
        match self.0.operation_labels() {
            Some(operations) if kind == Kind::Tool => operations.get_original_names(name).to_vec(),
            _ => Vec::new(),
        }
    }

    fn is_resolved(&self, _: Kind, _: &str) -> bool {
        self.0.is_loaded()
    }

    fn is_in_scope(&self, _: &str, _: &str) -> bool {
        true
    }
}

impl fmt::Debug for MergeResolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MergeResolver").finish_non_exhaustive()
    }
}

impl fmt::Debug for ApiResolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiResolver").finish_non_exhaustive()
    }
}
