//! The paths of an upstream that are not its MCP endpoint, such as those of its own OAuth issuer.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use mcp_edge_layers::{Envelope, ResponseBody};
use tokio::time::timeout;

use super::{HttpProxy, METADATA_REQUEST_TIMEOUT, does_not_answer};
use crate::backend::failure::build_permanent_error;
use crate::backend::{
    failure::failed,
    upstream::http::{
        headers::{add_via, clean_for_client},
        unreachable,
    },
};

/// Far more than a form or a client's registration needs.
const MAX_BODY_SIZE: usize = 1 << 20;

impl HttpProxy {
    /// Forwards a request to the same path at the upstream. Anyone can send one, so it never gets `upstream.headers`.
    pub(crate) async fn pass<B: Body<Error: 'static>>(
        self: Arc<Self>,
        mut request: Request<B>,
    ) -> Result<Response<ResponseBody<Incoming>>, Infallible> {
        let client = &self.server.client;
        // Envelope reads the body of a GET within its limits, and refuses one that holds a JSON-RPC message.
        let method = std::mem::replace(request.method_mut(), Method::GET);
        let envelope = Envelope::new()
            .max_body_size(MAX_BODY_SIZE)
            .budget(client.context.budget.clone());
        let (head, body) = match envelope.read(request).await {
            Ok(request) => request.into_parts(),
            Err(reply) => return Ok(reply.into_response().map(ResponseBody::from)),
        };
        let body: Bytes = body.collect().await?.to_bytes();
        let forwarded = async {
            let target = head
                .uri
                .path_and_query()
                .map_or("/", |target| target.as_str());
            let url = client
                .origin
                .url_of(target)
                .map_err(|_| build_permanent_error("has no such URL"))?;
            let mut headers = client.passed_headers(&head.headers, &head.extensions);
            add_via(&mut headers, head.version);
            let reply = client.origin.send(method, url, headers, body);
            timeout(METADATA_REQUEST_TIMEOUT, reply)
                .await
                .map_err(|_| does_not_answer())?
                .map_err(unreachable)
        };
        Ok(match forwarded.await {
            Ok(reply) => {
                let (mut reply, body) = reply.into_parts();
                clean_for_client(&mut reply.headers);
                let mut response = Response::new(ResponseBody::inner(body));
                (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
                response
            }
            Err(error) => failed(None, StatusCode::BAD_GATEWAY, error).map(ResponseBody::from),
        })
    }
}
