//! Middleware for calls, from an async function.
//!
//! [`from_fn`] makes a tower layer for [`McpService::layer_calls`](crate::McpService::layer_calls) or
//! [`Tool::layer`](crate::Tool::layer). It reads and changes calls and results as types:
//!
//! | To | Use |
//! |---|---|
//! | Read arguments | [`Call::argument`], [`Call::parse_arguments`] |
//! | Replace them | [`Call::with_argument`], [`Call::with_arguments`] |
//! | Reject a call | Return an [`Error`] without calling [`Next::run`] |
//! | Ask the user first | [`Call::elicit`] |
//! | Change a result | [`Outcome::map_tool_result`], [`Outcome::map_text`] |
//! | Change a list | [`Outcome::map_tools`] and its siblings |
//!
//! Each of these keeps every member that it does not change, and nothing is parsed until one of them is called.
//!
//! [`Call::argument`]: crate::Call::argument
//! [`Call::parse_arguments`]: crate::Call::parse_arguments
//! [`Call::with_argument`]: crate::Call::with_argument
//! [`Call::with_arguments`]: crate::Call::with_arguments
//! [`Call::elicit`]: crate::Call::elicit
//! [`Error`]: crate::Error
//! [`Outcome::map_tool_result`]: crate::Outcome::map_tool_result
//! [`Outcome::map_text`]: crate::Outcome::map_text
//! [`Outcome::map_tools`]: crate::Outcome::map_tools

mod from_fn;
mod list;
mod result;
mod round;

pub use self::{
    from_fn::{FromFn, FromFnLayer, Next, from_fn},
    list::ListEntry,
};
