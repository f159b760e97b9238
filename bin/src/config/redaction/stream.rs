//! Redacting a streamed message, whose `isError` may follow its content.

use super::{JsonRewriter, Redactor, TextKind};

/// If this much output follows a short credential, the message is treated as a diagnostic.
const MAX_HELD_SIZE: usize = 16 << 20;

/// Rewrites a message as a result and as a diagnostic, and holds the output back from where the two differ.
pub(crate) struct StreamRewriter {
    primary: Version,
    /// `None` if the kind of the message makes no difference, or is decided.
    diagnostic: Option<Version>,
}

struct Version {
    rewriter: JsonRewriter,
    held: Vec<u8>,
}

impl From<JsonRewriter> for Version {
    fn from(rewriter: JsonRewriter) -> Self {
        Self {
            rewriter,
            held: Vec::new(),
        }
    }
}

/// For text whose kind is known.
impl From<JsonRewriter> for StreamRewriter {
    fn from(rewriter: JsonRewriter) -> Self {
        Self {
            primary: rewriter.into(),
            diagnostic: None,
        }
    }
}

impl StreamRewriter {
    /// For a JSON-RPC message that may be of either kind.
    pub(crate) fn new(redactor: &Redactor, sets_private_cache_scope: bool) -> Self {
        let build_version = |kind| JsonRewriter::for_message(kind, sets_private_cache_scope).into();
        let has_short_credential = redactor
            .patterns
            .iter()
            .any(|pattern| !pattern.applies_to_results);
        Self {
            primary: build_version(TextKind::Result),
            diagnostic: has_short_credential.then(|| build_version(TextKind::Diagnostic)),
        }
    }

    /// Appends to `output` what can be written once `input` has arrived.
    pub(crate) fn push(&mut self, redactor: &Redactor, input: &[u8], output: &mut Vec<u8>) {
        let Some(diagnostic) = &mut self.diagnostic else {
            return self.primary.rewriter.push(redactor, input, output);
        };
        for version in [&mut self.primary, diagnostic] {
            version.rewriter.push(redactor, input, &mut version.held);
        }
        if diagnostic.held == self.primary.held {
            diagnostic.held.clear();
        } else if diagnostic.rewriter.is_diagnostic_message || diagnostic.held.len() > MAX_HELD_SIZE
        {
            std::mem::swap(&mut self.primary, diagnostic);
            self.diagnostic = None;
        } else {
            return;
        }
        output.append(&mut self.primary.held);
    }

    pub(crate) fn finish(self, redactor: &Redactor, output: &mut Vec<u8>) {
        let mut version = self
            .diagnostic
            .filter(|it| it.rewriter.is_diagnostic_message)
            .unwrap_or(self.primary);
        output.append(&mut version.held);
        version.rewriter.finish(redactor, output);
    }
}
