//! Searching text through one layer of escaping.

use std::ops::Range;

#[derive(Clone, Copy)]
pub(super) enum Escaping {
    /// The backslash escapes of a JSON string.
    Json,
    /// The `%XX` of a URL.
    Percent,
}

/// One escape sequence.
struct Escape {
    source: Range<usize>,
    decoded: [u8; 4],
    decoded_length: usize,
}

impl Escaping {
    /// Runs `search` on the decoded `text`, and maps its sorted ranges back. `None` if `text` has no escape sequence.
    pub(super) fn search_decoded(
        self,
        text: &[u8],
        search: impl FnOnce(&[u8]) -> Vec<Range<usize>>,
    ) -> Option<Vec<Range<usize>>> {
        let mut ranges = search(&self.decode(text)?);
        let mut escapes = self.find_escapes(text).peekable();
        // How much longer the source is than the decoded text, up to the next escape.
        let mut shift = 0;
        for offset in ranges
            .iter_mut()
            .flat_map(|range| [&mut range.start, &mut range.end])
        {
            while let Some(escape) = escapes.next_if(|escape| escape.source.start < *offset + shift)
            {
                shift += escape.source.len() - escape.decoded_length;
            }
            *offset += shift;
        }
        Some(ranges)
    }

    /// `None` if `text` has no escape sequence.
    pub(super) fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        let mut escapes = self.find_escapes(text).peekable();
        escapes.peek()?;
        let mut decoded = Vec::with_capacity(text.len());
        let mut offset = 0;
        for escape in escapes {
            decoded.extend_from_slice(&text[offset..escape.source.start]);
            decoded.extend_from_slice(&escape.decoded[..escape.decoded_length]);
            offset = escape.source.end;
        }
        decoded.extend_from_slice(&text[offset..]);
        Some(decoded)
    }

    /// The first offset from `offset` on that is not inside an escape sequence.
    pub(super) fn find_boundary(self, text: &[u8], offset: usize) -> usize {
        let last = self
            .find_escapes(text)
            .take_while(|escape| escape.source.start < offset)
            .last();
        last.map_or(offset, |escape| escape.source.end.max(offset))
    }

    fn find_escapes(self, text: &[u8]) -> impl Iterator<Item = Escape> {
        let marker = match self {
            Self::Json => b'\\',
            Self::Percent => b'%',
        };
        let mut end = 0;
        memchr::memchr_iter(marker, text).filter_map(move |start| {
            if start < end {
                return None;
            }
            let escape = self.parse_escape(text, start)?;
            end = escape.source.end;
            Some(escape)
        })
    }

    fn parse_escape(self, text: &[u8], start: usize) -> Option<Escape> {
        let mut decoded = [0; 4];
        let (length, decoded_length) = match self {
            Self::Percent => {
                decoded[0] = parse_hex(text.get(start + 1..start + 3)?)? as u8;
                (3, 1)
            }
            Self::Json => {
                let (length, character) = parse_json_escape(&text[start..])?;
                (length, character.encode_utf8(&mut decoded).len())
            }
        };
        Some(Escape {
            source: start..start + length,
            decoded,
            decoded_length,
        })
    }
}

/// The longest run of plain bytes: printable ASCII for which JSON has no two-character escape.
pub(super) fn find_longest_plain_part(text: &[u8]) -> &[u8] {
    let parts = text.split(|byte| !matches!(byte, b' '..=b'~') || br#""\/'"#.contains(byte));
    parts.max_by_key(|part| part.len()).unwrap_or_default()
}

/// Whether `text` has a numeric escape of printable ASCII, which any escape of a plain byte includes at some depth.
pub(super) fn may_escape_plain_byte(text: &[u8]) -> bool {
    let is_printable = |index: usize| matches!(text.get(index), Some(b'2'..=b'7'));
    memchr::memchr_iter(b'%', text).any(|index| is_printable(index + 1))
        || memchr::memmem::find_iter(text, br"\u00").any(|index| is_printable(index + 4))
}

/// The length and the value of the escape sequence that `text` starts with.
fn parse_json_escape(text: &[u8]) -> Option<(usize, char)> {
    let character = match *text.get(1)? {
        byte @ (b'"' | b'\\' | b'/' | b'\'') => byte.into(),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let parse_unit =
                |offset: usize| parse_hex(text.get(offset..offset + 6)?.strip_prefix(br"\u")?);
            let units = [parse_unit(0)?].into_iter().chain(parse_unit(6));
            let character = char::decode_utf16(units)
                .next()?
                .unwrap_or(char::REPLACEMENT_CHARACTER);
            return Some((6 * character.len_utf16(), character));
        }
    };
    Some((2, character))
}

fn parse_hex(digits: &[u8]) -> Option<u16> {
    digits.iter().try_fold(0, |value, &digit| {
        Some(value << 4 | char::from(digit).to_digit(16)? as u16)
    })
}
