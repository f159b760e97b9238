//! The outer levels of JSON text that passes by in pieces, whatever its size.

/// A longer string is kept as an empty one.
const MAX_STRING_SIZE: usize = 512;
const MAX_SIZE: usize = 4 << 20;

/// Keeps the text with every container past a depth, and every long string, emptied.
pub(crate) struct Skeleton {
    kept: Vec<u8>,
    depth: usize,
    max_depth: usize,
    string: Option<OpenString>,
    is_whole: bool,
}

struct OpenString {
    start: usize,
    size: usize,
    is_escaped: bool,
}

impl Skeleton {
    pub(crate) fn new(max_depth: usize) -> Self {
        Self {
            kept: Vec::new(),
            depth: 0,
            max_depth,
            string: None,
            is_whole: false,
        }
    }

    pub(crate) fn push(&mut self, mut text: &[u8]) {
        while let Some((&byte, rest)) = text.split_first() {
            if let Some(string) = self.string.take() {
                text = self.push_string(string, text);
                continue;
            }
            text = rest;
            if matches!(byte, b'}' | b']') {
                self.depth = self.depth.saturating_sub(1);
                self.is_whole = self.depth == 0;
            }
            if !byte.is_ascii_whitespace() {
                self.keep(&[byte]);
            }
            match byte {
                b'{' | b'[' => self.depth += 1,
                b'"' => {
                    self.string = Some(OpenString {
                        start: self.kept.len(),
                        size: 0,
                        is_escaped: false,
                    })
                }
                _ => {}
            }
        }
    }

    /// Takes what `text` holds of the string, and returns the rest.
    fn push_string<'a>(&mut self, mut string: OpenString, text: &'a [u8]) -> &'a [u8] {
        // A quote ends the string unless an odd number of backslashes stands before it.
        let is_escaped = |at: usize| {
            let backslashes = text[..at]
                .iter()
                .rev()
                .take_while(|&&byte| byte == b'\\')
                .count();
            (backslashes % 2 == 1) != (backslashes == at && string.is_escaped)
        };
        let end = memchr::memchr_iter(b'"', text).find(|&at| !is_escaped(at));
        string.is_escaped = end.is_none() && is_escaped(text.len());
        let (piece, rest) = text.split_at(end.unwrap_or(text.len()));
        string.size += piece.len();
        if string.size <= MAX_STRING_SIZE {
            self.keep(piece);
        } else {
            self.kept.truncate(string.start);
        }
        match end {
            Some(_) => self.keep(b"\""),
            None => self.string = Some(string),
        }
        rest.get(1..).unwrap_or_default()
    }

    fn keep(&mut self, text: &[u8]) {
        if self.depth <= self.max_depth && !self.has_overflowed() {
            self.kept.extend_from_slice(text);
        }
    }

    /// Whether the outermost container has closed.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Whether even the outer levels are too large to keep.
    pub(crate) fn has_overflowed(&self) -> bool {
        self.kept.len() >= MAX_SIZE
    }

    /// Returns what was kept, and starts on the next text.
    pub(crate) fn take(&mut self) -> Vec<u8> {
        std::mem::replace(self, Self::new(self.max_depth)).kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_chunking_gives_the_same_skeleton() {
        let long = r#"\\\"}"#.repeat(200);
        let text =
            format!(r#"{{"a": {{"deep": [{{"b": "]\"\\"}}], "long": "{long}", "c": "\\\" "}}}}"#);
        for size in 1..40 {
            let mut skeleton = Skeleton::new(2);
            text.as_bytes()
                .chunks(size)
                .for_each(|chunk| skeleton.push(chunk));
            assert!(skeleton.is_whole());
            assert_eq!(
                String::from_utf8(skeleton.take()).unwrap(),
                r#"{"a":{"deep":[],"long":"","c":"\\\" "}}"#
            );
        }
    }
}
