//! How a call ended, for metrics and audits.

use std::sync::{Arc, OnceLock};

use super::Error;

/// The kind of response that ended a call.
#[derive(Clone, Debug, PartialEq)]
pub enum CallStatus {
    /// A complete result.
    Result,
    /// A result with `isError`, which a tool gave.
    ToolError,
    /// A result that asks the client for input.
    InputRequired,
    /// A JSON-RPC error, or a tool call that failed outside its tool.
    Error {
        /// The JSON-RPC code, if it is known.
        code: Option<i64>,
        /// Whether a server behind this one has failed.
        is_upstreams: bool,
        /// The message, unless it is another server's, which may quote the arguments.
        reason: Option<String>,
    },
    /// Another server's reply that could not be read.
    Unknown,
}

impl CallStatus {
    /// Another server's error.
    pub fn error(code: Option<i64>) -> Self {
        Self::Error {
            code,
            is_upstreams: false,
            reason: None,
        }
    }

    pub(crate) fn of(whole @ Error(error): &Error) -> Self {
        Self::Error {
            code: Some(error.code),
            is_upstreams: whole.is_upstreams(),
            reason: (!error.is_from_other_server).then(|| error.message.clone()),
        }
    }
}

/// A request extension in which the responder records the call's [`CallStatus`]. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct CallStatusSlot(pub Arc<OnceLock<CallStatus>>);

impl CallStatusSlot {
    /// Records `ending`, unless one is already set.
    pub fn fill(&self, ending: CallStatus) {
        _ = self.0.set(ending);
    }
}
