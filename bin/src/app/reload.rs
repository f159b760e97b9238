//! Passing requests from one app to the next.
//!
//! Each request goes to the newest app. One that an older app's checks admit, having been slow to
//! arrive, is sent through the newest's again, and so is each standing stream.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{
    FutureExt, TryFutureExt,
    future::{self, BoxFuture},
};
use http::{
    Extensions, Method, Request, Response,
    header::{ACCEPT_ENCODING, CONTENT_LENGTH},
};
use http_body::Body;
use http_body_util::{BodyExt, Either, Full, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use mcp_edge_layers::{Message, Peer, ResponseBody};
use mcp_edge_service::{BoxError, CallStatusSlot, CancellationToken};
use parking_lot::Mutex;
use pin_project_lite::pin_project;
use tokio::sync::watch;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use super::{other_paths::OtherPaths, standing};
use crate::ops::linger::{Lingering, lingering};

const EVENT_LIMIT: std::time::Duration = std::time::Duration::from_secs(1);

/// That of a request from a client, or of one that is sent again.
pub(crate) type RequestBody = Either<Lingering, Full<Bytes>>;
pub(super) type BoxResponse = Response<UnsyncBoxBody<Bytes, BoxError>>;
pub(super) type BoxService = BoxCloneSyncService<Request<RequestBody>, BoxResponse, Infallible>;

/// What one app serves.
#[derive(Clone)]
pub(crate) struct Routes<S> {
    pub(super) endpoint: S,
    pub(super) other_paths: Option<OtherPaths>,
}

/// The newest app's service, without its rate limits. An old connection must not keep each app in between alive.
pub(super) type Newest = Mutex<Option<BoxService>>;

/// Where an app's requests go once it has been replaced.
pub(super) struct Generation {
    newest: Weak<Newest>,
    is_replaced: AtomicBool,
    pub(super) has_happened: CancellationToken,
    /// A stream can go on anew only between two events. One that does not get there ends.
    pub(super) streams_end: CancellationToken,
}

/// A response extension with the request, in case that must be sent again.
#[derive(Clone)]
pub(super) struct Replay {
    pub(super) request: Request<Bytes>,
    pub(super) message: Option<Message>,
    pub(super) generation: Arc<Generation>,
    pub(super) was_served: bool,
}

impl Generation {
    pub(super) fn new(newest: &Arc<Newest>) -> Self {
        let (is_replaced, has_happened, streams_end) = Default::default();
        Self {
            newest: Arc::downgrade(newest),
            is_replaced,
            has_happened,
            streams_end,
        }
    }

    pub(super) fn pass_to(&self, service: BoxService) {
        self.newest
            .upgrade()
            .map(|newest| newest.lock().replace(service));
        self.is_replaced.store(true, Release);
        self.has_happened.cancel();
        let streams_end = self.streams_end.clone();
        tokio::spawn(tokio::time::sleep(EVENT_LIMIT).map(move |()| streams_end.cancel()));
    }
}

impl Replay {
    /// Sends the request to the newest app, until one serves or refuses it. It has paid its quota already.
    pub(super) async fn submit(&self) -> BoxResponse {
        loop {
            // There is none once the process is ending.
            let service = self
                .generation
                .newest
                .upgrade()
                .and_then(|newest| newest.lock().clone());
            let Some(service) = service else {
                return future::pending().await;
            };
            let Ok(response) = service
                .oneshot(self.request.clone().map(|body| Either::Right(body.into())))
                .await;
            if response
                .extensions()
                .get::<Self>()
                .is_none_or(|replay| replay.was_served)
            {
                return response;
            }
        }
    }
}

/// The service at the top, which lasts as long as the process.
#[derive(Clone)]
pub(crate) struct Reloadable<S> {
    latest: watch::Receiver<Routes<S>>,
    /// A connection's own copy, so that a request clones nothing.
    routes: Option<Routes<S>>,
}

impl<S> Reloadable<S> {
    pub(crate) fn new(latest: watch::Receiver<Routes<S>>) -> Self {
        Self {
            latest,
            routes: None,
        }
    }
}

impl<S, B> Service<Request<Incoming>> for Reloadable<S>
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error = Infallible> + Clone,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Either<B, UnsyncBoxBody<Bytes, BoxError>>>;
    type Error = Infallible;
    type Future = ReloadFuture<S::Future>;

    /// Nothing beneath it is ever unready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        self.routes
            .take_if(|_| self.latest.has_changed().unwrap_or(false));
        let routes = self
            .routes
            .get_or_insert_with(|| self.latest.borrow_and_update().clone());
        let request = lingering(request).map(Either::Left);
        match routes
            .other_paths
            .as_ref()
            .and_then(|paths| paths.service_for(request.uri().path()))
        {
            Some(service) => ReloadFuture::Boxed {
                future: service.oneshot(request).boxed(),
            },
            None => ReloadFuture::Called {
                future: routes.endpoint.call(request),
            },
        }
    }
}

pin_project! {
    #[project = Projection]
    pub(crate) enum ReloadFuture<F> {
        Called { #[pin] future: F },
        Boxed { future: BoxFuture<'static, Result<BoxResponse, Infallible>> },
    }
}

impl<F, B> Future for ReloadFuture<F>
where
    F: Future<Output = Result<Response<B>, Infallible>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Either<B, UnsyncBoxBody<Bytes, BoxError>>>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = match self.as_mut().project() {
            Projection::Called { future } => ready!(future.poll(cx))?,
            Projection::Boxed { future } => {
                return future.as_mut().poll(cx).map_ok(|it| it.map(Either::Right));
            }
        };
        let replay = match response.extensions().get::<Replay>() {
            None => return Poll::Ready(Ok(response.map(Either::Left))),
            Some(replay) if replay.was_served => {
                return Poll::Ready(Ok(standing::renewed(boxed(response)).map(Either::Right)));
            }
            Some(replay) => replay.clone(),
        };
        self.set(Self::Boxed {
            future: async move { Ok(standing::renewed(replay.submit().await)) }.boxed(),
        });
        self.poll(cx)
    }
}

/// The service beneath an app's checks.
#[derive(Clone)]
pub(super) struct Handover<S> {
    pub(super) generation: Arc<Generation>,
    pub(super) inner: S,
}

impl<S, B> Service<Request<Full<Bytes>>> for Handover<S>
where
    S: Service<
            Request<Full<Bytes>>,
            Response = Response<B>,
            Error = Infallible,
            Future: Send + 'static,
        >,
    B: Send + 'static,
{
    type Response = Response<ResponseBody<B>>;
    type Error = Infallible;
    type Future = future::Either<
        future::MapOk<S::Future, fn(Response<B>) -> Self::Response>,
        BoxFuture<'static, Result<Self::Response, Infallible>>,
    >;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Full<Bytes>>) -> Self::Future {
        let (message, was_served) = (
            request.extensions().get::<Message>(),
            !self.generation.is_replaced.load(Acquire),
        );
        let is_notification_stream = message.map_or(request.method() == Method::GET, |it| {
            it.method() == "subscriptions/listen"
        });
        if was_served && !is_notification_stream {
            return future::Either::Left(
                self.inner
                    .call(request)
                    .map_ok(|response| response.map(ResponseBody::inner)),
            );
        }
        if is_notification_stream {
            // Events will be added to the reply.
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let message = request.extensions().get().cloned();
        let replay = Replay {
            request: copy_of(&request),
            message,
            generation: Arc::clone(&self.generation),
            was_served,
        };
        let response = was_served.then(|| self.inner.call(request));
        future::Either::Right(Box::pin(async move {
            let mut response = match response {
                Some(response) => response.await?.map(ResponseBody::inner),
                None => Response::new(Bytes::new().into()),
            };
            response.extensions_mut().insert(replay);
            Ok(response)
        }))
    }
}

/// Without anything that this app's checks have concluded.
fn copy_of(request: &Request<Full<Bytes>>) -> Request<Bytes> {
    let (mut head, known) = (request.clone().into_parts().0, request.extensions());
    head.headers.remove(CONTENT_LENGTH);
    head.extensions = Extensions::new();
    known
        .get::<Peer>()
        .map(|&peer| head.extensions.insert(peer));
    known
        .get::<CallStatusSlot>()
        .map(|slot| head.extensions.insert(slot.clone()));
    Request::from_parts(
        head,
        known.get().map(Message::bytes).cloned().unwrap_or_default(),
    )
}

pub(super) fn boxed(
    response: Response<impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>,
) -> BoxResponse {
    response.map(|body| body.map_err(Into::into).boxed_unsync())
}
