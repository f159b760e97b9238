//! Removing our prefix from the arguments that are URIs which we issued for the call's server.

use std::{collections::HashSet, ops::Range, sync::Arc};

use http::HeaderMap;
use mcp_edge_layers::{
    envelope::MAX_URI_SIZE,
    policy::UriTemplates,
    wire::{Node, decode_header_value, encode_header_value, quote},
};
use mcp_edge_service::{Call, Error};
use memchr::memmem;

use super::{Merge, member::Member};

/// A string value in the arguments that has the server's URI prefix.
struct Candidate {
    /// The byte range of its JSON text in the arguments.
    range: Range<usize>,
    own_uri: String,
}

impl Merge {
    /// Returns `call` with each URI that we issued for its server replaced by the server's own, at any depth.
    ///
    /// It must run exactly once for a call, and before any rule that reads arguments.
    pub(in crate::backend) async fn unprefix_arguments(&self, call: Call) -> Result<Call, Error> {
        let server = match (call.method(), call.message().name()) {
            ("tools/call" | "prompts/get", Some(name)) => self.namespace.server_of_name(name),
            _ => None,
        };
        match server.map(|server| &self.members[server]) {
            Some(member) if may_contain_tag(call.arguments(), member.tag()) => {
                Box::pin(member.unprefix_arguments(call)).await
            }
            _ => Ok(call),
        }
    }
}

/// A scan of the JSON text, without parsing. Some serialisers escape the plus sign.
fn may_contain_tag(json: &str, tag: &str) -> bool {
    let json = json.as_bytes();
    memchr::memchr_iter(b'+', json).any(|index| json[..index].ends_with(tag.as_bytes()))
        || memmem::find_iter(json, br"\u00")
            .any(|index| matches!(json.get(index + 4), Some(b'2'..=b'7')))
}

impl Member {
    async fn unprefix_arguments(self: &Arc<Self>, call: Call) -> Result<Call, Error> {
        let mut candidates = Vec::new();
        {
            let outline = call.outline_of_arguments();
            self.collect_candidates(outline.root(), outline.root().json(), &mut candidates);
        }
        let caller = self.returned_uris.identify_caller(&call);
        let (mut issued, unknown): (HashSet<_>, HashSet<_>) = candidates
            .iter()
            .map(|candidate| candidate.own_uri.clone())
            .partition(|own_uri| self.returned_uris.contains(caller, own_uri));
        if !unknown.is_empty() {
            // Clients fill `file:///{path}` with whole paths.
            issued.extend(
                self.find_listed_uris(&call, unknown, UriTemplates::matches_leniently)
                    .await,
            );
        }
        if issued.is_empty() {
            return Ok(call);
        }

        let original = call.arguments();
        let mut arguments = String::with_capacity(original.len());
        let mut offset = 0;
        for candidate in candidates
            .iter()
            .filter(|candidate| issued.contains(&candidate.own_uri))
        {
            arguments.extend([
                &original[offset..candidate.range.start],
                &quote(&candidate.own_uri),
            ]);
            offset = candidate.range.end;
        }
        arguments.push_str(&original[offset..]);
        let mut params = call.message().params_to_object();
        params.remove("arguments");
        call.with_params_and_headers(
            &params.with("arguments", arguments),
            self.unprefix_headers(&call, &issued),
        )
    }

    /// Appends in document order. `arguments` is the JSON text that contains `node`.
    fn collect_candidates(&self, node: Node<'_>, arguments: &str, candidates: &mut Vec<Candidate>) {
        if let Some(own_uri) = node.string().and_then(|text| self.strip_uri_prefix(&text)) {
            let start = node.json().as_ptr().addr() - arguments.as_ptr().addr();
            candidates.push(Candidate {
                range: start..start + node.json().len(),
                own_uri,
            });
        }
        for child in node
            .elements()
            .chain(node.members().map(|(_, value)| value))
        {
            self.collect_candidates(child, arguments, candidates);
        }
    }

    /// The server's own URI, if `text` is exactly the form that clients get for it.
    fn strip_uri_prefix(&self, text: &str) -> Option<String> {
        if text.len() > MAX_URI_SIZE {
            return None;
        }
        let (_, own_uri) = self.namespace.untagged(text)?;
        (self.uri_for(&own_uri) == text).then(|| own_uri.into_owned())
    }

    /// An `Mcp-Param-*` header must equal the argument that it mirrors.
    fn unprefix_headers(&self, call: &Call, issued: &HashSet<String>) -> HeaderMap {
        let mut headers = call.headers().clone();
        for (_, value) in headers
            .iter_mut()
            .filter(|(name, _)| name.as_str().starts_with("mcp-param-"))
        {
            if let Some(own_uri) =
                decode_header_value(value).and_then(|text| self.strip_uri_prefix(&text))
                && issued.contains(&own_uri)
            {
                *value = encode_header_value(&own_uri);
            }
        }
        headers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scans_for_literal_and_escaped_tags() {
        let arguments = [
            r#"{"a":"docs+x:y"}"#,
            r#"{"a":"docs\u002Bx:y"}"#,
            r#"{"a":"1+1 docs caf\u00e9"}"#,
            "{}",
        ];
        assert_eq!(
            arguments.map(|json| may_contain_tag(json, "docs")),
            [true, true, false, false]
        );
    }
}
