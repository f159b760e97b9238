//! Which server a name belongs to, and which other names it has there.

use std::{borrow::Cow, fmt};

use super::method::Kind;

/// Tells a policy or a rate limit where a name that a client sends leads.
pub trait Locate: fmt::Debug + Send + Sync + 'static {
    /// The server that has this tool, prompt or resource, and the name that rules and quotas know it by.
    fn locate<'a>(&'a self, kind: Kind, name: &'a str) -> Option<(&'a str, Cow<'a, str>)>;

    /// Whether an allow rule's pattern can match a tool or a prompt of this server.
    fn may_match(&self, server: &str, pattern: &str) -> bool;

    /// The other names of a tool or a prompt, such as its server's own. Only restricting patterns match them.
    fn find_aliases(&self, kind: Kind, name: &str) -> Vec<String>;

    /// Whether [`find_aliases`](Self::find_aliases) is complete for `name`. If it is not, layers leave
    /// `DeferredChecks`, which the handler must run once it is.
    fn is_resolved(&self, kind: Kind, name: &str) -> bool;

    /// Whether `pattern` applies to the aliases of `server`: false if it starts with another server's prefix.
    fn is_in_scope(&self, server: &str, pattern: &str) -> bool;
}
