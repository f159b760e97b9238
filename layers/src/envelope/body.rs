//! The type in which a body that has been read is handed on.

use std::{any::Any, convert::Infallible, error::Error, iter::successors};

use bytes::Bytes;
use http_body_util::{Full, LengthLimitError};

type BoxError = Box<dyn Error + Send + Sync>;

/// The error of a request body, which decides the type that the body has once it has been read.
///
/// axum's middleware takes only axum's `Body`, so that stays what it is. Any other becomes a `Full<Bytes>`.
#[diagnostic::on_unimplemented(
    message = "a request body whose error is `{Self}` cannot be read",
    note = "on axum, turn on the `axum` feature",
    note = "else box the error with `BodyExt::map_err`, or implement `mcp_edge_layers::envelope::BodyError` for it"
)]
pub trait BodyError: 'static {
    /// What the inner service gets.
    type Body: From<Bytes>;
}

macro_rules! becomes_full {
    ($($error:ty),+) => {$(
        impl BodyError for $error {
            type Body = Full<Bytes>;
        }
    )+};
}

becomes_full!(
    Infallible,
    BoxError,
    std::io::Error,
    hyper::Error,
    String,
    &'static str
);

#[cfg(feature = "axum")]
impl BodyError for axum::Error {
    type Body = axum::body::Body;
}

/// Whether a limit above, such as tower-http's `RequestBodyLimit`, has cut the body off.
pub(super) fn is_from_outer_limit(error: &dyn Any) -> bool {
    let first = error
        .downcast_ref::<BoxError>()
        .map(|error| &**error as &dyn Error);
    #[cfg(feature = "axum")]
    let first = first.or_else(|| error.downcast_ref::<axum::Error>().map(|error| error as _));
    successors(first, |&error| error.source()).any(|cause| cause.is::<LengthLimitError>())
}
