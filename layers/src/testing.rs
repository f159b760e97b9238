//! Helpers for the unit tests.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, request::Builder};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tower::{Layer, Service, ServiceExt, service_fn, util::BoxCloneService};

/// The body with which the inner service answers.
pub(crate) const PASSED: &str = "passed";

pub(crate) type Inner = BoxCloneService<Request<Full<Bytes>>, Response<Full<Bytes>>, Infallible>;

/// A service that answers [`PASSED`], with the request's head in the response's extensions.
pub(crate) fn inner() -> Inner {
    BoxCloneService::new(service_fn(async |request: Request<Full<Bytes>>| {
        Ok(Response::builder()
            .extension(request.into_parts().0)
            .body(Full::from(PASSED))
            .unwrap())
    }))
}

pub(crate) fn post() -> Builder {
    Request::post("/mcp")
}

pub(crate) fn send<L, B>(layer: &L, request: Builder) -> Response<Bytes>
where
    L: Layer<
            Inner,
            Service: Service<Request<Full<Bytes>>, Response = Response<B>, Error = Infallible>,
        >,
    B: Body<Error: std::fmt::Debug>,
{
    call(layer.layer(inner()), request.body(Full::default()).unwrap())
}

/// Calls a service that never has to wait.
pub(crate) fn call<S, B>(service: S, request: Request<Full<Bytes>>) -> Response<Bytes>
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error = Infallible>,
    B: Body<Error: std::fmt::Debug>,
{
    let Ok(response) = service.oneshot(request).now_or_never().unwrap();
    response.map(|body| body.collect().now_or_never().unwrap().unwrap().to_bytes())
}

pub(crate) fn json(response: &Response<Bytes>) -> Value {
    serde_json::from_slice(response.body()).unwrap()
}

pub(crate) fn message(response: &Response<Bytes>) -> String {
    json(response)["error"]["message"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// A request with no envelope and no `Mcp-*` header.
#[cfg(feature = "envelope")]
pub(crate) fn legacy(method: &str, params: Value) -> Request<Full<Bytes>> {
    let body = serde_json::json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    post().body(body.to_string().into()).unwrap()
}

/// A correct request of revision 2026-07-28.
#[cfg(feature = "envelope")]
pub(crate) fn modern(method: &str, mut params: Value) -> Request<Full<Bytes>> {
    let meta = params["_meta"].take();
    params["_meta"] = serde_json::json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    // The caller's own `_meta` overrides keys, and removes those that it sets to null.
    for (key, value) in meta.as_object().into_iter().flatten() {
        params["_meta"][format!("io.modelcontextprotocol/{key}")] = value.clone();
    }
    params["_meta"]
        .as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    let name = params["name"]
        .as_str()
        .or(params["uri"].as_str())
        .map(crate::wire::encode_header_value);
    let mut request = with_header(legacy(method, params), "mcp-method", method);
    request
        .headers_mut()
        .extend(name.map(|name| (crate::protocol::header::NAME.clone(), name)));
    with_header(request, "mcp-protocol-version", "2026-07-28")
}

#[cfg(feature = "envelope")]
pub(crate) fn with_header<B>(
    mut request: Request<B>,
    name: &'static str,
    value: &str,
) -> Request<B> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}
