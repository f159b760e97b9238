//! Escaping the characters that can control a terminal, forge a log line or reorder its text.

use std::{borrow::Cow, fmt::Write};

/// Whether `character` is a C0 or C1 control, DEL, a line or paragraph separator, or a bidirectional control.
pub(crate) fn is_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes each [control](is_control) in `text`, in a form that is also valid in a JSON or a basic TOML string.
pub(crate) fn escape_controls(text: &str) -> Cow<'_, str> {
    // `fold` has no early exit, so the compiler vectorizes it.
    let is_printable_ascii = text.bytes().fold(true, |is_printable, byte| {
        is_printable & matches!(byte, b' '..=b'~')
    });
    if is_printable_ascii || !text.contains(is_control) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 16);
    for character in text.chars() {
        match character {
            '\n' => escaped.push_str(r"\n"),
            _ if is_control(character) => _ = write!(escaped, r"\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped.into()
}

/// Escapes each line of `text`, whose line feeds are the program's own.
pub(crate) fn escape_lines(text: &str) -> String {
    text.split('\n')
        .map(escape_controls)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Escapes the controls in `document`, which is TOML without comments, and keeps every value.
///
/// A literal string has no escapes, so each string that contains a control is rewritten as a basic one.
pub(crate) fn escape_toml(mut document: &str) -> anyhow::Result<String> {
    let mut escaped = String::with_capacity(document.len());
    while let Some(start) = document.find(['"', '\'']) {
        escaped.push_str(&document[..start]);
        let string;
        (string, document) =
            document[start..].split_at(measure_toml_string(&document.as_bytes()[start..]));
        if string.contains(is_control) {
            let value: toml::Value = string.parse()?;
            escaped.push_str(&escape_controls(&serde_json::to_string(&value)?));
        } else {
            escaped.push_str(string);
        }
    }
    Ok(escaped + document)
}

/// The length of the TOML string that `text` starts with, including its delimiters.
fn measure_toml_string(text: &[u8]) -> usize {
    let quote = text[0];
    let delimiter = &text[..if text.starts_with(&[quote; 3]) { 3 } else { 1 }];
    let mut offset = delimiter.len();
    while offset < text.len() && !text[offset..].starts_with(delimiter) {
        offset += if quote == b'"' && text[offset] == b'\\' {
            2
        } else {
            1
        };
    }
    // A multi-line string may end with quotes of its own, directly before the delimiter.
    text.len().min(
        offset
            + text
                .iter()
                .skip(offset)
                .take_while(|&&byte| byte == quote)
                .count(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_every_kind_of_control_and_nothing_else() {
        assert_eq!(
            escape_controls(
                "\0\n\r\u{1b}\u{7f}\u{85}\u{9b}\u{2028}\u{2029}\u{202e}\u{2066}\u{200f}"
            ),
            r"\u0000\n\u000d\u001b\u007f\u0085\u009b\u2028\u2029\u202e\u2066\u200f"
        );
        for text in ["", r#"plain "text" \n"#, "é 日本 \u{a0} 👩\u{200d}💻"] {
            assert!(matches!(escape_controls(text), Cow::Borrowed(same) if same == text));
        }
    }

    #[test]
    fn escaped_toml_has_the_same_values() {
        let pieces = [
            "", "\u{9b}", "\u{202e}", "\\", "\"", "\"\"\"", "'", "''", "\n", "\t",
        ];
        for (first, second) in pieces
            .iter()
            .flat_map(|first| pieces.map(|second| (first, second)))
        {
            for text in pieces.map(|third| format!("{first}{second}{third}")) {
                let table: toml::Table =
                    toml::Table::try_from(serde_json::json!({&text: {&text: [text, ""]}})).unwrap();
                let escaped = escape_toml(&toml::to_string(&table).unwrap()).unwrap();
                assert_eq!(escaped.parse::<toml::Table>().unwrap(), table);
                assert_eq!(escape_lines(&escaped), escaped);
            }
        }
    }
}
