//! Tools.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde_json::{Value, json};
use tower::{Layer, Service};

use super::{ToolResult, access::Access, display_setters, listing::Listed};
use crate::{
    call::{
        BoxError, Call, Error, InvalidDefinition, Outcome, Route,
        arguments::read_arguments,
        route::{BoxOutcome, settled},
        schema,
        state::Need,
        validator::Validator,
    },
    server::{Handler, ParamHeaders, Returns},
};

/// What the specification allows, and so what clients check.
const MAX_NAME_LENGTH: usize = 128;

/// A function that a model can call.
///
/// Its arguments are validated against the input schema before it runs. Wrong arguments, an `Err`
/// and a panic each become a result with `isError`.
///
/// ```
/// use mcp_edge_service::{Call, Result, Tool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Search {
///     /// What to look for.
///     query: String,
/// }
///
/// async fn search(Search { query }: Search, call: Call) -> Result<String> {
///     Ok(format!("Nothing for {query} under your {}.", call.credential()?.scheme()))
/// }
///
/// let tool = Tool::new("search", "Searches your documents.", search).read_only(true);
/// ```
pub struct Tool {
    definition: Value,
    input: Result<(Arc<Validator>, ParamHeaders), String>,
    /// Why a form that it asks for cannot be shown.
    wrong_form: Option<String>,
    pub(super) access: Access,
    need: Option<Need>,
    route: Route,
}

impl Tool {
    /// A tool whose schemas come from the types of `handler`.
    pub fn new<H, Shape>(
        name: impl Into<String>,
        description: impl Into<String>,
        handler: H,
    ) -> Self
    where
        H: Handler<Shape, Output: Returns<ToolResult>>,
    {
        Self::with_schema(
            name,
            description,
            schema::of_input::<H::Arguments>(),
            handler,
        )
    }

    /// A tool with this input schema, of JSON Schema 2020-12 unless it names another draft.
    ///
    /// The handler can take its arguments as a `serde_json::Value`.
    pub fn with_schema<H, Shape>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
        handler: H,
    ) -> Self
    where
        H: Handler<Shape, Output: Returns<ToolResult>>,
    {
        let input = compile(&input_schema);
        let mut definition = json!({"name": name.into(), "description": description.into(), "inputSchema": input_schema});
        if let Some(output_schema) = H::Output::output_schema() {
            definition["outputSchema"] = output_schema;
        }
        let validator = input
            .as_ref()
            .ok()
            .map(|(validator, _)| Arc::clone(validator));
        let route = Route::from_fn(move |call| {
            // `start` has validated the client's arguments, but not those of a copy that a layer made.
            let validation = match &validator {
                Some(validator) if !call.is_round() => {
                    validator.check(call.outline_of_arguments().root())
                }
                _ => Ok(()),
            };
            match validation.and_then(|()| read_arguments(call.arguments())) {
                Ok(arguments) => {
                    let output = handler.run(arguments, &call);
                    Box::pin(async { output.await.into_wanted().map(Outcome::from) })
                }
                Err(reason) => settled(Err(wrong_arguments(&reason))),
            }
        });
        Self {
            definition,
            input,
            wrong_form: None,
            access: Access::default(),
            need: H::need(),
            route,
        }
    }

    display_setters!();

    /// Sets the schema of the structured output, for a tool that does not return [`Json`](super::Json).
    pub fn output_schema(mut self, schema: Value) -> Self {
        self.definition["outputSchema"] = schema;
        self
    }

    /// Hints whether the tool is read-only.
    pub fn read_only(self, hint: bool) -> Self {
        self.annotate("readOnlyHint", hint)
    }

    /// Hints whether the tool may destroy or overwrite something.
    pub fn destructive(self, hint: bool) -> Self {
        self.annotate("destructiveHint", hint)
    }

    /// Hints whether a second, equal call changes nothing more.
    pub fn idempotent(self, hint: bool) -> Self {
        self.annotate("idempotentHint", hint)
    }

    /// Hints whether the tool reaches an open world, such as the web.
    pub fn open_world(self, hint: bool) -> Self {
        self.annotate("openWorldHint", hint)
    }

    /// Answers a call without a credential with a result that says what to send.
    ///
    /// Any principal is accepted, whichever layer verified it. Beneath `Authenticate`, an unverified credential is not.
    pub fn needs_credential(mut self) -> Self {
        self.access.needs_credential = true;
        self
    }

    /// Answers a call without a verified principal with a result that says so.
    pub fn require_principal(mut self) -> Self {
        self.access.needs_principal = true;
        self
    }

    /// Answers a call whose principal lacks this scope, or any other that is required, with a result that names it.
    ///
    /// The tool stays in the list. For a 403 that makes a client ask for the scope, use a `Policy`.
    pub fn require_scope(mut self, scope: impl Into<String>) -> Self {
        self.access.scopes.push(scope.into());
        self.require_principal()
    }

    /// Lets only the callers for whom `predicate` holds see and call the tool. To others it does not exist.
    ///
    /// The list of tools is then `private`. Of several predicates, all must hold.
    pub fn visible_to(mut self, predicate: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Self {
        self.access.predicates.push(Box::new(predicate));
        self
    }

    /// Says that the tool [asks](Call::elicit) for the form `T`, so that `build` fails if `T` is not flat.
    pub fn elicits<T: JsonSchema>(mut self) -> Self {
        self.wrong_form = self
            .wrong_form
            .or(schema::check_flat::<T>(&schema::of_form::<T>()).err());
        self
    }

    /// Wraps this tool's calls in a tower layer, such as a timeout or a concurrency limit.
    ///
    /// The layer gets validated arguments. If it changes them with [`Call::with_params`], they are validated again.
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<Route>,
        L::Service: Service<Call, Response = Outcome, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        self.route = Route::new(layer.layer(self.route));
        self
    }

    fn annotate(mut self, key: &str, hint: bool) -> Self {
        self.definition["annotations"][key] = hint.into();
        self
    }

    /// The name, if the tool can be served.
    pub(super) fn validate(&self) -> Result<&str, InvalidDefinition> {
        let name = self.definition["name"].as_str().unwrap_or_default();
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        Err(InvalidDefinition(match (&self.input, &self.wrong_form) {
            _ if name.is_empty() => "a tool has no name; give it one".into(),
            _ if name.len() > MAX_NAME_LENGTH || !name.bytes().all(is_legal) => {
                format!(
                    "clients refuse the tool name {name:?}; use up to {MAX_NAME_LENGTH} of A-Z, a-z, 0-9, _, - and ."
                )
            }
            (Err(reason), _) => {
                format!("the input schema of the tool {name:?} is invalid: {reason}")
            }
            (_, Some(reason)) => format!("the tool {name:?} cannot ask: {reason}"),
            _ => return Ok(name),
        }))
    }

    pub(super) fn start(&self, call: Call) -> Result<BoxOutcome, Error> {
        let (validator, headers) = self.input.as_ref().map_err(Error::failure)?;
        headers.check(&call)?;
        self.access.check(&call)?;
        validator
            .check(call.outline_of_arguments().root())
            .map_err(|reason| wrong_arguments(&reason))?;
        let may_wrap = !call.message().revision().is_modern();
        let outcome = self.route.run(call);
        if may_wrap
            && self
                .definition
                .get("outputSchema")
                .is_some_and(|schema| !schema::describes_object(schema))
        {
            return Ok(Box::pin(async {
                outcome.await.map(Outcome::of_non_object_schema)
            }));
        }
        Ok(outcome)
    }
}

fn compile(input_schema: &Value) -> Result<(Arc<Validator>, ParamHeaders), String> {
    if input_schema["type"] != "object" {
        return Err(
            "its type must be \"object\", so take the arguments as a struct with named fields"
                .into(),
        );
    }
    Ok((
        Validator::new(input_schema)?.into(),
        ParamHeaders::of(input_schema).map_err(|error| error.0)?,
    ))
}

fn wrong_arguments(reason: &str) -> Error {
    Error::failure(format!(
        "Invalid arguments: {reason}. Correct them by the tool's inputSchema and call again."
    ))
}

impl Listed for Tool {
    fn definition(&self) -> &Value {
        &self.definition
    }

    fn need(&self) -> Option<Need> {
        self.need
    }

    fn is_personal(&self) -> bool {
        !self.access.predicates.is_empty()
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool")
            .field("definition", &self.definition)
            .finish_non_exhaustive()
    }
}
