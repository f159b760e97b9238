//! An MCP server from plain async functions, for clients of revision 2026-07-28 (*modern*) and of the four before it
//! (*legacy*), over HTTP or stdio.
//!
//! ```
//! # #[tokio::main] async fn main() -> mcp_edge_service::Result<()> {
//! use mcp_edge_service::{Server, Tool, testing::Client};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Greet {
//!     /// Who to greet.
//!     name: String,
//! }
//!
//! async fn greet(Greet { name }: Greet) -> String {
//!     format!("Hello, {name}!")
//! }
//!
//! let service = Server::new("hello", "1.0.0").tool(Tool::new("greet", "Greets someone.", greet)).build()?;
//!
//! let answer = Client::new(&service).call("greet", serde_json::json!({"name": "world"})).await?;
//! assert_eq!(answer.text(), "Hello, world!");
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Define a server | [`Server`], with each [`Tool`], [`Prompt`] and [`Resource`] as a [`Handler`] |
//! | Share a store or a client | [`Server::state`], and `&self` or [`State`] |
//! | Return something | A `String`, [`Json`], [`Content`] or [`ToolResult`], or an [`Error`] |
//! | Know the caller, report progress, log, or ask the user | [`Call`] |
//! | Check or change every call and result | [`middleware::from_fn`] |
//! | Change a running server | [`Live`] |
//! | Serve HTTP | [`McpService`], a tower service, beneath a [`Stack`](layers::Stack), on a [`Listener`], axum or hyper |
//! | Ask or notify legacy clients over HTTP | [`Sessions`] |
//! | Serve stdio | [`McpService::serve_stdio`], or [`Stdio`] |
//! | Test with no socket | [`testing::Client`] |
//!
//! The service checks neither `Host` nor `Origin`, and limits no rates. The [`layers`] do.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `listener` (default) | [`Stack`](layers::Stack), and [`Listener`]: HTTP/1.1 and HTTP/2, with limits and a drain |
//! | `axum` (default) | The layers know axum's `ConnectInfo`, `Body` and nested paths |
//! | `tls` | [`Listener::tls`], with rustls |

// The tables link to the items of every feature.
#![cfg_attr(not(feature = "tls"), allow(rustdoc::broken_intra_doc_links))]

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

// Each module depends only on those below it.
mod transport;

mod dispatch;

pub mod middleware;

mod server;

mod call;

pub use mcp_edge_layers as layers;
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;

#[cfg(feature = "listener")]
#[doc(inline)]
pub use self::transport::listener::{self, Listener};
pub use self::{
    call::{
        Amount, BoxError, CacheHints, Call, Change, Error, Handshake, Interests, InvalidDefinition,
        Listening, LogLevel, Outcome, Result, Root, Route, Session, SideCall, State, Subscriptions,
        Total,
    },
    server::{
        Annotations, Completion, Content, Handler, Json, Live, PageRequest, Prompt, PromptMessage,
        Resource, ResourceContents, ResourceEntry, ResourcePage, Returns, Role, Server, Tool,
        ToolResult,
    },
    transport::{
        http::{EventStream, McpService},
        sessions::Sessions,
        stdio::Stdio,
        testing,
    },
};
#[doc(hidden)]
pub use self::{
    call::{CallStatus, CallStatusSlot, ClientRequest, schema::describes_object, state::Need},
    server::{Method, NoArguments, ParamHeaders},
};
