//! All that the backend lists to one caller, before the policy.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use http::Request;
use http_body_util::{BodyExt, Full};
use mcp_edge_layers::{
    Caller, Locate, Message, Principal, Revision, code,
    method::{Kind, LISTS, ListShape},
    wire::{Frame, meta, to_value},
};
use mcp_edge_service::BoxError;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::App;
use crate::backend::{merge::Omissions, proxy::ReplyWatch};

const MAX_PAGES: usize = 1000;

pub(crate) struct Catalog {
    pub(crate) entries: Vec<(Kind, String)>,
    /// The tools that `include` or `exclude` leaves out.
    pub(crate) excluded: Vec<String>,
    /// Each server that gave no list, and each operation that gives no tool, with the cause.
    pub(crate) failures: Vec<String>,
    /// The names of those servers.
    pub(crate) unlisted: Vec<String>,
    /// Each `exclude` pattern that matches no tool, after its server's name.
    pub(crate) unused_excludes: Vec<(String, String)>,
    pub(crate) name_resolver: Option<Arc<dyn Locate>>,
}

impl App {
    pub(crate) async fn catalog(&self, principal: Option<&Principal>) -> anyhow::Result<Catalog> {
        let (mut entries, omissions) = (Vec::new(), Omissions::default());
        for ListShape {
            method,
            key,
            name_key: name,
            kind,
        } in LISTS
        {
            let mut params = json!({});
            for page_number in 1.. {
                let mut response = self.ask(method, params, principal, &omissions).await?;
                match &response["error"] {
                    Value::Null => {}
                    error if error["code"] == code::METHOD_NOT_FOUND => break,
                    error => {
                        let (_, failures) = omissions.take();
                        let causes = failures
                            .iter()
                            .map(|(server, cause)| format!("; server {server}: {cause}"));
                        bail!(
                            "{method} failed: {}{}",
                            error["message"],
                            causes.collect::<String>()
                        );
                    }
                }
                let items = response["result"][key].as_array().into_iter().flatten();
                entries
                    .extend(items.filter_map(|item| Some((kind, item[name].as_str()?.to_owned()))));
                let cursor = response["result"]["nextCursor"].take();
                if cursor.as_str().is_none_or(str::is_empty) {
                    break;
                }
                ensure!(
                    page_number < MAX_PAGES,
                    "{method} has more than {MAX_PAGES} pages"
                );
                params = json!({"cursor": cursor});
            }
        }
        let (mut excluded, unlisted) = omissions.take();
        let mut failures: Vec<_> = unlisted
            .iter()
            .map(|(server, cause)| format!("server {server}: {cause}"))
            .collect();
        for (server, left_out) in self.backend.left_out() {
            let merged = |own: &String| {
                self.namespace
                    .as_ref()
                    .map_or(own.clone(), |it| it.name_for(server, own))
            };
            excluded.extend(left_out.excluded.iter().map(merged));
            failures.extend(left_out.failed.iter().cloned());
        }
        Ok(Catalog {
            entries,
            excluded,
            failures,
            unlisted: unlisted.into_keys().collect(),
            unused_excludes: self.backend.find_unused_excludes(),
            name_resolver: self.backend.name_resolver(),
        })
    }

    /// As a client that can answer questions, to which some servers show more.
    async fn ask(
        &self,
        method: &str,
        mut params: Value,
        principal: Option<&Principal>,
        omissions: &Omissions,
    ) -> anyhow::Result<Value> {
        params["_meta"] = json!({
            meta::PROTOCOL_VERSION: Revision::LATEST,
            meta::CLIENT_INFO: {"name": "mcp-edge tools", "version": env!("CARGO_PKG_VERSION")},
            meta::CLIENT_CAPABILITIES: {"elicitation": {"form": {}, "url": {}}, "sampling": {}},
        });
        let body = Frame::request(Some("1"), method, Some(&params.to_string()));
        let message = Message::parse(body.into(), Revision::LATEST)
            .ok()
            .context("a server's cursor is too large")?;
        let caller = principal.map_or(IpAddr::from(Ipv4Addr::LOCALHOST).into(), |it| {
            Caller::Principal(it.owner().to_owned().into())
        });
        let mut request = Request::post(self.config.endpoint_path())
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", Revision::LATEST.as_str())
            .header("mcp-method", method)
            .extension(message.clone())
            .extension(caller)
            .extension(omissions.clone());
        if let Some(principal) = principal {
            request = request.extension(principal.clone());
        }
        let (head, body) = self
            .backend
            .service()
            .oneshot(request.body(Full::new(message.bytes().clone()))?)
            .await?
            .into_parts();
        let body = body
            .collect()
            .await
            .map_err(|error: BoxError| anyhow::anyhow!(error))?
            .to_bytes();
        let response = ReplyWatch::new(&head.headers, ReplyWatch::NAMES)
            .see(&body)
            .and_then(Result::ok);
        response.map(|it| to_value(it.text())).with_context(|| {
            format!(
                "{method} got HTTP {}, and no JSON-RPC response",
                head.status
            )
        })
    }
}
