//! Replacing strings inside JSON text, and leaving every other byte as it is.

use mcp_edge_layers::wire::{JsonIndex, Node, quote};

/// The text is not JSON, is nested too deeply, or does not have the expected structure.
#[derive(Debug)]
pub(crate) struct Unreadable;

/// Applies `map` to each string value inside the nodes that `select` returns, which must be in document order.
///
/// `None` if no string has changed.
pub(crate) fn map_strings(
    json: &str,
    select: impl FnOnce(Node<'_>) -> Vec<Node<'_>>,
    mut map: impl FnMut(&str) -> String,
) -> Result<Option<String>, Unreadable> {
    let outline = JsonIndex::of(json).ok_or(Unreadable)?;
    let mut output = String::new();
    let mut offset = 0;
    for node in select(outline.root()) {
        visit_strings(node, &mut |source, text| {
            let mapped = map(text);
            if mapped != text {
                let start = source.as_ptr().addr() - json.as_ptr().addr();
                output.extend([&json[offset..start], &quote(&mapped)]);
                offset = start + source.len();
            }
        });
    }
    Ok((offset > 0).then(|| output + &json[offset..]))
}

/// Calls `visit` with the JSON text and the value of each string in `node` that is not a key.
fn visit_strings(node: Node<'_>, visit: &mut impl FnMut(&str, &str)) {
    if let Some(text) = node.string() {
        visit(node.json(), &text);
    }
    for child in node
        .elements()
        .chain(node.members().map(|(_, value)| value))
    {
        visit_strings(child, visit);
    }
}
