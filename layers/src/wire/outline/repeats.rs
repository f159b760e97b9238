//! Finding duplicate keys in an object.

use std::iter;

use super::Token;

const GOLDEN_RATIO: u32 = 0x9e37_79b9;

/// A one-word Bloom filter, so that most objects' keys need not be sorted.
#[derive(Default)]
pub(super) struct Repeats {
    seen: u64,
    are_possible: bool,
}

impl Repeats {
    #[inline]
    pub(super) fn note(&mut self, text: &str, key: Token) {
        let (bytes, span) = (text.as_bytes(), key.span());
        let fingerprint = u32::from_le_bytes([
            span.len() as u8,
            bytes[span.start + 1],
            bytes[span.end - 2],
            0,
        ]);
        let hash = fingerprint.wrapping_mul(GOLDEN_RATIO);
        let bits = 1 << (hash >> 26) | 1 << ((hash >> 20) % 64);
        self.are_possible |= self.seen & bits == bits || key.is_escaped;
        self.seen |= bits;
    }

    /// Marks each key in `children` that a later duplicate overrides, and returns their number.
    #[inline]
    pub(super) fn mark(self, text: &str, children: &mut [Token]) -> usize {
        if self.are_possible {
            mark_shadowed(text, children)
        } else {
            0
        }
    }
}

fn mark_shadowed(text: &str, children: &mut [Token]) -> usize {
    let next_key = |&key: &usize| {
        Some(key + 1 + children[key + 1].size()).filter(|&next| next < children.len())
    };
    let mut keys: Vec<_> = iter::successors(Some(0), next_key)
        .map(|at| (children[at].string(text), at))
        .collect();
    // By length first, which tells most keys apart.
    keys.sort_by(|(left, _), (right, _)| (left.len(), left).cmp(&(right.len(), right)));
    let mut count = 0;
    for [(key, at), (next, _)] in keys.array_windows() {
        if key == next {
            children[*at].is_shadowed = true;
            count += 1;
        }
    }
    count
}
