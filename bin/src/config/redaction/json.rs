//! Redacting JSON text that arrives in chunks, without invalidating it.

use super::{Escaping, MIN_SUBSTRING_LENGTH, REPLACEMENT, Redactor, TextKind, write_redacted};

/// A longer token is searched and written in parts.
const WINDOW_SIZE: usize = 64 << 10;
/// The members whose values a client dispatches on. A short credential such as `text` must not alter them.
const DISCRIMINATORS: [&[u8]; 6] = [
    b"jsonrpc",
    b"level",
    b"method",
    b"mimeType",
    b"resultType",
    b"type",
];

/// Rewrites the strings and numbers of one JSON text, in memory that does not grow with its length.
pub(crate) struct JsonRewriter {
    kind: TextKind,
    /// Whether the text is a JSON-RPC message, whose `id` stays as it is.
    is_message: bool,
    sets_private_cache_scope: bool,
    /// The opening bracket of each open container.
    containers: Vec<u8>,
    object_depth: usize,
    /// The length of `containers` outside the open `data` or `structuredContent`, in which no member is the protocol's.
    data_depth: Option<usize>,
    /// Whether the message has turned out to be a tool's error or a log message.
    pub(super) is_diagnostic_message: bool,
    expects_key: bool,
    /// The key of the current member of the outermost object, and the last key at any depth.
    outer_key: Vec<u8>,
    last_key: Vec<u8>,
    token: Option<Token>,
    /// The part of the current token that has not been written.
    pending: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    String {
        is_after_backslash: bool,
    },
    Number,
    /// The whole input, which is not JSON.
    PlainText,
}

impl JsonRewriter {
    pub(crate) fn new(kind: TextKind) -> Self {
        Self {
            kind,
            is_message: false,
            sets_private_cache_scope: false,
            containers: Vec::new(),
            object_depth: 0,
            data_depth: None,
            is_diagnostic_message: false,
            expects_key: false,
            outer_key: Vec::new(),
            last_key: Vec::new(),
            token: None,
            pending: Vec::new(),
        }
    }

    /// For a JSON-RPC message. Its `error` is a diagnostic, whatever `kind` is.
    pub(crate) fn for_message(kind: TextKind, sets_private_cache_scope: bool) -> Self {
        Self {
            is_message: true,
            sets_private_cache_scope,
            ..Self::new(kind)
        }
    }

    /// For a diagnostic that is JSON, and no JSON-RPC message.
    pub(crate) fn for_error_data() -> Self {
        Self {
            data_depth: Some(0),
            ..Self::new(TextKind::Diagnostic)
        }
    }

    /// For a diagnostic that is not JSON.
    pub(crate) fn for_plain_text() -> Self {
        Self {
            token: Some(Token::PlainText),
            ..Self::new(TextKind::Diagnostic)
        }
    }

    pub(crate) fn rewrite_all(mut self, redactor: &Redactor, json: &[u8]) -> Vec<u8> {
        let mut output = Vec::with_capacity(json.len());
        self.push(redactor, json, &mut output);
        self.finish(redactor, &mut output);
        output
    }

    /// Appends to `output` what can be written once `input` has arrived.
    pub(crate) fn push(&mut self, redactor: &Redactor, mut input: &[u8], output: &mut Vec<u8>) {
        while let Some((&byte, rest)) = input.split_first() {
            let Some(token) = &mut self.token else {
                self.push_structural_byte(byte, output);
                input = rest;
                continue;
            };
            let end = token.find_end(input);
            let (part, rest) = input.split_at(end.unwrap_or(input.len()));
            self.pending.extend_from_slice(part);
            input = rest;
            if end.is_none() {
                self.write_window(redactor, output);
            } else if self.finish(redactor, output) {
                output.push(b'"');
                input = &input[1..];
            }
        }
    }

    fn push_structural_byte(&mut self, byte: u8, output: &mut Vec<u8>) {
        match byte {
            b'-' | b'0'..=b'9' => {
                self.token = Some(Token::Number);
                return self.pending.push(byte);
            }
            b'"' => {
                self.token = Some(Token::String {
                    is_after_backslash: false,
                })
            }
            b'{' | b'[' => {
                if self.containers.last() == Some(&b'{')
                    && matches!(&*self.last_key, b"data" | b"structuredContent")
                {
                    self.data_depth.get_or_insert(self.containers.len());
                }
                self.containers.push(byte);
                self.object_depth += usize::from(byte == b'{');
                self.expects_key = byte == b'{';
            }
            b'}' | b']' => {
                self.object_depth -= usize::from(self.containers.pop() == Some(b'{'));
                self.data_depth = self
                    .data_depth
                    .filter(|&depth| depth < self.containers.len());
            }
            b't' if self.is_result_member(b"isError") => self.is_diagnostic_message = true,
            b',' => self.expects_key = self.containers.last() == Some(&b'{'),
            b':' => self.expects_key = false,
            _ => {}
        }
        output.push(byte);
    }

    /// Writes the rest of the current token, and returns whether it is a string.
    pub(crate) fn finish(&mut self, redactor: &Redactor, output: &mut Vec<u8>) -> bool {
        let is_string = matches!(self.token, Some(Token::String { .. }));
        let ranges = self.find_ranges(redactor);
        if is_string && self.sets_private_cache_scope && self.is_result_member(b"cacheScope") {
            output.extend_from_slice(b"private");
        } else if self.token != Some(Token::Number) {
            write_redacted(&self.pending, &ranges, output);
        } else if ranges
            .iter()
            .any(|range| range.len() >= MIN_SUBSTRING_LENGTH)
        {
            output.extend(format!("\"{REPLACEMENT}\"").bytes());
        } else {
            output.extend_from_slice(&self.pending);
        }
        if is_string && self.expects_key {
            let decoded = Escaping::Json.decode(&self.pending);
            self.last_key.clear();
            self.last_key
                .extend_from_slice(decoded.as_ref().unwrap_or(&self.pending));
            if self.object_depth == 1 {
                self.outer_key.clone_from(&self.last_key);
            }
        }
        self.is_diagnostic_message |=
            self.outer_key == b"method" && self.pending == b"notifications/message";
        self.token = None;
        self.pending.clear();
        is_string
    }

    /// Writes a long token, except for a suffix that could be the start of a credential.
    fn write_window(&mut self, redactor: &Redactor, output: &mut Vec<u8>) {
        let overlap = redactor.get_max_match_length() + r"\uXXXX\uXXXX".len();
        if self.pending.len() < WINDOW_SIZE + 2 * overlap {
            return;
        }
        let mut ranges = if self.token == Some(Token::Number) {
            Vec::new()
        } else {
            self.find_ranges(redactor)
        };
        let boundary = Escaping::Json.find_boundary(&self.pending, self.pending.len() - overlap);
        ranges.retain(|range| range.start < boundary);
        let end = ranges
            .last()
            .map_or(boundary, |range| range.end.max(boundary));
        write_redacted(&self.pending[..end], &ranges, output);
        self.pending.drain(..end);
    }

    fn find_ranges(&self, redactor: &Redactor) -> Vec<std::ops::Range<usize>> {
        let is_in_member = |key: &[u8]| self.is_message && self.outer_key == key;
        if is_in_member(b"id") && !self.expects_key {
            return Vec::new();
        }
        let kind = match self.kind {
            _ if self.data_depth.is_none()
                && (self.expects_key || DISCRIMINATORS.contains(&&*self.last_key)) =>
            {
                TextKind::Result
            }
            _ if is_in_member(b"error") => TextKind::Diagnostic,
            kind => kind,
        };
        let escaping = (self.token != Some(Token::PlainText)).then_some(Escaping::Json);
        redactor.find_ranges(&self.pending, escaping, kind)
    }

    fn is_result_member(&self, key: &[u8]) -> bool {
        !self.expects_key
            && self.object_depth == 2
            && self.outer_key == b"result"
            && self.last_key == key
    }
}

impl Token {
    /// The offset in `input` of the closing quote of a string, or of the first byte after a number.
    fn find_end(&mut self, input: &[u8]) -> Option<usize> {
        match self {
            Self::PlainText => None,
            Self::Number => input
                .iter()
                .position(|byte| !matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E')),
            Self::String { is_after_backslash } => {
                let mut offset = usize::from(*is_after_backslash);
                while let Some(index) = input
                    .get(offset..)
                    .and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
                {
                    if input[offset + index] == b'"' {
                        return Some(offset + index);
                    }
                    offset += index + 2;
                }
                *is_after_backslash = offset > input.len();
                None
            }
        }
    }
}
