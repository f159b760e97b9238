//! Who may call, and what.

mod browser;
mod keys;
mod oauth;
mod policy;
mod providers;
mod rotation;
mod secrets;
