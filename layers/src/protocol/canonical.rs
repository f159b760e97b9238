//! Normalises a URI, so that all the forms an upstream might treat as equal compare equal.

use percent_encoding::percent_decode_str;

/// The URI as a WHATWG parser writes it, which the official SDKs route on, if that differs.
#[cfg(feature = "url")]
pub(crate) fn respelled(uri: &str) -> Option<String> {
    url::Url::parse(uri)
        .ok()
        .map(String::from)
        .filter(|parsed| parsed != uri)
}

#[cfg(not(feature = "url"))]
pub(crate) fn respelled(_: &str) -> Option<String> {
    None
}

/// The URI as a lenient server would resolve it: without case, percent-encoding, a default port, dot
/// segments, doubled or trailing slashes, or a fragment, and with its query parameters in order.
///
/// Some servers distinguish URIs that this merges. That errs on the side of limiting and denying.
pub(crate) fn fold_uri(uri: &str) -> String {
    let parsed = respelled(uri);
    let uri = parsed.as_deref().unwrap_or(uri.trim());
    let uri = uri.split('#').next().unwrap_or_default();
    let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().to_lowercase();

    let path = decode(path);
    let (scheme, path) = path.split_once(':').unwrap_or(("", &path));
    let mut segments = Vec::new();
    for segment in path.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    let mark = if query.is_empty() { "" } else { "?" };
    let query = decode(query);
    let mut parameters: Vec<_> = query.split('&').collect();
    parameters.sort_unstable();
    format!(
        "{scheme}:{}{mark}{}",
        segments.join("/"),
        parameters.join("&")
    )
}

#[cfg(all(test, feature = "url"))]
mod tests {
    use super::*;

    #[test]
    fn equivalent_uris_fold_to_the_same_text() {
        let spellings = [
            "FILE:///Etc/Key",
            "file://localhost/etc/key#x",
            "file:/etc//%6bey/",
            "file:///tmp/..%2fetc/./key",
            " file:///etc\\ke\ty",
        ];
        for uri in spellings {
            assert_eq!(fold_uri(uri), fold_uri("file:///etc/key"), "{uri}");
        }
        assert_eq!(
            fold_uri("https://a.example:443/x"),
            fold_uri("https://a.example/x")
        );
        assert_ne!(fold_uri("db://a?row=1"), fold_uri("db://a?row=2"));
    }
}
