//! Hiding the values of a servers file's `${…}` variables in the settings, the log and errors.

use std::{borrow::Cow, fmt, sync::LazyLock};

use parking_lot::RwLock;

use super::redaction::{MIN_SUBSTRING_LENGTH, Redactor, TextKind, is_credential_name};

/// Every value that this process has expanded. A reload only adds to it, since the servers that it replaces still log.
static EXPANDED_VALUES: LazyLock<RwLock<Redactor>> = LazyLock::new(RwLock::default);

/// An environment variable that a servers file has used.
#[derive(Clone)]
pub(crate) struct Expansion {
    pub(crate) name: String,
    pub(crate) value: String,
}

impl Expansion {
    /// Adds the value to `redactor`, with the forms that it takes as part of a URL or a path.
    pub(super) fn add_to(&self, redactor: &mut Redactor) {
        let value = self.value.trim().trim_start_matches('~');
        let without_query = value.split('?').next().unwrap_or(value);
        let after_host = without_query
            .split_once("://")
            .and_then(|(_, rest)| rest.split_once('/'));
        let path = after_host
            .map(|(_, path)| path)
            .filter(|path| path.len() >= MIN_SUBSTRING_LENGTH);
        for text in [value, without_query].into_iter().chain(path) {
            redactor.add_diagnostic_text(text);
            redactor.add_diagnostic_text(&text.to_ascii_lowercase());
        }
    }

    /// The same for free text, in which a short value such as `1` is hidden only if its name marks a credential.
    pub(crate) fn add_for_diagnostics(&self, redactor: &mut Redactor) {
        if self.value.trim().len() >= MIN_SUBSTRING_LENGTH {
            self.add_to(redactor);
        } else if is_credential_name(&self.name) {
            redactor.add_credential(&self.value);
        }
    }

    /// Hides the value in the log and in errors from now on.
    pub(super) fn register(&self) {
        self.add_for_diagnostics(&mut EXPANDED_VALUES.write());
    }
}

impl fmt::Debug for Expansion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expansion")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// A log line or an error message, as text or JSON, without the values of expanded variables.
pub(crate) fn redact_expansions(line: &[u8]) -> Cow<'_, [u8]> {
    let redactor = EXPANDED_VALUES.read();
    if line.starts_with(b"{")
        && let Ok(json) = str::from_utf8(line)
    {
        return redactor
            .redact_json(json, TextKind::Diagnostic)
            .map_or(line.into(), |json| json.into_bytes().into());
    }
    redactor.redact_bytes(line, TextKind::Diagnostic)
}
