//! Paths beneath a router that has stripped a prefix.

use http::request::Parts;

/// Whether the request is for `path`, of which a router may have taken the start, or all.
pub(crate) fn is_at(head: &Parts, path: &str) -> bool {
    let seen = head.uri.path();
    #[cfg(feature = "axum")]
    if seen != path
        && (seen == "/" || path.ends_with(seen))
        && let Some(axum::extract::OriginalUri(original)) = head.extensions.get()
    {
        return original.path().ends_with(path);
    }
    seen == path
}
