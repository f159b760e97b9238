//! `completion/complete`.

use std::{collections::HashMap, fmt, pin::Pin, sync::Arc};

use serde::Deserialize;
use serde_json::json;

use super::Live;
use crate::call::{Call, Error, Outcome, arguments::read_arguments, route::BoxOutcome};

/// The most values that the specification lets one result hold.
const MAX_VALUES: usize = 100;

/// An argument that a user is typing.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What is typed so far.
    pub value: String,
    /// The arguments that are filled in already.
    pub arguments: HashMap<String, String>,
    /// The call that asks.
    pub call: Call,
}

type Completer =
    dyn Fn(Completion) -> Pin<Box<dyn Future<Output = Vec<String>> + Send>> + Send + Sync;

#[derive(Default)]
pub(super) struct Completers(pub(super) HashMap<String, Arc<Completer>>);

/// The setter that prompts and resource templates share.
macro_rules! completion_setter {
    () => {
        /// Suggests values for one argument, the best first.
        pub fn complete<F>(
            mut self,
            argument: impl Into<String>,
            suggest: impl Fn(super::Completion) -> F + Send + Sync + 'static,
        ) -> Self
        where
            F: Future<Output = Vec<String>> + Send + 'static,
        {
            self.completers.0.insert(
                argument.into(),
                std::sync::Arc::new(move |typed| Box::pin(suggest(typed))),
            );
            self
        }
    };
}
pub(super) use completion_setter;

#[derive(Deserialize)]
struct Request {
    params: Params,
}

#[derive(Deserialize)]
struct Params {
    r#ref: Reference,
    argument: Argument,
    #[serde(default)]
    context: Context,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Reference {
    #[serde(rename = "ref/prompt")]
    Prompt { name: String },
    #[serde(rename = "ref/resource")]
    Resource { uri: String },
}

#[derive(Deserialize)]
struct Argument {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
struct Context {
    #[serde(default)]
    arguments: HashMap<String, String>,
}

pub(super) fn complete(catalog: &Live, call: Call) -> Result<BoxOutcome, Error> {
    let Request { params } = read_arguments(call.message().text())
        .map_err(|reason| Error::invalid_params(format!("Invalid request: {reason}.")))?;
    let find = |completers: &Completers| completers.0.get(&params.argument.name).cloned();
    let catalog = catalog.read();
    let completer = match &params.r#ref {
        Reference::Prompt { name } => catalog
            .prompts
            .get(name)
            .map(|prompt| find(&prompt.completers)),
        Reference::Resource { uri } => catalog
            .templates
            .get(uri)
            .or_else(|| catalog.resources.get(uri))
            .map(|resource| find(&resource.completers)),
    };
    let completer = completer.ok_or_else(|| {
        Error::invalid_params("params.ref names no prompt or resource template. See their lists.")
    })?;
    let typed = Completion {
        value: params.argument.value,
        arguments: params.context.arguments,
        call,
    };
    Ok(Box::pin(async move {
        let values = match completer {
            Some(suggest) => suggest(typed).await,
            None => Vec::new(),
        };
        let (total, first) = (values.len(), &values[..values.len().min(MAX_VALUES)]);
        Ok(Outcome::of(
            &json!({"completion": {"values": first, "total": total, "hasMore": total > MAX_VALUES}}),
        ))
    }))
}

impl fmt::Debug for Completers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
