//! A tower service as the hyper service of one connection.

use std::{
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use mcp_edge_layers::{Peer, Refusal, Reply, ResponseBody};
use parking_lot::Mutex;
use pin_project_lite::pin_project;
use tower::{Service, ServiceExt};

use super::{
    activity::{Activity, OpenRequest},
    permits::Semaphore,
};
use crate::call::BoxError;

pub(super) struct Adapter<S> {
    /// hyper calls through `&self`. The lock is never contended, and spares a clone of the whole stack.
    pub(super) service: Mutex<Box<S>>,
    pub(super) peer: SocketAddr,
    pub(super) activity: Arc<Activity>,
    pub(super) refusal: Option<&'static str>,
    pub(super) semaphore: Arc<Semaphore>,
    /// Set by each request.
    pub(super) was_used: AtomicBool,
}

impl<S, B> hyper::service::Service<Request<Incoming>> for Adapter<S>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Send + 'static,
{
    type Response = Response<CountedBody<B>>;
    type Error = BoxError;
    type Future = CountedFuture<S::Future, B>;

    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        let (mut open, mut refusal) = (self.activity.open_request(), self.refusal);
        self.was_used.store(true, Relaxed);
        // Each further stream of HTTP/2 holds as much as a connection of HTTP/1.1 would.
        if self.activity.open_requests() > 1 && self.activity.is_http2.load(Relaxed) {
            let Some(permit) = self.semaphore.admit(self.peer.ip()) else {
                let future = Box::pin(async { Err("too many streams".into()) });
                return CountedFuture {
                    open: Some(open),
                    state: State::Other { future },
                };
            };
            refusal = refusal.or(permit.refusal);
            open.permit = Some(permit.into());
        }
        let open = Some(open);
        if let Some(message) = refusal {
            let reply = Reply::from(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message))
                .header(header::RETRY_AFTER, 1.into());
            return CountedFuture {
                open,
                state: State::Other {
                    future: Box::pin(async { Ok(reply.into_response().map(ResponseBody::from)) }),
                },
            };
        }
        request.extensions_mut().insert(Peer(self.peer));
        let mut service = self.service.lock();
        let state = match service
            .poll_ready(&mut Context::from_waker(Waker::noop()))
            .map_err(Into::into)
        {
            Poll::Ready(Ok(())) => State::Called {
                future: service.call(request),
            },
            Poll::Ready(Err(error)) => State::Other {
                future: Box::pin(async { Err(error) }),
            },
            Poll::Pending => {
                // The instance that was polled may hold a place in a queue, so it is the one that waits.
                let clone = S::clone(&service);
                let response = std::mem::replace(&mut **service, clone).oneshot(request);
                State::Other {
                    future: Box::pin(async {
                        Ok(response.await.map_err(Into::into)?.map(ResponseBody::inner))
                    }),
                }
            }
        };
        CountedFuture { open, state }
    }
}

type BoxResponse<B> =
    Pin<Box<dyn Future<Output = Result<Response<ResponseBody<B>>, BoxError>> + Send>>;

pin_project! {
    pub(super) struct CountedFuture<F, B> {
        open: Option<OpenRequest>,
        #[pin]
        state: State<F, B>,
    }
}

pin_project! {
    #[project = StateProjection]
    enum State<F, B> {
        Called { #[pin] future: F },
        Other { future: BoxResponse<B> },
    }
}

impl<F, B, E> Future for CountedFuture<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
{
    type Output = Result<Response<CountedBody<B>>, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = match this.state.project() {
            StateProjection::Called { future } => ready!(future.poll(cx))
                .map_err(Into::into)?
                .map(ResponseBody::inner),
            StateProjection::Other { future } => ready!(future.as_mut().poll(cx))?,
        };
        let mut open = this.open.take().expect("polled after completion");
        open.note_held(true);
        if open.activity.is_closing.load(Relaxed) && !open.activity.is_http2.load(Relaxed) {
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Poll::Ready(Ok(response.map(|body| CountedBody { body, open })))
    }
}

pin_project! {
    pub(super) struct CountedBody<B> {
        #[pin]
        body: ResponseBody<B>,
        open: OpenRequest,
    }
}

impl<B: Body<Data = Bytes>> Body for CountedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let frame = this.body.poll_frame(cx);
        this.open.note_held(frame.is_ready());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
