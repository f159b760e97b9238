//! The places in a server's results where it gives a URI to read.

use mcp_edge_layers::wire::{RawObject, elements, quote, unquote};
use mcp_edge_service::Outcome;

/// From a result to each URI in it. A step goes into each element of an array.
const IN_RESULTS: [&[&str]; 5] = [
    &["contents", "uri"],
    &["content", "uri"],
    &["content", "resource", "uri"],
    &["messages", "content", "uri"],
    &["messages", "content", "resource", "uri"],
];
/// From a `_meta` to the page of an app: in MCP Apps, in its first draft, and in OpenAI's SDK.
const IN_META: [&[&str]; 3] = [
    &["ui", "resourceUri"],
    &["ui/resourceUri"],
    &["openai/outputTemplate"],
];

/// Whether a client can open `uri` without any MCP server.
pub(super) fn is_web_link(uri: &str) -> bool {
    uri.split_once(':').is_some_and(|(scheme, _)| {
        ["http", "https"]
            .iter()
            .any(|web| scheme.eq_ignore_ascii_case(web))
    })
}

/// Gives each URI of a result the form that `for_client` makes of it.
pub(super) fn rewrite_result(outcome: &mut Outcome, mut for_client: impl FnMut(&str) -> String) {
    outcome.rewrite(|json| {
        memchr::memmem::find(json.as_bytes(), br#""uri""#)?;
        rewritten(json, &IN_RESULTS, &mut for_client)
    });
    outcome.rewrite_meta(|json| rewritten_meta(json, &mut for_client));
}

/// `None` if nothing changes.
pub(super) fn rewritten_meta(
    json: &str,
    for_client: &mut impl FnMut(&str) -> String,
) -> Option<String> {
    json.contains("ui:")
        .then(|| rewritten(json, &IN_META, for_client))?
}

fn rewritten(
    json: &str,
    paths: &[&[&str]],
    for_client: &mut impl FnMut(&str) -> String,
) -> Option<String> {
    paths.iter().fold(None, |changed, path| {
        rewritten_at(changed.as_deref().unwrap_or(json), path, for_client).or(changed)
    })
}

fn rewritten_at(
    json: &str,
    path: &[&str],
    for_client: &mut impl FnMut(&str) -> String,
) -> Option<String> {
    let Some((key, rest)) = path.split_first() else {
        return Some(quote(&for_client(&unquote(json)?)));
    };
    if !json.starts_with('[') {
        let object = RawObject::parse(json)?;
        let member = rewritten_at(object.get(key)?, rest, for_client)?;
        return Some(object.with(key, member).to_json());
    }
    let (mut items, mut has_changed) = (elements(json)?, false);
    for item in items.iter_mut().filter(|item| item.starts_with('{')) {
        if let Some(changed) = rewritten_at(item, path, for_client) {
            (*item, has_changed) = (changed.into(), true);
        }
    }
    has_changed.then(|| format!("[{}]", items.join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_change_and_the_tools_own_data_does_not() {
        let result = |uri: &str| {
            let content = format!(
                r#"[{{"uri":"{uri}"}},{{"resource":{{"uri":"{uri}","n":0.10}}}},{{"text":"a:b"}}]"#
            );
            format!(r#"{{"content":{content},"structuredContent":{{"uri":"a:b"}}}}"#)
        };
        let mut outcome = Outcome::parse(&result("a:b")).unwrap();
        rewrite_result(&mut outcome, |own| format!("s+{own}"));
        assert_eq!(outcome.json(), result("s+a:b"));
    }
}
