//! A complete response that a layer gives itself.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};

/// A layer's own answer to a request: a [`Refusal`](crate::Refusal), or any other response.
// Boxed, so that the future of a request that passes stays small.
#[derive(Clone, Debug)]
pub struct Reply(Box<Response<Bytes>>);

impl Reply {
    pub(crate) fn empty(status: StatusCode) -> Self {
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = status;
        response.into()
    }

    pub(crate) fn json(status: StatusCode, body: impl Into<Bytes>) -> Self {
        let mut reply =
            Self::empty(status).constant_header(header::CONTENT_TYPE, "application/json");
        *reply.0.body_mut() = body.into();
        reply
    }

    /// Sets a header.
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers_mut().insert(name, value);
        self
    }

    pub(crate) fn constant_header(self, name: HeaderName, value: &'static str) -> Self {
        self.header(name, HeaderValue::from_static(value))
    }

    /// Lets any page read the reply and any cache keep it for an hour.
    pub(crate) fn public(self) -> Self {
        self.constant_header(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")
            .constant_header(header::CACHE_CONTROL, "public, max-age=3600")
    }

    pub(crate) fn extension<T: Clone + Send + Sync + 'static>(mut self, value: Option<T>) -> Self {
        if let Some(value) = value {
            self.0.extensions_mut().insert(value);
        }
        self
    }

    /// The reply to a HEAD request: `Content-Length` without the body.
    pub(crate) fn without_body(mut self) -> Self {
        match std::mem::take(self.0.body_mut()).len() {
            0 => self,
            length => self.header(header::CONTENT_LENGTH, length.into()),
        }
    }

    /// The HTTP response.
    pub fn into_response(self) -> Response<Bytes> {
        *self.0
    }
}

impl From<Response<Bytes>> for Reply {
    fn from(response: Response<Bytes>) -> Self {
        Self(Box::new(response))
    }
}
