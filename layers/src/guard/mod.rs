//! What the layers share: the [`Check`] trait, their service, futures and body, and their replies.

mod body;
#[cfg(feature = "authenticate")]
mod challenge;
mod check;
#[cfg(feature = "cors")]
pub mod cors;
#[cfg(feature = "envelope")]
pub(crate) mod deferred;
pub(crate) mod log_budget;
pub(crate) mod mount;
mod refusal;
pub(crate) mod release;
mod reply;

#[cfg(feature = "authenticate")]
pub use self::challenge::Challenge;
#[cfg(feature = "oauth")]
pub(crate) use self::challenge::scopes_in;
pub(crate) use self::check::check_is_a_layer;
#[cfg(feature = "envelope")]
pub use self::deferred::DeferredFuture;
pub use self::{
    body::ResponseBody,
    check::{Check, CheckLayer, Checks, Guard, GuardFuture, Verdict},
    refusal::{Refusal, RefusalReason, RefusedBy},
    reply::Reply,
};
