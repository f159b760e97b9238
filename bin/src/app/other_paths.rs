//! The way of a request to one of `upstream.pass_paths`, which has the checks that apply to any HTTP request.

mod credentials;

use std::sync::Arc;

use http::{Method, Request};
use mcp_edge_layers::{CallerSource, Checks, MethodGuard, Quota, RateLimit};
use tower::{ServiceBuilder, ServiceExt, service_fn};

use self::credentials::CredentialFilter;
use super::{
    reload::{BoxService, RequestBody, boxed},
    stack::{hosts, origins},
};
use crate::{backend::proxy::HttpProxy, config::Config};

#[derive(Clone)]
pub(crate) struct OtherPaths {
    paths: Arc<[String]>,
    service: BoxService,
    limit: RateLimit,
}

impl OtherPaths {
    pub(super) fn new(
        config: &Config,
        public_url: &str,
        callers: &CallerSource,
        proxy: &Arc<HttpProxy>,
        last: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let (origins, proxy) = (
            origins(config)?.with_hosts(hosts(config)?),
            Arc::clone(proxy),
        );
        let quota = config
            .rate_limit
            .default
            .0
            .unwrap_or(Quota::per_second(u32::MAX));
        let mut limit = RateLimit::new(callers.clone()).quota(quota);
        if let Some(last) = last {
            limit = limit.continuing(&last.limit);
        }
        let filter = Arc::new(CredentialFilter::new(config, public_url));
        let service = ServiceBuilder::new()
            .layer(Checks::new().then(hosts(config)?).then(origins.clone()))
            .option_layer(origins.cors())
            .layer(MethodGuard::widened_to([
                Method::GET,
                Method::HEAD,
                Method::PUT,
                Method::DELETE,
                Method::OPTIONS,
            ]))
            .layer(limit.clone().headers_only())
            .map_request(move |mut request: Request<RequestBody>| {
                filter.remove_credentials(request.headers_mut());
                request
            })
            .service(service_fn(move |request| Arc::clone(&proxy).pass(request)));
        let paths = config
            .upstream
            .pass_paths
            .iter()
            .map(|path| path.0.clone())
            .collect();
        Ok(Self {
            paths,
            limit,
            service: BoxService::new(service.map_response(boxed)),
        })
    }

    pub(super) fn service_for(&self, path: &str) -> Option<BoxService> {
        self.paths
            .iter()
            .any(|known| known == path)
            .then(|| self.service.clone())
    }
}
