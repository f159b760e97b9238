//! Which forms of reply a client takes.

use http::{HeaderMap, header::ACCEPT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Accept {
    pub(super) json: bool,
    pub(super) events: bool,
}

impl Accept {
    /// As in RFC 9110, the most specific range decides, and a weight of zero excludes.
    pub(super) fn of(headers: &HeaderMap) -> Self {
        // For each form, how specific the deciding range is and whether it admits.
        let (mut json, mut events) = (None, None);
        let mut is_absent = true;
        for list in headers.get_all(ACCEPT) {
            let mut rest = list.as_bytes();
            while !rest.is_empty() {
                let entry;
                (entry, rest) = split_at(b',', rest);
                let (range, parameters) = split_at(b';', entry);
                let admits = !parameters.split(|&byte| byte == b';').any(is_zero_weight);
                is_absent &= range.is_empty();
                let verdict = |ranges: [&str; 3]| {
                    Some((
                        ranges
                            .iter()
                            .rposition(|known| range.eq_ignore_ascii_case(known.as_bytes()))?,
                        admits,
                    ))
                };
                json = json.max(verdict(["*/*", "application/*", "application/json"]));
                events = events.max(verdict(["*/*", "text/*", "text/event-stream"]));
            }
        }
        let [json, events] =
            [json, events].map(|verdict| verdict.map_or(is_absent, |(_, admits)| admits));
        Self { json, events }
    }
}

/// What stands before the first `separator`, trimmed, and what follows it.
fn split_at(separator: u8, text: &[u8]) -> (&[u8], &[u8]) {
    let (before, after) = memchr::memchr(separator, text)
        .map_or((text, &[][..]), |at| (&text[..at], &text[at + 1..]));
    (before.trim_ascii(), after)
}

fn is_zero_weight(parameter: &[u8]) -> bool {
    matches!(parameter.trim_ascii(), [b'q' | b'Q', b'=', b'0', rest @ ..] if rest.iter().all(|byte| matches!(byte, b'0' | b'.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_range_decides() {
        let cases = [
            ("", true, true),
            ("*/*", true, true),
            ("Application/JSON; charset=utf-8", true, false),
            ("text/*;q=0.1", false, true),
            ("text/event-stream; q=0.0, */*", true, false),
            ("*/*;q=0, application/json", true, false),
            ("text/html", false, false),
        ];
        for (value, json, events) in cases {
            let headers = HeaderMap::from_iter([(ACCEPT, value.parse().unwrap())]);
            assert_eq!(Accept::of(&headers), Accept { json, events }, "{value}");
        }
    }
}
