//! What MCP and HTTP define: revisions, methods, headers, error codes, names and the card.

#[cfg(feature = "rate-limit")]
pub(crate) mod canonical;
pub mod card;
pub mod code;
#[cfg(feature = "rate-limit")]
#[cfg_attr(
    not(feature = "_policy"),
    allow(dead_code, unreachable_pub, reason = "the policy module exports it")
)]
pub(crate) mod deferred_checks;
pub mod header;
pub(crate) mod hostname;
#[cfg(feature = "rate-limit")]
pub(crate) mod locate;
#[cfg(feature = "rate-limit")]
mod matcher;
pub mod method;
#[cfg(feature = "rate-limit")]
#[cfg_attr(
    not(feature = "_policy"),
    allow(dead_code, unreachable_pub, reason = "quotas use only a part")
)]
pub(crate) mod names;
mod revision;
#[cfg(feature = "_policy")]
pub(crate) mod templates;

pub use self::revision::Revision;
