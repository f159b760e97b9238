//! Walking an outline.

use std::{borrow::Cow, fmt};

use super::Token;

/// One value in an [`JsonIndex`](super::JsonIndex).
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) text: &'a str,
    /// The node's own token, followed by those of its descendants.
    pub(super) tokens: &'a [Token],
}

/// The iterator of [`Node::elements`].
#[derive(Clone)]
pub struct Elements<'a> {
    text: &'a str,
    tokens: &'a [Token],
}

/// The iterator of [`Node::members`].
#[derive(Clone, Debug)]
pub struct Members<'a>(Entries<'a>);

/// The iterator of [`Node::entries`].
#[derive(Clone, Debug)]
pub(crate) struct Entries<'a>(Elements<'a>);

impl<'a> Node<'a> {
    #[inline]
    pub(crate) fn at(text: &'a str, tokens: &'a [Token], index: usize) -> Self {
        Self {
            text,
            tokens: &tokens[index..][..tokens[index].size()],
        }
    }

    /// This node's index in `tokens`, if it belongs to them.
    pub(crate) fn index_in(self, tokens: &[Token]) -> Option<usize> {
        tokens.element_offset(&self.tokens[0])
    }

    #[inline]
    pub(crate) fn token(self) -> Token {
        self.tokens[0]
    }

    /// The value's JSON text.
    #[inline]
    pub fn json(self) -> &'a str {
        self.token().json(self.text)
    }

    /// The first byte of the JSON text, which tells the value's type.
    #[inline]
    pub fn opening(self) -> u8 {
        self.token().opening
    }

    /// The decoded value, if it is a string. A lone surrogate becomes U+FFFD.
    #[inline(always)]
    pub fn string(self) -> Option<Cow<'a, str>> {
        if self.opening() == b'"' {
            Some(self.token().string(self.text))
        } else {
            None
        }
    }

    #[inline(always)]
    pub(crate) fn exact_string(self) -> Option<Cow<'a, str>> {
        self.token().exact_string(self.text)
    }

    #[inline]
    pub(crate) fn is_exact_string(self) -> bool {
        self.opening() == b'"' && (!self.token().is_escaped || self.exact_string().is_some())
    }

    /// How many elements or members the value has.
    #[inline]
    pub fn count(self) -> usize {
        self.token().count()
    }

    /// The elements of an array. Any other value has none.
    #[inline]
    pub fn elements(self) -> Elements<'a> {
        self.children_of(b'[')
    }

    /// The members of an object. If a key is repeated the last wins, as in most parsers.
    #[inline]
    pub fn members(self) -> Members<'a> {
        Members(self.entries())
    }

    /// The value of a member of an object.
    // Inlined, so that a constant key is compared without a call.
    #[inline(always)]
    pub fn get(self, key: &str) -> Option<Self> {
        for (name, value) in self.entries() {
            if name.token().is(self.text, key) && !name.token().is_shadowed {
                return Some(value);
            }
        }
        None
    }

    /// Whether the value is the string `other`.
    #[inline(always)]
    pub fn is(self, other: &str) -> bool {
        self.opening() == b'"' && self.token().is(self.text, other)
    }

    /// The value as a tree, for reading only: a lone surrogate becomes U+FFFD, and a number that no
    /// `f64` holds becomes null.
    pub fn to_value(self) -> serde_json::Value {
        match self.opening() {
            b'{' => self
                .members()
                .map(|(key, value)| (key, value.to_value()))
                .collect(),
            b'[' => self.elements().map(Self::to_value).collect(),
            b'"' => self.string().into(),
            _ => self.json().parse().unwrap_or_default(),
        }
    }

    /// Whether JSON parsers agree on its keys and numbers: no key has a lone surrogate or is one that
    /// serde_json reserves, and every number fits an `f64`.
    pub fn is_portable(self) -> bool {
        match self.opening() {
            b'{' => self.entries().all(|(key, value)| {
                // serde_json reads an object with such a key as the JSON text in its value, which no schema has checked.
                key.exact_string()
                    .is_some_and(|key| !key.starts_with("$serde_json::private::"))
                    && value.is_portable()
            }),
            b'[' => self.elements().all(Self::is_portable),
            b'"' | b't' | b'f' | b'n' => true,
            _ => {
                let may_be_huge = self.json().len() > f64::MAX_10_EXP as usize
                    || self.json().contains(['e', 'E']);
                !may_be_huge || self.json().parse().is_ok_and(f64::is_finite)
            }
        }
    }

    /// Every key of an object with its value, repeated keys included.
    #[inline]
    pub(crate) fn entries(self) -> Entries<'a> {
        Entries(self.children_of(b'{'))
    }

    #[inline]
    fn children_of(self, opening: u8) -> Elements<'a> {
        Elements {
            text: self.text,
            tokens: if self.opening() == opening {
                &self.tokens[1..]
            } else {
                &[]
            },
        }
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let tokens;
        (tokens, self.tokens) = self.tokens.split_at_checked(self.tokens.first()?.size())?;
        Some(Node {
            text: self.text,
            tokens,
        })
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (Node<'a>, Node<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let key;
        (key, self.0.tokens) = self.0.tokens.split_at_checked(1)?;
        Some((
            Node {
                text: self.0.text,
                tokens: key,
            },
            self.0.next()?,
        ))
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Node<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (key, value) = self.0.find(|(key, _)| !key.token().is_shadowed)?;
        Some((key.token().string(key.text), value))
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.token().span()).finish()
    }
}

impl fmt::Debug for Elements<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
