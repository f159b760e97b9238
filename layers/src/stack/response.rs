//! One name each for the future and the body of the whole stack.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::{authenticate::RevocableBody, guard::ResponseBody as Own, policy::FilteredBody};

/// From the outside in: the checks before and after CORS, Authenticate, Envelope, Policy and RateLimit.
pub(super) type Wrapped<B> = Own<Own<Own<RevocableBody<Own<Own<FilteredBody<Own<B>>>>>>>>;

pin_project! {
    /// The response body of a [`Stack`](crate::Stack) over a service whose body is `B`.
    pub struct StackBody<B> {
        #[pin]
        body: Wrapped<B>,
    }
}

impl<B> Body for StackBody<B>
where
    Wrapped<B>: Body<Data = Bytes>,
{
    type Data = Bytes;
    type Error = <Wrapped<B> as Body>::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        self.project().body.poll_frame(cx)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B> Default for StackBody<B> {
    fn default() -> Self {
        Self {
            body: Wrapped::default(),
        }
    }
}

impl<B> From<Bytes> for StackBody<B> {
    fn from(bytes: Bytes) -> Self {
        Self { body: bytes.into() }
    }
}

impl<B> fmt::Debug for StackBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackBody").finish_non_exhaustive()
    }
}

pin_project! {
    /// The response future of a [`Stack`](crate::Stack).
    #[derive(Debug)]
    pub struct StackFuture<F> {
        #[pin]
        future: F,
    }
}

impl<F> StackFuture<F> {
    pub(super) fn new(future: F) -> Self {
        Self { future }
    }
}

impl<F: Future<Output = Result<Response<Wrapped<B>>, E>>, B, E> Future for StackFuture<F> {
    type Output = Result<Response<StackBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project()
            .future
            .poll(cx)
            .map_ok(|response| response.map(|body| StackBody { body }))
    }
}
