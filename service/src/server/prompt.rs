//! Prompts.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    completion::{Completers, completion_setter},
    display_setters,
    listing::Listed,
    text_arguments::TextArguments,
};
use crate::{
    call::{
        Error, InvalidDefinition, Outcome, Route, arguments::read_arguments, route::settled,
        schema, state::Need,
    },
    server::{Content, Handler, Returns, Role, handler::returns},
};

/// Messages that a user can choose to send, filled in from arguments.
///
/// The arguments are the fields of the handler's struct. Clients send each as a string, which may become a number or a boolean.
///
/// ```
/// use mcp_edge_service::Prompt;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Review {
///     /// The code to review.
///     code: String,
/// }
///
/// let prompt = Prompt::new("review", "Reviews code.", async |Review { code }| format!("Review this:\n{code}"));
/// ```
#[derive(Debug)]
pub struct Prompt {
    definition: Value,
    pub(super) completers: Completers,
    fault: Option<String>,
    need: Option<Need>,
    pub(super) route: Route,
}

/// One message of a prompt.
#[derive(Clone, Debug, Serialize)]
pub struct PromptMessage {
    role: Role,
    content: Content,
}

impl Prompt {
    /// A prompt whose messages `handler` makes.
    pub fn new<H, Shape>(
        name: impl Into<String>,
        description: impl Into<String>,
        handler: H,
    ) -> Self
    where
        H: Handler<Shape, Output: Returns<Vec<PromptMessage>>>,
    {
        let schema = schema::of_input::<H::Arguments>();
        let (arguments, texts) = (describe_arguments(&schema), TextArguments::of(schema));
        let fault = texts.fault();
        let definition =
            json!({"name": name.into(), "description": description.into(), "arguments": arguments});
        let route = Route::from_fn(move |call| {
            match texts
                .check(call.arguments())
                .and_then(|json| read_arguments(&json))
            {
                Ok(arguments) => {
                    let output = handler.run(arguments, &call);
                    Box::pin(async {
                        Ok(Outcome::of(
                            &json!({"messages": output.await.into_wanted()?}),
                        ))
                    })
                }
                Err(reason) => settled(Err(Error::invalid_params(format!(
                    "Invalid arguments: {reason}. See prompts/list for them."
                )))),
            }
        });
        Self {
            definition,
            completers: Completers::default(),
            fault,
            need: H::need(),
            route,
        }
    }

    display_setters!();
    completion_setter!();

    /// The name, if the prompt can be served.
    pub(super) fn validate(&self) -> Result<&str, InvalidDefinition> {
        let name = self.definition["name"].as_str().unwrap_or_default();
        self.fault.as_ref().map_or(Ok(name), |reason| {
            Err(InvalidDefinition(format!(
                "the prompt {name:?} is invalid: {reason}"
            )))
        })
    }
}

/// The required arguments come first, in the order of their fields.
fn describe_arguments(schema: &Value) -> Vec<Value> {
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let position = |name: &str| required.iter().position(|required| required == name);
    let mut properties: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .collect();
    properties.sort_by_key(|(name, _)| position(name).unwrap_or(usize::MAX));
    let describe = |(name, property): (&String, &Value)| {
        let mut argument = json!({"name": name, "required": position(name).is_some()});
        for key in ["title", "description"]
            .into_iter()
            .filter(|key| property[key].is_string())
        {
            argument[key] = property[key].clone();
        }
        argument
    };
    properties.into_iter().map(describe).collect()
}

impl PromptMessage {
    /// A message from the user.
    pub fn user(content: impl Into<Content>) -> Self {
        Self {
            role: Role::User,
            content: content.into(),
        }
    }

    /// A message from the model.
    pub fn assistant(content: impl Into<Content>) -> Self {
        Self {
            role: Role::Assistant,
            content: content.into(),
        }
    }
}

returns!(Vec<PromptMessage>:
    Vec<PromptMessage> => |messages| messages,
    String => |text| vec![PromptMessage::user(text)],
    &'static str => |text| vec![PromptMessage::user(text)],
);

impl Listed for Prompt {
    fn definition(&self) -> &Value {
        &self.definition
    }

    fn need(&self) -> Option<Need> {
        self.need
    }
}
