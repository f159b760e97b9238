//! The API's client. Each failure becomes a text that tells the model what to do next.

use std::{fmt::Display, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use mcp_edge_service::{Call, Result, layers::Credential};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_SIZE: usize = 1 << 20;
const HOW_TO_SIGN_IN: &str =
    "Call sign_in to get a key, and send it as Authorization: ApiKey <orgId>:<64 hex>.";

pub(crate) struct Api {
    /// Plain HTTP, for an API on the same private network. Any other needs a TLS connector.
    client: Client<HttpConnector, Empty<Bytes>>,
    base_url: String,
}

/// `argument` as one path segment or one query value, whatever it holds.
pub(crate) fn encode(argument: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(argument, RESERVED)
}

impl Api {
    pub(crate) fn new(base_url: &str) -> Self {
        Self {
            client: Client::builder(TokioExecutor::new()).build_http(),
            base_url: base_url.trim_end_matches('/').into(),
        }
    }

    /// Reads `path` in the name of the caller.
    pub(crate) async fn get(&self, path: String, call: Call) -> Result<String> {
        // An ApiKey is the API's own key, so it may go there. A Bearer token was issued for this
        // server, and the MCP specification forbids passing one on.
        let key = match call.credential() {
            Ok(Credential::ApiKey(key)) => key,
            Ok(_) => {
                return Err(format!("This tool takes no Bearer token. {HOW_TO_SIGN_IN}").into());
            }
            Err(_) => {
                return Err(
                    format!("This tool needs a well-formed API key. {HOW_TO_SIGN_IN}").into(),
                );
            }
        };
        let mut headers = call.trace_context();
        headers.insert(header::AUTHORIZATION, key.to_header_value());
        self.send(Method::GET, path, headers).await
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: String,
        headers: HeaderMap,
    ) -> Result<String> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base_url))
            .body(Empty::new())?;
        *request.headers_mut() = headers;
        match tokio::time::timeout(TIMEOUT, self.exchange(request)).await {
            Ok(Ok(response)) if response.status().is_success() => {
                Ok(String::from_utf8_lossy(response.body()).into())
            }
            Ok(Ok(response)) => Err(advice(&response).into()),
            Ok(Err(error)) => {
                // The cause may name internal addresses, so only the operator reads it.
                eprintln!("the API request failed: {error:?}");
                Err("The API gave no usable answer. Try again in a minute.".into())
            }
            Err(_) => Err("The API took too long to answer. Try again in a minute.".into()),
        }
    }

    async fn exchange(&self, request: Request<Empty<Bytes>>) -> Result<Response<Bytes>> {
        let (head, body) = self.client.request(request).await?.into_parts();
        Ok(Response::from_parts(
            head,
            Limited::new(body, MAX_REPLY_SIZE)
                .collect()
                .await?
                .to_bytes(),
        ))
    }
}

fn advice(response: &Response<Bytes>) -> String {
    match response.status() {
        StatusCode::UNAUTHORIZED => format!("The API rejected the key. {HOW_TO_SIGN_IN}"),
        StatusCode::FORBIDDEN => {
            "The key may not read this. Ask the organisation's owner for access.".into()
        }
        StatusCode::NOT_FOUND => {
            "There is no such advisory. Find its id with search_advisories.".into()
        }
        StatusCode::TOO_MANY_REQUESTS => {
            let seconds = response
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            format!(
                "The key's rate limit is reached. Try again in {} seconds.",
                seconds.unwrap_or(60_u32)
            )
        }
        status if status.is_server_error() => {
            format!("The API failed with {status}. Try again in a minute.")
        }
        status => format!("The API refused the request with {status}. Check the arguments."),
    }
}
