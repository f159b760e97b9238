//! The budget for requests that are read and then refused, which never reach the other budgets.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{RateLimit, budgets::Budgets};
use crate::{
    envelope::{Holder, Message},
    guard::{RefusedBy, release::release},
};

/// A body of up to this size costs little to read and match, so a good one is served whatever its sender's debt.
const SMALL_BODY_SIZE: u64 = 16 << 10;
/// A refusal costs one call, and one more for each this many bytes.
const BYTES_PER_CALL: u64 = 16 << 10;

const UNKNOWN_SIZE: u64 = 16 << 20;

/// Charges a caller for what Envelope and Policy refuse, and reads no large body of one in debt.
#[derive(Clone, Debug)]
pub struct RefusalLimit<S> {
    budgets: Option<Arc<Budgets>>,
    inner: S,
}

impl<S> RefusalLimit<S> {
    pub(crate) fn new(limit: Option<&RateLimit>, inner: S) -> Self {
        Self {
            budgets: limit.map(|limit| Arc::clone(&limit.0)),
            inner,
        }
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for RefusalLimit<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
    ReqBody: Body,
    ResBody: From<Bytes>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = RefusalFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        // A body of unknown size is taken for a large one, unless its message shows otherwise.
        let (size, (head, body)) = (
            request.body().size_hint().exact().unwrap_or(UNKNOWN_SIZE),
            request.into_parts(),
        );
        let sender = self
            .budgets
            .as_ref()
            .and_then(|budgets| Some((Arc::clone(budgets), budgets.holder(&head)?)));
        let in_debt = sender
            .as_ref()
            .filter(|_| size > SMALL_BODY_SIZE)
            .and_then(|(budgets, holder)| budgets.refusal_debt(*holder, size / BYTES_PER_CALL));
        if let Some(exhausted) = in_debt {
            release(&mut self.inner);
            return RefusalFuture {
                inner: None,
                refusal: Some(exhausted.for_refusals().into()),
                sender: None,
                size,
            };
        }
        RefusalFuture {
            inner: Some(self.inner.call(Request::from_parts(head, body))),
            refusal: None,
            sender,
            size,
        }
    }
}

pin_project! {
    /// The response future of [`RefusalLimit`].
    #[derive(Debug)]
    pub struct RefusalFuture<F> {
        #[pin]
        inner: Option<F>,
        refusal: Option<Box<Response<Bytes>>>,
        sender: Option<(Arc<Budgets>, Holder)>,
        size: u64,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B: From<Bytes>, E> Future for RefusalFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Some(inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(Ok(this
                .refusal
                .take()
                .expect("polled after completion")
                .map(B::from)));
        };
        let response = ready!(inner.poll(cx))?;
        let Some(refused_by) = response.extensions().get() else {
            return Poll::Ready(Ok(response));
        };
        *this.size = response
            .extensions()
            .get::<Message>()
            .map_or(*this.size, |message| message.bytes().len() as u64);
        let calls = match (refused_by, response.status().as_u16()) {
            (RefusedBy("Envelope"), 400) | (RefusedBy("Policy"), 401 | 403) => {
                1 + *this.size / BYTES_PER_CALL
            }

            _ => return Poll::Ready(Ok(response)),
        };
        let debt = this
            .sender
            .take()
            .and_then(|(budgets, holder)| budgets.spend_on_refusal(holder, calls));
        // The first refusal always says what is wrong, however large the request was.
        Poll::Ready(Ok(debt.map_or(response, |exhausted| {
            exhausted.for_refusals().map(B::from)
        })))
    }
}
