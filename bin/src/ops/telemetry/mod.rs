//! Metrics, audit lines and spans, for any backend.

mod metrics;
mod record;
mod span;

use std::{
    borrow::Cow,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, Response, header::ACCEPT_ENCODING};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use mcp_edge_layers::{CallerSource, Message};
use pin_project_lite::pin_project;
use tower::Service;

pub(crate) use self::metrics::Metrics;
use self::record::{Record, RequestRecord, lists_names};
use super::logging::EXPORTS_SPANS;

pub(crate) struct Observer {
    pub(crate) metrics: Option<Metrics>,
    audits: bool,
    traces: bool,
    callers: CallerSource,
}

impl Observer {
    pub(crate) fn new(metrics: Option<Metrics>, audits: bool, callers: CallerSource) -> Arc<Self> {
        Arc::new(Self {
            metrics,
            audits,
            traces: EXPORTS_SPANS.load(Relaxed),
            callers,
        })
    }

    fn is_active(&self) -> bool {
        self.metrics.is_some() || self.audits || self.traces
    }

    /// It goes above the stack, where it sees every refusal too.
    pub(crate) fn around<S>(self: &Arc<Self>, inner: S) -> Observed<S> {
        Observed {
            observer: Arc::clone(self),
            inner,
        }
    }
}

/// It goes beneath the stack, where a request's message and principal are known.
pub(crate) fn admitted(mut request: Request<Full<Bytes>>) -> Request<Full<Bytes>> {
    let Some(arrival) = request.extensions_mut().remove::<RequestRecord>() else {
        return request;
    };
    if request
        .extensions()
        .get::<Message>()
        .is_some_and(lists_names)
    {
        request.headers_mut().remove(ACCEPT_ENCODING);
    }
    arrival.admit(&mut request);
    request
}

/// A URI's user part, query or fragment can hold a credential.
fn loggable_name(name: &str) -> Cow<'_, str> {
    let name = name.split(['?', '#']).next().unwrap_or_default();
    match name.split_once("://") {
        Some((scheme, rest))
            if rest
                .split('/')
                .next()
                .is_some_and(|authority| authority.contains('@')) =>
        {
            format!(
                "{scheme:.32}://{:.224}",
                rest.split_once('@').map_or(rest, |(_, rest)| rest)
            )
            .into()
        }
        _ => name[..name.floor_char_boundary(256)].into(),
    }
}

#[derive(Clone)]
pub(crate) struct Observed<S> {
    observer: Arc<Observer>,
    inner: S,
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for Observed<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
{
    type Response = Response<ObservedBody<ResBody>>;
    type Error = S::Error;
    type Future = ObservedFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let mut arrival = None;
        if self.observer.is_active() {
            let (mut head, body) = request.into_parts();
            let arrival = arrival.insert(RequestRecord::new(Arc::clone(&self.observer), &head));
            head.extensions.insert(arrival.clone());
            request = Request::from_parts(head, body);
        }
        ObservedFuture {
            inner: self.inner.call(request),
            arrival,
        }
    }
}

pin_project! {
    pub(crate) struct ObservedFuture<F> {
        #[pin]
        inner: F,
        arrival: Option<RequestRecord>,
    }

    impl<F> PinnedDrop for ObservedFuture<F> {
        fn drop(this: Pin<&mut Self>) {
            if let Some(arrival) = this.project().arrival.take() {
                arrival.abandoned();
            }
        }
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for ObservedFuture<F> {
    type Output = Result<Response<ObservedBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.inner.poll(cx))?;
        let record = this
            .arrival
            .take()
            .and_then(|arrival| arrival.answered(&response));
        Poll::Ready(Ok(response.map(|body| ObservedBody { body, record })))
    }
}

pin_project! {
    pub(crate) struct ObservedBody<B> {
        #[pin]
        body: B,
        record: Option<Record>,
    }
}

impl<B: Body<Data = Bytes>> Body for ObservedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let frame = ready!(this.body.poll_frame(cx));
        match (this.record, &frame) {
            (Some(record), Some(Ok(frame))) => {
                record.see(frame.data_ref().map_or(&[], |data| data))
            }
            (Some(record), _) => record.has_ended = true,
            (None, _) => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
