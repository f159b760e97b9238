//! The limits on admitted calls: how many at once, for how long, and with how many bytes of replies.

mod admitted;
mod body;

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use mcp_edge_layers::{
    Message, ResponseBody,
    envelope::{ByteBudget, FairSemaphore},
    header::{has_media_type, is_encoded},
};
use mcp_edge_service::{BoxError, CancellationToken};
use pin_project_lite::pin_project;
use tower::Service;

use self::{admitted::AdmittedRequest, body::HeldBody};
use super::memory::MemoryWatch;
use crate::config::Limits;

pub(crate) struct Capacity {
    pub(crate) memory: MemoryWatch,
    pub(crate) calls: FairSemaphore,
    pub(crate) streams: FairSemaphore,
    call_timeout: Duration,
    budget: ByteBudget,
    drain: CancellationToken,
}

impl Capacity {
    pub(crate) fn new(
        limits: &Limits,
        memory: MemoryWatch,
        budget: ByteBudget,
        drain: CancellationToken,
    ) -> Arc<Self> {
        let (calls, streams) = (
            FairSemaphore::new(limits.calls.get()),
            FairSemaphore::new(limits.streams.get()),
        );
        Arc::new(Self {
            memory,
            calls,
            streams,
            call_timeout: limits.call_timeout.0,
            budget,
            drain,
        })
    }

    pub(crate) fn around<S>(self: &Arc<Self>, inner: S) -> CapacityService<S> {
        CapacityService {
            capacity: Arc::clone(self),
            inner,
        }
    }
}

#[derive(Clone)]
pub(crate) struct CapacityService<S> {
    capacity: Arc<Capacity>,
    inner: S,
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for CapacityService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>, Error = Infallible>,
    ResBody: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Response = Response<HeldBody<ResBody>>;
    type Error = Infallible;
    type Future = CapacityFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let call = AdmittedRequest::new(&self.capacity, &request);
        // A cancellation, or an answer that a call waits for, frees a permit and so is exempt.
        let makes_room = || {
            let message = request.extensions().get::<Message>();
            message
                .is_some_and(|message| matches!(message.method(), "" | "notifications/cancelled"))
        };
        let inner = (call.has_capacity() || makes_room()).then(|| self.inner.call(request));
        CapacityFuture {
            inner,
            call: Some(call),
        }
    }
}

pin_project! {
    pub(crate) struct CapacityFuture<F> {
        // `None` if there was no room.
        #[pin]
        inner: Option<F>,
        call: Option<AdmittedRequest>,
    }
}

impl<F, B> Future for CapacityFuture<F>
where
    F: Future<Output = Result<Response<B>, Infallible>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Output = Result<Response<HeldBody<B>>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let call = this.call.as_mut().expect("polled after completion");
        let response = match this.inner.as_pin_mut().map(|inner| inner.poll(cx)) {
            Some(Poll::Ready(Ok(response))) => response.map(ResponseBody::inner),
            Some(Poll::Pending) => ready!(call.poll_overdue(cx)).map(ResponseBody::from),
            None => call.build_overloaded_response().map(ResponseBody::from),
        };
        let (head, body) = response.into_parts();
        let mut body = HeldBody::start(body, call, cx);
        if let Some(mut call) = this.call.take().filter(|_| body.has_more()) {
            call.takes_events =
                has_media_type(&head.headers, "text/event-stream") && !is_encoded(&head.headers);
            body.limit(call);
        }
        Poll::Ready(Ok(Response::from_parts(head, body)))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body::Frame;
    use http_body_util::{BodyExt, StreamBody};
    use tower::{ServiceExt, service_fn};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn when_memory_is_short_only_a_caller_with_many_calls_yields() {
        let (limits, is_short) = (Limits::default(), CancellationToken::new());
        let measure = is_short.clone();
        let memory =
            MemoryWatch::measuring(&limits, move || usize::from(measure.is_cancelled()) << 30);
        let capacity = Capacity::new(
            &limits,
            memory,
            ByteBudget::new(1 << 20),
            CancellationToken::new(),
        );
        let service = capacity.around(service_fn(async |_: Request<()>| {
            let frames =
                (0..9).map(|_| Ok::<_, Infallible>(Frame::data(Bytes::from(vec![0; 9000]))));
            Ok(Response::new(StreamBody::new(stream::iter(frames))))
        }));
        let call = async |caller: &str| {
            let request = Request::post("/")
                .extension(mcp_edge_layers::Caller::Named(caller.into()))
                .body(());
            service.clone().oneshot(request.unwrap()).await.unwrap()
        };
        let mut held = futures_util::future::join_all(["greedy"; 20].map(call)).await;
        is_short.cancel();
        tokio::time::sleep(Duration::from_secs(1)).await;

        assert_eq!(call("greedy").await.status(), 503);
        assert!(
            held.remove(0)
                .collect()
                .await
                .unwrap_err()
                .to_string()
                .contains("short of memory")
        );
        assert_eq!(
            call("modest")
                .await
                .collect()
                .await
                .unwrap()
                .to_bytes()
                .len(),
            81_000
        );
    }
}
