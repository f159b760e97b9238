//! Plumbing that the binary shares with this crate. It is no part of the API.

#[cfg(feature = "api-keys")]
mod file_watch;
#[cfg(feature = "oauth")]
pub mod http_client;
#[cfg(feature = "oauth")]
mod patient_stream;

#[cfg(feature = "api-keys")]
pub use self::file_watch::FileWatch;
