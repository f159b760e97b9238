//! The position of a value or a key in JSON text.

use std::{borrow::Cow, ops::Range};

use crate::wire::unquote;

/// In a list of tokens, a container's is followed by those of its children.
#[derive(Clone, Copy, Default)]
pub(crate) struct Token {
    start: u32,
    end: u32,
    /// How many tokens it takes, with those of its children.
    size: u32,
    /// How many elements or members it has.
    count: u32,
    /// Its first byte, which tells its type.
    pub(super) opening: u8,
    /// Whether it is a string with an escape.
    pub(crate) is_escaped: bool,
    /// Whether it is a key that a later duplicate overrides.
    pub(crate) is_shadowed: bool,
    /// Whether it is a container whose children were not indexed.
    pub(crate) is_folded: bool,
}

impl Token {
    /// The longest text that a token can point into.
    pub(crate) const MAX_OFFSET: usize = u32::MAX as usize;

    #[inline]
    pub(super) fn scalar(span: Range<usize>, opening: u8, is_escaped: bool) -> Self {
        Self {
            is_escaped,
            ..Self::container(span, opening, 1, 0)
        }
    }

    #[inline]
    pub(super) fn container(span: Range<usize>, opening: u8, size: usize, count: usize) -> Self {
        let [start, end, size, count] =
            [span.start, span.end, size, count].map(|number| number as u32);
        Self {
            start,
            end,
            size,
            count,
            opening,
            ..Self::default()
        }
    }

    pub(super) fn folded(span: Range<usize>, opening: u8) -> Self {
        Self {
            is_folded: true,
            ..Self::container(span, opening, 1, 0)
        }
    }

    #[inline]
    pub(super) fn size(self) -> usize {
        self.size as usize
    }

    #[inline]
    pub(super) fn count(self) -> usize {
        self.count as usize
    }

    #[inline]
    pub(super) fn span(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub(crate) fn json(self, text: &str) -> &str {
        &text[self.span()]
    }

    /// The decoded string, with U+FFFD for a lone surrogate.
    #[inline(always)]
    pub(crate) fn string(self, text: &str) -> Cow<'_, str> {
        if self.is_escaped {
            unescape(self.json(text)).into()
        } else {
            text[self.between_quotes()].into()
        }
    }

    /// The decoded string, if this is one without lone surrogates. Values used for routing must be unambiguous.
    #[inline(always)]
    pub(crate) fn exact_string(self, text: &str) -> Option<Cow<'_, str>> {
        match self.opening {
            b'"' if self.is_escaped => unquote(self.json(text)),
            b'"' => Some(self.string(text)),
            _ => None,
        }
    }

    /// Whether this string equals `other`.
    #[inline(always)]
    pub(crate) fn is(self, text: &str, other: &str) -> bool {
        let written = self.between_quotes();
        if self.is_escaped {
            unescapes_to(self.json(text), other)
        } else {
            written.end.wrapping_sub(written.start) == other.len()
                && text.as_bytes().get(written) == Some(other.as_bytes())
        }
    }

    #[inline]
    fn between_quotes(self) -> Range<usize> {
        self.start as usize + 1..(self.end as usize).wrapping_sub(1)
    }
}

#[cold]
fn unescape(json: &str) -> String {
    sonic_rs::Deserializer::from_str(json)
        .utf8_lossy()
        .deserialize()
        .unwrap_or_default()
}

#[cold]
fn unescapes_to(json: &str, other: &str) -> bool {
    // An escape takes at most six bytes for each decoded byte, so a longer string cannot match.
    json.len() <= 6 * other.len() + 2 && unescape(json) == other
}
