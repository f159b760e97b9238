//! The pieces of MCP's wire format, for a layer or a proxy that rewrites messages.

#[cfg(feature = "envelope")]
mod elements;
#[cfg(feature = "envelope")]
pub(crate) mod events;
mod frame;
#[cfg(feature = "envelope")]
mod header_value;
#[cfg(feature = "envelope")]
mod object;
#[cfg(feature = "envelope")]
pub(crate) mod outline;
pub(crate) mod valid;

#[doc(hidden)]
pub use self::frame::Frame;
#[cfg(feature = "envelope")]
pub use self::{
    elements::RawElements,
    events::{Event, EventDecoder, EventTooLarge, write_event},
    header_value::{decode_header_value, encode_header_value},
    object::{RawObject, elements, quote, unquote},
};
#[cfg(feature = "envelope")]
#[doc(hidden)]
pub use self::{
    events::{last_event, write_message},
    outline::{Elements, JsonIndex, Members, Node, to_value},
    valid::is_json,
};

/// The keys of `_meta` that the protocol reserves.
pub mod meta {
    /// The revision that a request speaks.
    pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    /// The client's name and version.
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    /// What the client can do.
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    /// The least severe log message that the client wants.
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    /// The server's name and version, in a result.
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    /// The id of the `subscriptions/listen` request that a notification answers.
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
    /// The token that a request's progress notifications carry.
    pub const PROGRESS_TOKEN: &str = "progressToken";
}
