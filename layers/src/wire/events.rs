//! Server-sent events.

use std::{fmt, mem};

use super::valid::coerce_to_json;

/// Splits the bytes of an event stream into events, within a size limit.
#[derive(Debug)]
pub struct EventDecoder {
    limit: usize,
    line: Vec<u8>,
    event: Event,
    /// A line feed that comes next belongs to the line that a carriage return ended.
    after_carriage_return: bool,
    at_start: bool,
}

/// One event, or one block of comments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The `data` lines, each followed by a line feed.
    pub data: Vec<u8>,
    /// The other lines (`id`, `event`, `retry` and comments), each followed by a line feed.
    pub other_lines: Vec<u8>,
}

impl Event {
    /// The value of the last field with this name, other than `data`.
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        self.other_lines
            .rsplit(|&byte| byte == b'\n')
            .find_map(|line| match line.strip_prefix(name.as_bytes())? {
                [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(value),
                _ => None,
            })
    }

    /// Whether it is of the type that carries JSON-RPC. Clients ignore any other.
    pub fn is_message(&self) -> bool {
        matches!(self.field("event"), None | Some(b"" | b"message"))
    }
}

/// An event is larger than the decoder's limit.
#[derive(Debug)]
#[non_exhaustive]
pub struct EventTooLarge;

impl EventDecoder {
    /// A decoder for events of at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            line: Vec::new(),
            event: Event::default(),
            after_carriage_return: false,
            at_start: true,
        }
    }

    /// Consumes `input` up to the end of the next event, or all of it if it completes none.
    pub fn decode(&mut self, input: &mut &[u8]) -> Result<Option<Event>, EventTooLarge> {
        while let Some(&first) = input.first() {
            if mem::take(&mut self.after_carriage_return) && first == b'\n' {
                *input = &input[1..];
                continue;
            }
            let (text, rest) =
                input.split_at(memchr::memchr2(b'\n', b'\r', input).unwrap_or(input.len()));
            if self.event.data.len() + self.event.other_lines.len() + self.line.len() + text.len()
                > self.limit
            {
                return Err(EventTooLarge);
            }
            self.line.extend_from_slice(text);
            *input = rest.get(1..).unwrap_or_default();
            let Some(&line_end) = rest.first() else { break };
            self.after_carriage_return = line_end == b'\r';
            if let Some(event) = self.end_line() {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// Takes the data that has come of an unfinished event, for a reader that does not need it whole.
    pub fn drain_data(&mut self) -> Vec<u8> {
        let mut data = mem::take(&mut self.event.data);
        if let Some(value @ [_, ..]) = self.line.strip_prefix(b"data:") {
            data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
            self.line = b"data: ".into();
        }
        data
    }

    fn end_line(&mut self) -> Option<Event> {
        let whole = mem::take(&mut self.line);
        let is_first = mem::take(&mut self.at_start);
        let line = whole
            .strip_prefix("\u{feff}".as_bytes())
            .filter(|_| is_first)
            .unwrap_or(&whole);
        let (lines, text) = match line.strip_prefix(b"data") {
            _ if line.is_empty() => return Some(mem::take(&mut self.event)),
            Some([b':', b' ', value @ ..] | [b':', value @ ..] | value @ []) => {
                (&mut self.event.data, value)
            }
            _ => (&mut self.event.other_lines, line),
        };
        lines.reserve(text.len() + 1);
        lines.extend_from_slice(text);
        lines.push(b'\n');
        None
    }
}

/// Appends an event whose data is the JSON text `json`, or is empty. Any other text is written as a JSON string.
pub fn write_event(stream: &mut Vec<u8>, json: &[u8]) {
    let text = String::from_utf8_lossy(json);
    let data = if text.is_empty() {
        text
    } else {
        coerce_to_json(text)
    };
    write_event_unchecked(stream, data.as_bytes());
}

/// [`write_event`] for `json` that is known to be valid.
pub(crate) fn write_event_unchecked(stream: &mut Vec<u8>, json: &[u8]) {
    stream.reserve(json.len() + 8);
    stream.extend_from_slice(b"data: ");
    let start = stream.len();
    stream.extend_from_slice(json);
    // JSON holds a line break only as white space, and here it would end the event.
    for at in memchr::memchr2_iter(b'\n', b'\r', json) {
        stream[start + at] = b' ';
    }
    stream.extend_from_slice(b"\n\n");
}

/// Appends a whole event of the type `message`, which some clients need spelled out.
pub fn write_message(stream: &mut Vec<u8>, json: &[u8]) {
    stream.extend_from_slice(b"event: message\n");
    write_event_unchecked(stream, json);
}

/// The event with which we end another's stream. It first closes any event that was cut short.
pub fn last_event(json: &[u8]) -> bytes::Bytes {
    let mut event = b"\n\n".to_vec();
    write_message(&mut event, json);
    event.into()
}

impl fmt::Display for EventTooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event is larger than the size limit")
    }
}

impl std::error::Error for EventTooLarge {}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(stream: &[u8], chunk_size: usize) -> Vec<Event> {
        let mut decoder = EventDecoder::new(100);
        let mut events = Vec::new();
        for mut chunk in stream.chunks(chunk_size) {
            while let Some(event) = decoder.decode(&mut chunk).unwrap() {
                events.push(event);
            }
        }
        events
    }

    #[test]
    fn any_line_ending_and_any_chunking_give_the_same_events() {
        let expected = [
            Event {
                data: b"a\nb\n".into(),
                other_lines: b"id: 1\n".into(),
            },
            Event {
                data: Vec::new(),
                other_lines: b": alive\n".into(),
            },
        ];
        for ending in ["\n", "\r\n", "\r"] {
            let stream =
                "\u{feff}data: a\nid: 1\ndata:b\n\n: alive\n\ndata: cut off".replace('\n', ending);
            for size in 1..stream.len() {
                assert_eq!(
                    decode(stream.as_bytes(), size),
                    expected,
                    "{ending:?} {size}"
                );
            }
        }
    }

    #[test]
    fn an_event_past_the_limit_is_an_error() {
        assert!(
            EventDecoder::new(8)
                .decode(&mut b"data: abc".as_slice())
                .is_err()
        );
    }

    #[test]
    fn writes_data_that_is_not_json_as_a_string() {
        let mut stream = Vec::new();
        write_event(&mut stream, b"not quoted");
        write_event(&mut stream, b"");
        assert_eq!(stream, b"data: \"not quoted\"\n\ndata: \n\n");
    }

    #[test]
    fn line_breaks_in_json_do_not_end_the_event() {
        let mut stream = Vec::new();
        write_event(&mut stream, b"{\r\n\n}");
        assert_eq!(stream, b"data: {   }\n\n");
    }
}
