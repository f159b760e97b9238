//! Rewriting an upstream's `WWW-Authenticate`.

use http::{HeaderValue, Uri};

const PARAMETER: &str = "resource_metadata=";

/// The challenge with `ours` as its `resource_metadata`, and the URL that stood there.
pub(super) fn redirect(challenge: &HeaderValue, ours: &str) -> Option<(HeaderValue, Option<Uri>)> {
    let challenge = challenge.to_str().ok()?;
    let (before, value) =
        challenge.split_at(challenge.to_ascii_lowercase().find(PARAMETER)? + PARAMETER.len());
    let (theirs, after) = match value.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => value.split_at(value.find([',', ' ']).unwrap_or(value.len())),
    };
    Some((
        format!("{before}\"{ours}\"{after}").try_into().ok()?,
        theirs.parse().ok(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_metadata_parameter_changes() {
        for theirs in ["\"http://inner/m\"", "http://inner/m"] {
            let challenge =
                format!("Bearer error=\"x\", Resource_Metadata={theirs}, scope=\"a b\"");
            let (rewritten, named) =
                redirect(&challenge.parse().unwrap(), "https://public/m").unwrap();
            assert_eq!(
                rewritten,
                "Bearer error=\"x\", Resource_Metadata=\"https://public/m\", scope=\"a b\""
            );
            assert_eq!(named.unwrap().path(), "/m");
        }
    }
}
