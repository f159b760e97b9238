//! From a message of either era to a handler, and from its outcome to a response of that era.
//!
//! Nothing here reads or writes HTTP.

mod cancellation;
mod downgrade;
mod handshake;
mod render;
mod rounds;
mod running;
mod settings;
mod standing;
mod structured;

use std::sync::Arc;

use mcp_edge_layers::{
    Message, code,
    envelope::Permissions,
    method::{self, Eras, MethodKind},
    wire::meta,
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::{
    cancellation::Cancellations,
    render::{Rendered, render},
    running::{Running, Step},
    standing::build_listen_request,
};
use crate::call::{
    Call, Error, LogLevel, Outcome, Route, Subscriptions,
    route::{BoxOutcome, settled},
};

#[derive(Clone, Debug)]
pub(crate) struct Dispatcher {
    pub(crate) handler: Route,
    /// The JSON text of the `serverInfo` in each modern result.
    pub(crate) server_info: Option<String>,
    pub(crate) legacy_log_level: LogLevel,
    pub(crate) drain: CancellationToken,
    pub(crate) cancellations: Arc<Cancellations>,
    /// Whether every cacheable result for a verified caller is private.
    pub(crate) is_private_for_principals: bool,
}

impl Dispatcher {
    pub(crate) fn new(handler: Route, server_info: Option<String>) -> Self {
        let drain = CancellationToken::new();
        Self {
            handler,
            server_info,
            legacy_log_level: LogLevel::Info,
            drain,
            cancellations: Arc::default(),
            is_private_for_principals: false,
        }
    }

    /// The least severe log message that the sender of `message` gets.
    pub(crate) fn log_level(&self, message: &Message) -> Result<Option<LogLevel>, Error> {
        if !message.revision().is_modern() {
            return Ok(Some(self.legacy_log_level));
        }
        message
            .meta(meta::LOG_LEVEL)
            .map(serde_json::from_str)
            .transpose()
            .map_err(|_| {
                let key = meta::LOG_LEVEL;
                let text = format!(
                    "Invalid _meta envelope: \"{key}\" is no log level. Send one such as \"info\"."
                );
                Error::new(code::INVALID_PARAMS, text)
            })
    }

    /// Answers what only a legacy client asks, and gives the rest to the handler.
    fn dispatch(&self, call: Call) -> BoxOutcome {
        let message = call.message();
        let (name, is_modern) = (message.method(), message.revision().is_modern());
        let other_era = if is_modern {
            Eras::Legacy
        } else {
            Eras::Modern
        };
        let (empty, not_found) = (
            || settled(Ok(Outcome::empty())),
            || settled(Err(Error::method_not_found())),
        );
        let (handler, method) = (|| self.handler.clone(), method::named(name));
        match (name, call.session()) {
            _ if method.is_some_and(|method| method.eras == other_era) => not_found(),
            (
                "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe",
                Some(session),
            ) => Box::pin(settings::change(handler(), call.clone(), session.clone())),
            ("", Some(session)) => {
                session.receive_response(message);
                empty()
            }
            ("ping" | "logging/setLevel", _) => empty(),
            ("initialize", _) => {
                let discovery = self.handler.run(call.clone());
                Box::pin(async move { Ok(handshake::initialize_result(&discovery.await?, &call)) })
            }
            ("subscriptions/listen", _) if message.is_request() => {
                let (listen, drain) = (self.handler.run(call.clone()), self.drain.child_token());
                let ending = move || Ok(Subscriptions::ending(call.message()));
                Box::pin(async move {
                    drain
                        .run_until_cancelled(listen)
                        .await
                        .unwrap_or_else(ending)
                })
            }
            // Streams need an id, subscriptions need a session, and responses need a request from us.
            ("subscriptions/listen" | "resources/subscribe" | "resources/unsubscribe" | "", _) => {
                not_found()
            }
            ("notifications/cancelled", _) if !message.is_request() => {
                self.cancellations.cancel(&call);
                empty()
            }
            (_, Some(session))
                if method.is_some_and(|method| matches!(method.kind, MethodKind::Invoke(_))) =>
            {
                self.cancellations.register(
                    &call,
                    Box::pin(rounds::run_all_rounds(
                        handler(),
                        call.clone(),
                        session.clone(),
                    )),
                )
            }
            // A modern client cancels by closing its stream, which drops the handler's future.
            _ if !is_modern && message.is_request() => self
                .cancellations
                .register(&call, self.handler.run(call.clone())),
            // A handler may not know that a principal or a policy's rule decided on this request.
            _ if method.is_some_and(|method| method.is_cacheable)
                && ((self.is_private_for_principals && call.principal().is_some())
                    || call.extensions().get::<Permissions>().is_some()) =>
            {
                let outcome = self.handler.run(call);
                Box::pin(async { outcome.await.map(Outcome::private) })
            }
            _ => self.handler.run(call),
        }
    }
}
