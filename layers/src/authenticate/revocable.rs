//! Ending a principal's calls and streams when its credential is revoked, expires or can no longer be verified.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::SystemTime,
};

use bytes::Bytes;
use event_listener::EventListener;
use http::{Method, Request, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_service::Service;

use super::gate::{Gate, LAYER, build_unavailable_refusal};
use crate::{
    envelope::{Message, MessageSlot},
    guard::Refusal,
    identity::{Principal, Revocation},
    protocol::{
        header::{self, has_media_type},
        method::{MethodKind, classify_method},
    },
    wire::last_event,
};

const REVOKED: &str = "it was revoked while this request ran";
const EXPIRED: &str = "it expired while this stream was open";

/// The part of [`AuthenticateService`](super::AuthenticateService) that watches an admitted request.
#[derive(Clone, Debug)]
pub struct Revocable<S> {
    gate: Option<Arc<Gate>>,
    inner: S,
}

impl<S> Revocable<S> {
    pub(super) fn new(gate: Option<Arc<Gate>>, inner: S) -> Self {
        Self { gate, inner }
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for Revocable<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
{
    type Response = Response<RevocableBody<ResBody>>;
    type Error = S::Error;
    type Future = RevocableFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let watch = self
            .gate
            .as_ref()
            .and_then(|gate| Watch::of(gate, &mut request));
        RevocableFuture {
            inner: self.inner.call(request),
            watch,
        }
    }
}

struct Watch {
    gate: Arc<Gate>,
    principal: Principal,
    message: MessageSlot,
    /// Whether the method or `Mcp-Method` marks a long-lived stream. Used until the message is known.
    is_long_lived: bool,
    /// This, `suspended` and `expired` are created on the first wait, so a call that is answered at once needs none.
    revoked: Option<EventListener>,
    suspended: Option<EventListener>,
    expired: Option<Pin<Box<Sleep>>>,
    can_append_event: bool,
}

impl Watch {
    fn of<B>(gate: &Arc<Gate>, request: &mut Request<B>) -> Option<Box<Self>> {
        let can_end = |principal: &&Principal| {
            principal.revocation().is_some() || principal.expiry().is_some()
        };
        let principal = request.extensions().get().filter(can_end)?.clone();
        let message = request
            .extensions_mut()
            .get_or_insert_default::<MessageSlot>()
            .clone();
        if let Some(known) = request.extensions().get::<Message>() {
            _ = message.0.set(known.clone());
        }
        let listens = |method: &http::HeaderValue| {
            method
                .to_str()
                .is_ok_and(|it| classify_method(it) == MethodKind::Subscribe)
        };
        let is_long_lived = request.method() == Method::GET
            || request.headers().get(&header::METHOD).is_some_and(listens);
        let gate = Arc::clone(gate);
        Some(Box::new(Self {
            gate,
            principal,
            message,
            is_long_lived,
            revoked: None,
            suspended: None,
            expired: None,
            can_append_event: false,
        }))
    }

    fn is_revoked(&self) -> bool {
        self.principal
            .revocation()
            .is_some_and(|revocation| revocation.is_revoked())
    }

    fn request(&self) -> Option<&Message> {
        self.message.0.get().filter(|message| message.is_request())
    }

    fn poll_revoked(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        poll_signal(self.principal.revocation(), &mut self.revoked, cx)
    }

    /// Resolves to the error once the stream must end.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<Refusal> {
        if self.poll_revoked(cx).is_ready() {
            return Poll::Ready(self.gate.challenge.invalid(REVOKED));
        }
        if !self.request().map_or(self.is_long_lived, |it| {
            classify_method(it.method()) == MethodKind::Subscribe
        }) {
            return Poll::Pending;
        }
        if poll_signal(self.principal.suspension(), &mut self.suspended, cx).is_ready() {
            return Poll::Ready(build_unavailable_refusal());
        }
        let Some(expiry) = self.principal.expiry() else {
            return Poll::Pending;
        };
        let timer = || {
            Box::pin(sleep(
                expiry.duration_since(SystemTime::now()).unwrap_or_default(),
            ))
        };
        ready!(self.expired.get_or_insert_with(timer).as_mut().poll(cx));
        Poll::Ready(self.gate.challenge.invalid(EXPIRED))
    }

    /// The error that ends a request's stream.
    fn last_event(&self, refusal: Refusal) -> Option<Bytes> {
        let request = self
            .request()
            .filter(|request| self.can_append_event && !request.is_answered())?;
        Some(last_event(
            refusal.answering(request.id()).into_response().body(),
        ))
    }
}

fn poll_signal(
    signal: Option<&Revocation>,
    listener: &mut Option<EventListener>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let Some(signal) = signal else {
        return Poll::Pending;
    };
    let listener = listener.get_or_insert_with(|| signal.listen());
    if signal.is_revoked() {
        Poll::Ready(())
    } else {
        Pin::new(listener).poll(cx)
    }
}

pin_project! {
    /// The response future of [`Revocable`].
    pub struct RevocableFuture<F> {
        #[pin]
        inner: F,
        watch: Option<Box<Watch>>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for RevocableFuture<F> {
    type Output = Result<Response<RevocableBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        // A revocation also stops the caller's upstream. Discard that error, which would hide the real cause.
        if let Poll::Ready(response) = this.inner.poll(cx)?
            && !this.watch.as_deref().is_some_and(Watch::is_revoked)
        {
            let (mut watch, headers) = (this.watch.take(), response.headers());
            let is_stream = watch.is_some() && has_media_type(headers, "text/event-stream");
            if let Some(watch) = watch.as_mut().filter(|_| is_stream) {
                watch.can_append_event = !header::is_encoded(headers);
            }
            let response = response.map(|body| RevocableBody {
                inner: Some(body),
                watch,
                is_stream,
                last: None,
            });
            return Poll::Ready(Ok(response));
        }
        let Some(watch) = this.watch else {
            return Poll::Pending;
        };
        ready!(watch.poll_revoked(cx));
        let refusal = watch.gate.challenge.invalid(REVOKED).by(LAYER);
        let response = refusal
            .answering(watch.request().and_then(Message::id))
            .into_response();
        let response = response.map(|json| RevocableBody {
            inner: None,
            watch: None,
            is_stream: false,
            last: Some(json),
        });
        Poll::Ready(Ok(response))
    }
}

pin_project! {
    /// The inner service's body, cut off when the credential is revoked or expires.
    pub struct RevocableBody<B> {
        #[pin]
        inner: Option<B>,
        watch: Option<Box<Watch>>,
        is_stream: bool,
        last: Option<Bytes>,
    }
}

impl<B: Body<Data = Bytes>> Body for RevocableBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut this = self.project();
        let Some(inner) = this.inner.as_mut().as_pin_mut() else {
            return Poll::Ready(this.last.take().map(|bytes| Ok(Frame::data(bytes))));
        };
        let frame = if this.watch.as_deref().is_some_and(Watch::is_revoked) {
            Poll::Pending
        } else {
            inner.poll_frame(cx)
        };
        // A JSON body that is ready needs no listener.
        let watch = this
            .watch
            .as_mut()
            .filter(|watch| *this.is_stream || frame.is_pending() || watch.is_revoked());
        let Some(watch) = watch else { return frame };
        let Poll::Ready(refusal) = watch.poll_end(cx) else {
            return frame;
        };
        this.inner.set(None);
        Poll::Ready(
            watch
                .last_event(refusal)
                .map(|bytes| Ok(Frame::data(bytes))),
        )
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        // A stream that was cut is polled to its end, so that an observer can tell that from a client that left.
        self.inner
            .as_ref()
            .map_or(self.last.is_none() && !self.is_stream, Body::is_end_stream)
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            Some(_) if self.is_stream => SizeHint::new(),
            Some(inner) => inner.size_hint(),
            None => SizeHint::with_exact(self.last.as_ref().map_or(0, |bytes| bytes.len() as u64)),
        }
    }
}

impl<F> fmt::Debug for RevocableFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RevocableFuture").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for RevocableBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RevocableBody").finish_non_exhaustive()
    }
}
