//! Reading and validating the JSON-RPC message of a request.

mod blocks;
mod body;
mod budget;
mod keys;
mod message;
mod parse;
mod permissions;
mod read;
mod routing;
mod rules;
mod shares;
#[cfg(test)]
mod tests;

use std::{
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response};
use http_body::Body;

use tower_layer::Layer;
use tower_service::Service;

#[cfg(feature = "authenticate")]
pub(crate) use self::message::MessageSlot;

pub use self::{body::BodyError, budget::ByteBudget, message::Message};
#[doc(hidden)]
pub use self::{
    budget::{SMALL_SIZE, START_SIZE, UNCOUNTED_SIZE},
    permissions::Permissions,
    read::ReadMessage,
    shares::{FairSemaphore, Holder, Permit},
};
use crate::{
    guard::{DeferredFuture, ResponseBody},
    wire::outline::Token,
};

pub use crate::wire::outline::MAX_DEPTH;

/// How many members a message may have, and its `params` and their `_meta` together. A tool's arguments are one member.
pub const MAX_PARAMS: usize = 10_000;

/// How many bytes an id, a progress token, a method, or the name of a tool or a prompt may have.
pub const MAX_NAME_SIZE: usize = 4 << 10;

/// How many bytes the URI of a resource may have.
pub const MAX_URI_SIZE: usize = 16 << 10;

/// Reads the body once, checks the `_meta` envelope and the `Mcp-*` headers against it, and hands
/// the original bytes on with a [`Message`] in the request's extensions. They are axum's `Body` if
/// they came as one, and else a `Full<Bytes>`.
///
/// On a legacy request it sets `Mcp-Method` and `Mcp-Name` from the body, so that layers beneath
/// can trust them in both eras. GET, HEAD, DELETE and OPTIONS pass with their body and no message.
///
/// It refuses the same requests wherever it stands. A [`RateLimit`](crate::RateLimit) or a `Policy`
/// above it has read the body first, within the default limits, so raise a limit above those layers.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use axum::{Extension, Router, body::Body, http::Request};
/// use mcp_edge_layers::{Envelope, Message};
/// use tower::ServiceExt;
///
/// let method = async |Extension(message): Extension<Message>| message.method().to_owned();
/// let app = Router::new().route("/mcp", axum::routing::post(method).layer(Envelope::new()));
///
/// let request = Request::post("/mcp").body(Body::from(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#))?;
/// let body = app.oneshot(request).await?.into_body();
/// assert_eq!(axum::body::to_bytes(body, 64).await?, "ping");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Envelope {
    max_body_size: usize,
    body_timeout: Duration,
    requires_client_info: bool,
    budget: Option<ByteBudget>,
    is_fallback: bool,
}

impl Envelope {
    /// An envelope check with a limit of 16 MiB and 30 seconds that requires all three keys.
    pub fn new() -> Self {
        Self {
            max_body_size: 16 << 20,
            body_timeout: Duration::from_secs(30),
            requires_client_info: true,
            budget: None,
            is_fallback: false,
        }
    }

    /// The reader of a layer or service that needs a [`Message`]. Its settings count only where the
    /// app has put no `Envelope` above it.
    #[doc(hidden)]
    pub fn fallback() -> Self {
        Self {
            is_fallback: true,
            ..Self::new()
        }
    }

    /// The fallback for a body that a configured `Envelope` has admitted.
    fn unlimited() -> Self {
        Self::fallback()
            .max_body_size(usize::MAX)
            .body_timeout(Duration::MAX)
            .client_info_optional()
    }

    /// Refuses a larger body with 413. One of 4 GiB or more is always refused.
    pub fn max_body_size(mut self, bytes: usize) -> Self {
        self.max_body_size = bytes.min(Token::MAX_OFFSET);
        self
    }

    /// Refuses a body that takes longer with 408.
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.body_timeout = timeout;
        self
    }

    /// Lets the envelope leave out `clientInfo`, as the specification does.
    pub fn client_info_optional(mut self) -> Self {
        self.requires_client_info = false;
        self
    }

    /// Counts bodies against `budget`, and refuses with 503 one that does not fit.
    pub fn budget(mut self, budget: ByteBudget) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Does this layer's work on one request, for a service that needs a [`Message`].
    ///
    /// A body that has been parsed before is not parsed again, unless something has rewritten it.
    pub fn read<B>(&self, request: Request<B>) -> ReadMessage<B> {
        ReadMessage::new(self.clone(), request)
    }
}

impl Default for Envelope {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for Envelope {
    type Service = EnvelopeService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        EnvelopeService {
            envelope: self.clone(),
            inner,
        }
    }
}

/// The service that [`Envelope`] makes.
#[derive(Clone, Debug)]
pub struct EnvelopeService<S> {
    envelope: Envelope,
    inner: S,
}

impl<S, ReqBody, ReadBody, ResBody> Service<Request<ReqBody>> for EnvelopeService<S>
where
    S: Service<Request<ReadBody>, Response = Response<ResBody>> + Clone,
    ReqBody: Body<Error: BodyError<Body = ReadBody>>,
    ReadBody: From<bytes::Bytes>,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = DeferredFuture<ReadMessage<ReqBody, ReadBody>, S, ReadBody>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        DeferredFuture::deciding(
            ReadMessage::new(self.envelope.clone(), request),
            &mut self.inner,
        )
    }
}
