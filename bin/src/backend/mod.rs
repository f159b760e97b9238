//! What answers the calls that the stack admits.

// Each module depends only on those below it, and on the types here.
mod aliases;

mod plan;

pub(crate) mod builtin;
pub(crate) mod merge;
mod openapi;
pub(crate) mod proxy;

pub(crate) mod upstream;

mod source;

mod credentials;
mod deferred_checks;
pub(crate) mod failure;
mod gauges;
mod owner;
mod personal;
mod selection;

mod names;

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::{Either, Full};
use mcp_edge_layers::ResponseBody;
use mcp_edge_service::{Call, EventStream, McpService, Route};
use tower::{Service, ServiceExt, service_fn, util};

pub(crate) use self::{gauges::Gauges, plan::Plan};
use self::{
    merge::Merge,
    plan::Settings,
    proxy::{HttpProxy, ProxyBody},
    selection::Selection,
    source::{OmittedOperations, Source},
    upstream::{Context, WaitingCalls, http::HttpServer},
};

pub(crate) type BackendBody = Either<ResponseBody<EventStream>, ResponseBody<ProxyBody>>;

#[derive(Clone)]
pub(crate) struct Backend {
    endpoint: Serving,
    servers: Vec<Server>,
    /// For session ids where no key is configured. It lasts as long as the process.
    generated_key: Arc<[u8]>,
}

#[derive(Clone)]
enum Serving {
    /// A server that keeps nothing between calls, and so gives no sessions.
    Stateless(McpService),
    Service(McpService, Option<Arc<Merge>>),
    /// With the key that ties session ids to principals, where there are any.
    Proxy(Arc<HttpProxy>, Option<Arc<[u8]>>),
}

/// A server that has been started.
#[derive(Clone)]
struct Server {
    name: String,
    /// What stands before its tools' own names.
    prefix: String,
    /// What it was started with. A reload keeps it if they are the same.
    settings: Arc<Settings>,
    handler: Route,
    source: Arc<dyn Source>,
    http: Option<Arc<HttpServer>>,
    tools: Selection,
    waiting: WaitingCalls,
    context: Context,
}

/// Whether calls can be served, and each merged server's name with whether it is up.
pub(crate) type Readiness = (bool, Vec<(String, bool)>);

/// Whether a request for a list asks for a later page.
fn has_cursor(call: &Call) -> bool {
    call.message()
        .param("cursor")
        .is_some_and(|json| !matches!(json, "null" | r#""""#))
}

impl Backend {
    pub(crate) fn service(
        &self,
    ) -> impl Service<
        Request<Full<Bytes>>,
        Response = Response<BackendBody>,
        Error = Infallible,
        Future: Send,
    > + Clone
    + Send
    + Sync
    + use<> {
        match self.endpoint.clone() {
            Serving::Stateless(service) | Serving::Service(service, _) => util::Either::Left(
                ServiceExt::<Request<Full<Bytes>>>::map_response(service, |response| {
                    response.map(Either::Left)
                }),
            ),
            Serving::Proxy(proxy, _) => util::Either::Right(service_fn(move |request| {
                Arc::clone(&proxy).serve(request).boxed()
            })),
        }
    }

    pub(crate) fn proxy(&self) -> Option<&Arc<HttpProxy>> {
        if let Serving::Proxy(proxy, _) = &self.endpoint {
            Some(proxy)
        } else {
            None
        }
    }

    fn merge(&self) -> Option<&Merge> {
        if let Serving::Service(_, merge) = &self.endpoint {
            merge.as_deref()
        } else {
            None
        }
    }

    pub(crate) fn session_count(&self) -> usize {
        match &self.endpoint {
            Serving::Stateless(service) | Serving::Service(service, _) => service.session_count(),
            Serving::Proxy(proxy, _) => proxy.session_count(),
        }
    }

    pub(crate) async fn readiness(&self) -> Readiness {
        match (self.merge(), self.servers.first()) {
            (Some(merge), _) => {
                let servers = merge.readiness().await;
                (servers.iter().any(|(_, is_ready)| *is_ready), servers)
            }
            (_, Some(server)) => (server.source.is_ready().await, Vec::new()),
            (_, None) => (true, Vec::new()),
        }
    }

    /// What each server knows that it leaves out, with the server's index.
    pub(crate) fn left_out(&self) -> impl Iterator<Item = (usize, &OmittedOperations)> {
        self.servers
            .iter()
            .enumerate()
            .filter_map(|(at, server)| Some((at, server.source.left_out()?)))
    }

    pub(crate) fn shares_a_server_with(&self, other: &Self) -> bool {
        self.servers.iter().any(|server| other.runs(server))
    }

    pub(crate) fn retire_all_but(&self, next: &Self) {
        self.servers
            .iter()
            .filter(|server| !next.runs(server))
            .for_each(|server| server.context.retire());
    }

    fn runs(&self, server: &Server) -> bool {
        self.servers
            .iter()
            .any(|own| Arc::ptr_eq(&own.settings, &server.settings))
    }
}
