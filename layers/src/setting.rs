//! The error of every constructor.

use std::fmt;

/// A setting that cannot work. The message names the value and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidSetting(String);

impl InvalidSetting {
    pub(crate) fn new(what: &str, value: &str, fix: &str) -> Self {
        Self(format!("invalid {what} {value:?}: {fix}"))
    }
}

impl fmt::Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InvalidSetting {}
