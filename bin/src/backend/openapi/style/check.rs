//! Rejecting a value that its style cannot represent, so that the API never reads another value than the caller gave.

use mcp_edge_layers::wire::Node;

use super::{Escape, Kind, Style, delimiter, scalar};

/// Why a value cannot be sent, as the predicate of a sentence about its argument.
type Check = Result<(), &'static str>;

const NULL_ITEM: &str = "has a null item, which its serialization style cannot represent";
const NESTED: &str = "has a nested array or object, which its serialization style cannot represent";
const NESTED_EMPTY: &str =
    "has an empty array or object in it, which its serialization style cannot represent";

/// What leaving a value out of the request would mean.
#[derive(Clone, Copy)]
pub(in crate::backend::openapi) struct Presence {
    pub(in crate::backend::openapi) is_required: bool,
    /// Whether the method is safe. For any other, a dropped filter could widen the change.
    pub(in crate::backend::openapi) is_safe_method: bool,
}

impl Presence {
    /// Whether `value` is sent. RFC 6570 omits null and an empty array or object, unless `style` writes JSON.
    pub(in crate::backend::openapi) fn check(
        self,
        style: Style,
        value: Node<'_>,
    ) -> Result<bool, &'static str> {
        let is_null = value.opening() == b'n';
        if !is_null && (style.kind == Kind::Json || !is_empty_container(value)) {
            Ok(true)
        } else if self.is_required {
            Err(
                "is required, and its serialization style cannot represent null or an empty array or object",
            )
        } else if is_null || self.is_safe_method {
            Ok(false)
        } else {
            Err(
                "is empty, which its serialization style cannot tell from absent; give it an item, or omit it",
            )
        }
    }
}

impl Style {
    /// Checks a value for [`Style::text`].
    pub(in crate::backend::openapi) fn check_text(self, value: Node<'_>, escape: Escape) -> Check {
        let separator = match self.kind {
            Kind::Json => return Ok(()),
            Kind::Matrix => {
                return Self {
                    kind: Kind::Delimited(","),
                    ..self
                }
                .check_pairs(value, escape);
            }
            Kind::Label if self.explodes => ".".into(),
            Kind::Delimited(separator) => delimiter(separator, escape),
            Kind::Label | Kind::DeepObject => ",".into(),
        };
        let check_item = |text: &str| match escape(text).contains(&*separator) {
            true => Err("has an item that contains the delimiter of its serialization style"),
            false => Ok(()),
        };
        let check_scalar = |item| check_not_nested(item).and_then(|()| check_item(&scalar(item)));
        value.elements().try_for_each(check_scalar)?;
        defined_members(value).try_for_each(|(key, member)| {
            if self.explodes {
                check_key(&key, escape)?;
            }
            check_item(&key).and(check_scalar(member))
        })
    }

    /// Checks a value for [`Style::pairs`].
    pub(in crate::backend::openapi) fn check_pairs(self, value: Node<'_>, escape: Escape) -> Check {
        match self.kind {
            Kind::Json => Ok(()),
            Kind::DeepObject => check_deep_object(value),
            _ if self.explodes => {
                value.elements().try_for_each(check_not_nested)?;
                defined_members(value).try_for_each(|(key, member)| {
                    check_key(&key, escape)?;
                    match member.opening() {
                        b'[' if is_empty_container(member) => Err(NESTED_EMPTY),
                        // It repeats its key, as an exploded array does.
                        b'[' => member.elements().try_for_each(check_not_nested),
                        _ => check_not_nested(member),
                    }
                })
            }
            _ => self.check_text(value, escape),
        }
    }
}

/// Checks a form field without a style, each of whose items is written as text or as JSON.
pub(in crate::backend::openapi) fn check_no_null_item(value: Node<'_>) -> Check {
    if value.elements().any(|item| item.opening() == b'n') {
        Err(NULL_ITEM)
    } else {
        Ok(())
    }
}

fn check_deep_object(value: Node<'_>) -> Check {
    check_no_null_item(value)?;
    if defined_members(value).any(|(key, _)| key.is_empty() || key.contains(['[', ']'])) {
        return Err(
            "has a key that is empty or contains a bracket, which the deepObject style cannot represent",
        );
    }
    let mut children = value
        .elements()
        .chain(defined_members(value).map(|(_, member)| member));
    children.try_for_each(|child| {
        if is_empty_container(child) {
            Err(NESTED_EMPTY)
        } else {
            check_deep_object(child)
        }
    })
}

fn check_not_nested(item: Node<'_>) -> Check {
    match item.opening() {
        b'n' => Err(NULL_ITEM),
        b'[' | b'{' => Err(NESTED),
        _ => Ok(()),
    }
}

fn check_key(key: &str, escape: Escape) -> Check {
    match escape(key).contains('=') {
        true => Err("has a key that contains =, which its serialization style cannot represent"),
        false => Ok(()),
    }
}

/// RFC 6570 treats a member whose value is null as absent.
fn defined_members(value: Node<'_>) -> impl Iterator<Item = (std::borrow::Cow<'_, str>, Node<'_>)> {
    value
        .members()
        .filter(|(_, member)| member.opening() != b'n')
}

fn is_empty_container(value: Node<'_>) -> bool {
    match value.opening() {
        b'[' => value.elements().next().is_none(),
        b'{' => defined_members(value).next().is_none(),
        _ => false,
    }
}
