//! The names besides the merged one that `deny`, `require`, quotas and `exclude` match.

use mcp_edge_layers::method::Kind;

use super::{Merge, listing::List, member::Member};

impl Merge {
    /// The aliases of the merged `name`. Until its server has listed it, only its unprefixed form is known.
    pub(in crate::backend) fn find_aliases(&self, kind: Kind, name: &str) -> Vec<String> {
        let Some((member, list)) = self.find_member(kind, name) else {
            return Vec::new();
        };
        let own_name = member.own_name(list, name);
        member.build_aliases(list, name, own_name.as_deref())
    }

    /// Whether the server's own name for `name` is known. A name that leads to no server has none.
    pub(in crate::backend) fn is_resolved(&self, kind: Kind, name: &str) -> bool {
        self.find_member(kind, name)
            .is_none_or(|(member, list)| member.own_name(list, name).is_some())
    }

    /// Each `exclude` pattern that matches nothing in its server's latest tool list, with the server's name.
    pub(in crate::backend) fn find_unused_excludes(&self) -> Vec<(String, String)> {
        let mut unused = Vec::new();
        for member in &self.members {
            let Some(listing) = member.get_latest_listing(List::Tools) else {
                continue;
            };
            if !listing.is_truncated {
                let patterns = member
                    .selection()
                    .find_unused_excludes(&member.collect_labels(&listing));
                unused.extend(
                    patterns
                        .into_iter()
                        .map(|pattern| (member.server.name.clone(), pattern)),
                );
            }
        }
        unused
    }

    fn find_member(&self, kind: Kind, name: &str) -> Option<(&Member, List)> {
        let list = match kind {
            Kind::Tool => List::Tools,
            Kind::Prompt => List::Prompts,
            Kind::Resource | Kind::Method => return None,
        };
        Some((&self.members[self.namespace.server_of_name(name)?], list))
    }
}
