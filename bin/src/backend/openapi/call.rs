//! One call of a tool, from its arguments to its result.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use mcp_edge_layers::envelope::{ByteBudget, Holder};
use mcp_edge_service::{Call, Error, ToolResult};

use super::{
    base::Base, exchange::Exchange, operation::Operation, path::Routes, reply::ResultBuilder,
    security::Security,
};

/// A description is read before its server starts, which is when that gets the budget.
pub(super) type LateBudget = Arc<OnceLock<ByteBudget>>;

/// What all operations of an API share.
pub(super) struct Api {
    pub(super) routes: Routes,
    pub(super) security: Security,
    pub(super) max_reply_size: usize,
    pub(super) budget: LateBudget,
}

pub(super) struct Callable {
    pub(super) name: String,
    pub(super) operation: Operation,
    pub(super) base: Arc<Base>,
    pub(super) api: Arc<Api>,
}

impl Callable {
    pub(super) async fn run(self: Arc<Self>, call: Call) -> Result<ToolResult, Error> {
        let (
            Self {
                operation, base, ..
            },
            Api {
                routes,
                security,
                max_reply_size,
                budget,
            },
        ) = (&*self, &*self.api);
        let mut request = operation.request(
            call.outline_of_arguments().root(),
            base.url.query().unwrap_or_default(),
            routes,
            security,
        )?;
        request.query_credentials = request
            .redactor
            .add_query(base.url.query().unwrap_or_default());
        for (name, value) in &call.trace_context() {
            request.headers.entry(name).or_insert_with(|| value.clone());
        }
        if base.is_trusted {
            security.apply(&operation.requirement, &call, &mut request)?;
        } else if !operation.requirement.is_optional() {
            return Err(Error::failure(format!(
                "This needs a credential, and none may go to {}. Ask the operator to configure that as the base URL.",
                base.url.origin().ascii_serialization()
            )));
        }
        let separator = if request.query.is_empty() { "" } else { "?" };
        let target = [
            base.url.path().trim_end_matches('/'),
            &request.path,
            separator,
            &request.query,
        ]
        .concat();
        let url = base.origin.url_of(&target).map_err(|_| {
            Error::failure("Invalid arguments: they make the URL too long. Send less.")
        })?;
        let budget = budget
            .get()
            .map(|budget| (budget, Holder::of(call.extensions())));
        let (headers, body) = (request.take_headers(), Bytes::from(request.body));
        let body = budget.map_or(body.clone(), |(budget, holder)| {
            budget.track_request(holder, body)
        });
        let exchange = Exchange {
            origin: &base.origin,
            own_query: &request.query_credentials,
            max_size: *max_reply_size,
            budget,
        };
        let reply = exchange
            .run(operation.method.clone(), url, headers, body)
            .await?;
        Ok(ResultBuilder {
            reply,
            call: &call,
            tool: &self.name,
            operation,
            security,
            redactor: &request.redactor,
        }
        .into_result())
    }
}
