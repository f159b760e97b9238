//! Several handlers as one: each call goes to the server that its name leads to, and each list has them all.

// Each module depends only on those below it, and on the type here.
mod aliases;
mod arguments;
mod discovery;
mod listen;
mod lists;

mod forward;

mod listed_uris;

mod fetch;

mod member;

mod cache;

mod listing;

mod links;
mod namespace;
mod repair;
mod returned_uris;

use std::sync::Arc;

pub(crate) use self::{fetch::Omissions, namespace::Namespace};
use self::{listing::List, member::Member};
use super::{Server, deferred_checks::run_deferred_checks, upstream::ROOTS_CHANGED};
use futures_util::future::join_all;
use mcp_edge_layers::{
    code,
    policy::DeferredChecks,
    wire::{RawObject, quote, unquote},
};
use mcp_edge_service::{Call, Error, Outcome};
use serde_json::json;
use tokio::time::timeout;

pub(crate) struct Merge {
    namespace: Arc<Namespace>,
    members: Vec<Arc<Member>>,
}

impl Merge {
    /// `servers` are in the order of `namespace`. One that is as it was in `last` keeps its lists.
    pub(super) fn new(
        namespace: Arc<Namespace>,
        servers: Vec<Server>,
        last: Option<&Self>,
    ) -> Self {
        let member = |(index, server): (usize, Server)| {
            let known = last
                .filter(|last| last.namespace == namespace)
                .map(|last| &last.members[index]);
            let same = known.filter(|it| {
                Arc::ptr_eq(&it.server.settings, &server.settings)
                    && it.server.tools == server.tools
            });
            same.map_or_else(
                || Member::new(server, Arc::clone(&namespace), index).into(),
                Arc::clone,
            )
        };
        Self {
            members: servers.into_iter().enumerate().map(member).collect(),
            namespace,
        }
    }

    /// Each server's name, and whether it is up.
    pub(super) async fn readiness(&self) -> Vec<(String, bool)> {
        join_all(
            self.members
                .iter()
                .map(async |member| (member.server.name.clone(), member.is_ready().await)),
        )
        .await
    }

    pub(super) fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub(super) async fn serve(self: Arc<Self>, call: Call) -> Result<Outcome, Error> {
        let call = self.unprefix_arguments(call).await?;
        self.route_call(call).await
    }

    /// Serves a call that has passed [`unprefix_arguments`](Self::unprefix_arguments).
    pub(super) async fn route_call(&self, call: Call) -> Result<Outcome, Error> {
        match (call.method(), call.message().is_request()) {
            ("tools/call", true) => self.use_named(&call, List::Tools).await,
            _ => Box::pin(self.serve_other(&call)).await,
        }
    }

    async fn serve_other(&self, call: &Call) -> Result<Outcome, Error> {
        match (call.method(), call.message().is_request()) {
            ("prompts/get", true) => self.use_named(call, List::Prompts).await,
            ("resources/read", true) => self.read(call).await,
            ("completion/complete", true) => self.complete(call).await,
            ("server/discover", true) => Ok(self.discover(call).await),
            ("subscriptions/listen", true) => self.listen(call).await,
            ("resources/subscribe" | "resources/unsubscribe", true) => {
                self.change_subscription(call).await
            }
            ("logging/setLevel", true) | (ROOTS_CHANGED, false) => {
                Ok(self.notify_active_servers(call).await)
            }
            (method, is_request) => match List::WITH_ENTRIES
                .into_iter()
                .find(|list| list.method() == method)
            {
                Some(list) if is_request => self.list(call, list).await,
                // Nothing says which server it is meant for.
                _ => Err(Error::method_not_found()),
            },
        }
    }

    /// A legacy server accepts or rejects the request itself. The session's stream then listens for the updates, as
    /// with any handler that lacks these methods.
    async fn change_subscription(&self, call: &Call) -> Result<Outcome, Error> {
        let uri = call
            .message()
            .param("uri")
            .and_then(unquote)
            .unwrap_or_default();
        let outcome = match self.server_of_uri(&uri) {
            Ok((member, own)) => member.forward_call(call, "uri", quote(&own)).await,
            Err(error) => Err(error),
        };
        match outcome {
            Err(error) if call.method() == "resources/subscribe" => Err(error),
            _ => Err(Error::method_not_found()),
        }
    }

    async fn use_named(&self, call: &Call, list: List) -> Result<Outcome, Error> {
        let (member, own) = self
            .server_of_name(call, list, call.message().name().unwrap_or_default())
            .await?;
        member.forward_call(call, "name", quote(&own)).await
    }

    async fn read(&self, call: &Call) -> Result<Outcome, Error> {
        let uri = call.message().name().unwrap_or_default();
        let (member, own) = self.server_of_uri(uri)?;
        let outcome = member.forward_call(call, "uri", quote(&own)).await;
        outcome.map_err(|error| {
            if error.code() == code::METHOD_NOT_FOUND {
                Error::resource_not_found(uri)
            } else {
                error
            }
        })
    }

    async fn complete(&self, call: &Call) -> Result<Outcome, Error> {
        let reference = call
            .message()
            .param("ref")
            .and_then(RawObject::parse)
            .unwrap_or_default();
        // Written anew, so that it names nothing but what was routed.
        let (member, reference) = match (
            reference.string("type").as_deref(),
            reference.string("name"),
            reference.string("uri"),
        ) {
            (Some("ref/prompt"), Some(name), _) => {
                let (member, own) = self.server_of_name(call, List::Prompts, &name).await?;
                (member, json!({"type": "ref/prompt", "name": *own}))
            }
            (Some("ref/resource"), _, Some(uri)) => {
                let (member, own) = self.server_of_uri(&uri)?;
                (member, json!({"type": "ref/resource", "uri": own}))
            }
            _ => {
                return Err(Error::invalid_params(
                    "params.ref names no prompt or resource. Send ref/prompt or ref/resource.",
                ));
            }
        };
        match member
            .forward_call(call, "ref", reference.to_string())
            .await
        {
            // We declare the capability for every server.
            Err(error) if error.code() == code::METHOD_NOT_FOUND => {
                Ok(Outcome::parse(r#"{"completion":{"values":[]}}"#).expect("it is an object"))
            }
            outcome => outcome,
        }
    }

    /// Only a name that a server has listed leads to it, so a lenient one cannot be reached by another spelling.
    async fn server_of_name(
        &self,
        call: &Call,
        list: List,
        name: &str,
    ) -> Result<(&Arc<Member>, Arc<str>), Error> {
        let unknown = || {
            let kind = if list == List::Tools {
                "tool"
            } else {
                "prompt"
            };
            Error::invalid_params(format!("Unknown {kind}. See {}.", list.method()))
        };
        // Taken first: they hold the request's body, which the side calls of a list would retain.
        let checks = DeferredChecks::take(call.extensions());
        let member = &self.members[self.namespace.server_of_name(name).ok_or_else(unknown)?];
        let own = match member.own_name(list, name) {
            Some(own) => own,
            None => {
                // The tool may be newer than the list that is kept.
                let key = (member.view_of(call), list);
                member.cache.make_stale(&key);
                Box::pin(member.list(call, &key))
                    .await
                    .map_err(|error| member.error_for_client(error))?;
                member.own_name(list, name).ok_or_else(unknown)?
            }
        };
        run_deferred_checks(checks).await?;
        Ok((member, own))
    }

    fn server_of_uri(&self, uri: &str) -> Result<(&Arc<Member>, String), Error> {
        let (server, own) = self
            .namespace
            .server_of_uri(uri)
            .ok_or_else(|| Error::resource_not_found(uri))?;
        Ok((&self.members[server], own.into()))
    }

    /// The others are given a session's state when it first uses them.
    async fn notify_active_servers(&self, call: &Call) -> Outcome {
        let in_use = self
            .members
            .iter()
            .filter(|member| member.server.source.is_used_by(call));
        join_all(in_use.map(|member| {
            timeout(
                member.listening.get_timeout(),
                member.server.handler.run(call.clone()),
            )
        }))
        .await;
        Outcome::empty()
    }
}
