//! The front door of an MCP server, as [tower](https://docs.rs/tower) layers. Each works alone, over axum, rmcp, tonic
//! or bare hyper, and response streams pass through unbuffered. [`Stack`] applies them all, in this order:
//!
//! | Layer | Decides on | Feature |
//! |---|---|---|
//! | [`HostAllowlist`] | `Host`, against DNS rebinding | |
//! | [`ServerCard`] | requests for the [`Card`](card::Card) | |
//! | [`OriginAllowlist`] | `Origin` | `cors` adds [CORS](cors) |
//! | [`WellKnown`] | requests for [`Health`] and [`ResourceMetadata`] | |
//! | [`PathGuard`] | the path | |
//! | [`MethodGuard`] | the HTTP method | |
//! | [`ContentTypeGuard`] | `Content-Type` | |
//! | [`AuthParse`] | `Authorization`, which becomes a [`Credential`] | |
//! | [`Authenticate`] | the credential, which a [`Verifier`] turns into a [`Principal`] | `authenticate` |
//! | [`Envelope`] | the body, which becomes a [`Message`] | `envelope` |
//! | [`Policy`] | who may use which [`Names`] | `policy` |
//! | [`RateLimit`] | a [`Quota`] for each [`Caller`], method and name | `rate-limit` |
//!
//! The first layer that refuses a request answers it with a JSON-RPC error. A [`Check`] of your own becomes a layer
//! through [`CheckLayer`]. *Modern* is MCP revision 2026-07-28, and *legacy* is every earlier [`Revision`].
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use axum::{Router, body::Body, http::Request, routing::post};
//! use mcp_edge_layers::{HostAllowlist, OriginAllowlist};
//! use tower::ServiceExt;
//!
//! let checks = (HostAllowlist::default(), OriginAllowlist::default());
//! let app = Router::new().route("/mcp", post(async || "an MCP server").layer(checks));
//!
//! let request = Request::post("/mcp").header("host", "localhost").header("origin", "https://other.example");
//! assert_eq!(app.oneshot(request.body(Body::empty())?).await?.status(), 403);
//! # Ok(()) }
//! ```
//!
//! # Features
//!
//! With `default-features = false` you get the eight checks, without tokio or hyper. Besides the features above:
//!
//! | Feature | Adds |
//! |---|---|
//! | `stack` (default) | [`Stack`] and the layers in it |
//! | `axum` (default) | axum's `ConnectInfo`, `Body` and nested paths, wherever a layer meets them |
//! | `url` | [`RateLimit`] also counts a URI as a WHATWG parser would respell it. `policy` turns it on. |
//! | `api-keys` | [`ApiKeys`], a verifier, and its [`KeyFile`] |
//! | `oauth` | [`Issuer`], a verifier of OAuth access tokens |
//! | `shared-limits` | [`SharedLimits`]: budgets that instances share through Valkey or Redis |

// The tables link to the items of every feature.
#![cfg_attr(
    not(all(
        feature = "api-keys",
        feature = "oauth",
        feature = "shared-limits",
        feature = "stack"
    )),
    allow(rustdoc::broken_intra_doc_links)
)]
// `clippy.toml` keeps the clock and threads out of the eight checks only.
#![cfg_attr(feature = "envelope", allow(clippy::disallowed_methods))]

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

// Each module depends only on those below it.
#[cfg(feature = "_stack")]
mod stack;

mod checks;

#[cfg(feature = "authenticate")]
pub mod authenticate;

#[cfg(feature = "_policy")]
pub mod policy;

#[cfg(feature = "rate-limit")]
pub mod rate_limit;

#[cfg(feature = "envelope")]
pub mod envelope;

mod guard;

mod identity;

pub mod wire;

mod protocol;

#[doc(hidden)]
pub mod support;

mod setting;

#[cfg(test)]
mod testing;

#[cfg(feature = "api-keys")]
pub use self::authenticate::api_keys::{self, ApiKeys, KeyFile};
#[cfg(feature = "oauth")]
pub use self::authenticate::oauth::Issuer;
#[cfg(feature = "authenticate")]
#[doc(inline)]
pub use self::authenticate::{Authenticate, Challenge, Verification, Verifier};
#[cfg(feature = "envelope")]
#[doc(inline)]
pub use self::envelope::{Envelope, Message};
#[cfg(feature = "envelope")]
#[doc(hidden)]
pub use self::guard::DeferredFuture;
#[cfg(feature = "cors")]
pub use self::guard::cors;
#[cfg(feature = "_policy")]
#[doc(inline)]
pub use self::policy::{Names, Policy};
#[cfg(feature = "rate-limit")]
#[doc(hidden)]
pub use self::protocol::locate::Locate;
#[cfg(feature = "shared-limits")]
#[doc(inline)]
pub use self::rate_limit::SharedLimits;
#[cfg(feature = "_stack")]
#[doc(hidden)]
pub use self::stack::StackFuture;
#[cfg(feature = "_stack")]
pub use self::stack::{Stack, StackBody, Stacked};
pub use self::{
    checks::{
        AuthParse, ContentTypeGuard, Health, HostAllowlist, MethodGuard, OriginAllowlist,
        PathGuard, ResourceMetadata, ServerCard, WellKnown,
    },
    guard::{
        Check, CheckLayer, Checks, Guard, Refusal, RefusalReason, RefusedBy, Reply, ResponseBody,
        Verdict,
    },
    identity::{
        ApiKey, BearerToken, Caller, Credential, MalformedCredential, Peer, Principal, Quota,
        Revocation, UnknownCaller, UnrecognizedCredential,
    },
    protocol::{Revision, card, code, header},
    setting::InvalidSetting,
};
#[doc(hidden)]
pub use self::{guard::GuardFuture, protocol::method};
#[cfg(feature = "rate-limit")]
#[doc(inline)]
pub use self::{identity::CallerSource, rate_limit::RateLimit};
