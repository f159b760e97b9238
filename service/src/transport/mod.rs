//! How messages reach dispatch, and how its frames get back.

mod conversation;
pub(crate) mod http;
#[cfg(feature = "listener")]
pub mod listener;
pub(crate) mod sessions;
pub(crate) mod stdio;
pub mod testing;
