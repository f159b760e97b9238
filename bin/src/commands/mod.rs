//! What each command does.

mod banner;
pub(crate) mod check;
pub(crate) mod init;
pub(crate) mod key;
pub(crate) mod serve;
mod signals;
pub(crate) mod tools;
