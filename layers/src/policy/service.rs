//! The service and the future that apply a policy.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG},
};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{
    DeferredChecks, FilteredBody, Kind, LAYER, Policy, Settings, body::State, list::ListFilter,
    rules::PolicyDecision,
};
use crate::{
    envelope::{Message, Permissions},
    guard::{GuardFuture, RefusedBy, ResponseBody, release::release},
    protocol::{
        header::is_encoded,
        method::{MethodKind, classify_method},
    },
    wire::EventDecoder,
};

/// The service that refuses what a [`Policy`] denies, and filters lists.
#[derive(Clone, Debug)]
pub struct PolicyService<S> {
    settings: Option<Arc<Settings>>,
    inner: S,
}

impl<S> PolicyService<S> {
    /// For use beneath an [`Envelope`](crate::Envelope). Without a policy, every request passes.
    pub(crate) fn new(policy: Option<&Policy>, inner: S) -> Self {
        Self {
            settings: policy.map(|policy| Arc::clone(&policy.0)),
            inner,
        }
    }
}

impl<S, ReqBody, ResBody> Service<Request<ReqBody>> for PolicyService<S>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>> + Clone,
{
    type Response = Response<ResponseBody<FilteredBody<ResBody>>>;
    type Error = S::Error;
    type Future = GuardFuture<FilterFuture<S::Future>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let Some(settings) = &self.settings else {
            return GuardFuture::passed(FilterFuture {
                inner: self.inner.call(request),
                filter: None,
            });
        };
        let (mut head, body) = request.into_parts();
        // Before the decision, since another request may resolve the name in between.
        let is_provisional = settings.has_unresolved_name(&head);
        let filters = match settings.decide(&head) {
            Ok(filters) => filters,
            Err(reply) => {
                release(&mut self.inner);
                return GuardFuture::replied(reply);
            }
        };
        if is_provisional {
            let settings = Arc::clone(settings);
            DeferredChecks::push(&mut head, |head| async move {
                settings
                    .decide(&head)
                    .map(drop)
                    .map_err(|reply| reply.into_response().into())
            });
        }
        let greets = || {
            head.extensions
                .get::<Message>()
                .is_some_and(|it| classify_method(it.method()) == MethodKind::Handshake)
        };
        if settings.rules.govern(Kind::Resource) || greets() {
            let (settings, principal) = (Arc::clone(settings), head.extensions.get().cloned());
            let allows = move |kind, name: &str| {
                matches!(
                    settings.rules.decide_on(kind, name, principal.as_ref()),
                    PolicyDecision::Allowed
                )
            };
            head.extensions.insert(Permissions::new(allows));
        }
        let filter = filters.then(|| {
            // A compressed list could not be read.
            head.headers.remove(ACCEPT_ENCODING);
            ListFilter {
                settings: Arc::clone(settings),
                principal: head.extensions.get().cloned(),
                permissions: head.extensions.get().cloned(),
                request: head.extensions.get().cloned(),
            }
        });
        GuardFuture::passed(FilterFuture {
            inner: self.inner.call(Request::from_parts(head, body)),
            filter,
        })
    }
}

pin_project! {
    /// The future of a response whose lists may need filtering.
    #[derive(Debug)]
    pub struct FilterFuture<F> {
        #[pin]
        inner: F,
        filter: Option<ListFilter>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for FilterFuture<F> {
    type Output = Result<Response<FilteredBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.inner.poll(cx))?;
        Poll::Ready(Ok(match this.filter.take() {
            Some(filter) if response.status().is_success() => filtered(response, filter),
            _ => response.map(FilteredBody::untouched),
        }))
    }
}

fn filtered<B>(mut response: Response<B>, filter: ListFilter) -> Response<FilteredBody<B>> {
    // Matched as leniently as clients do.
    let is_stream = response
        .headers()
        .get_all(CONTENT_TYPE)
        .iter()
        .any(|value| {
            String::from_utf8_lossy(value.as_bytes())
                .to_ascii_lowercase()
                .contains("text/event-stream")
        });
    if !is_stream && filter.request.is_none() {
        return response.map(FilteredBody::untouched);
    }
    let headers = response.headers_mut();
    headers.remove(CONTENT_LENGTH);
    headers.remove(ETAG);
    let state = if is_encoded(headers) {
        headers.remove(CONTENT_ENCODING);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *response.status_mut() = StatusCode::BAD_GATEWAY;
        response.extensions_mut().insert(RefusedBy(LAYER));
        State::Unreadable
    } else if is_stream {
        State::Events(EventDecoder::new(filter.settings.max_list_size))
    } else {
        State::Json(Vec::new())
    };
    response.map(|body| FilteredBody::new(body, filter, state))
}
