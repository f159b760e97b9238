//! Plain async functions as tools, prompts and resources.

use std::{borrow::Cow, pin::Pin, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::call::{BoxError, Call, Error, State, arguments::read_arguments, state::Need};

/// An async function of up to three parameters, each of which it may leave out, in this order:
///
/// 1. the server's [state](crate::Server::state), as `&self`, `&S` or [`State<S>`],
/// 2. a struct of typed arguments,
/// 3. the [`Call`].
///
/// `Shape` only distinguishes those signatures, and is always inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an MCP handler",
    note = "a handler is an async function of `(&self or State<S>, Arguments, Call)`, and may leave out any of them",
    note = "`Arguments` derives both `serde::Deserialize` and `schemars::JsonSchema`",
    note = "the future must be `Send`, so it holds no `std::sync::MutexGuard` or `Rc` across an `.await`",
    note = "what it returns borrows nothing from the state",
    note = "give what it shares with other calls to `Server::state`, and do not capture it"
)]
pub trait Handler<Shape>: Send + Sync + 'static {
    /// The arguments, whose type gives the schema.
    type Arguments: DeserializeOwned + JsonSchema;
    /// What the function returns.
    type Output;
    /// The function's future.
    type Future: Future<Output = Self::Output> + Send + 'static;

    /// Calls the function.
    fn run(&self, arguments: Self::Arguments, call: &Call) -> Self::Future;

    /// The state that the function asks for.
    #[doc(hidden)]
    fn need() -> Option<Need> {
        None
    }
}

type HandlerFuture<T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send>>;

/// A handler that gives a `T`. It takes its arguments as JSON text, and says why if they do not fit.
pub(super) type Erased<T> =
    Box<dyn Fn(&str, &Call) -> Result<HandlerFuture<T>, String> + Send + Sync>;

pub(super) fn erase<T, H: Handler<Shape, Output: Returns<T>>, Shape>(handler: H) -> Erased<T> {
    Box::new(move |arguments, call| {
        let output = handler.run(read_arguments(arguments)?, call);
        Ok(Box::pin(async { output.await.into_wanted() }))
    })
}

/// An async function whose future borrows its first parameter, which `Fn` alone cannot say.
pub trait Method<'a, S, Rest> {
    /// What the function returns.
    type Output;

    /// Calls the function.
    fn invoke(self, state: &'a S, rest: Rest) -> impl Future<Output = Self::Output> + Send;
}

fn state_of<S: Send + Sync + 'static>(call: &Call) -> Arc<S> {
    call.state()
        .expect("a server is built only if it has the state that its handlers ask for")
}

/// Implements the signatures with these parameters after the state: with no state, with `State<S>` and with `&S`.
macro_rules! handler_shapes {
    ([$($generic:ident)?], $arguments:ty, |$given:pat_param, $call:ident| ($($name:ident: $parameter:ty = $value:expr),*)) => {
        impl<F, R, $($generic: DeserializeOwned + JsonSchema)?> Handler<((), [$arguments; 0], ($($parameter,)*))> for F
        where
            F: Fn($($parameter),*) -> R + Send + Sync + 'static,
            R: Future + Send + 'static,
        {
            type Arguments = $arguments;
            type Output = R::Output;
            type Future = R;

            #[allow(unused_variables)]
            fn run(&self, $given: $arguments, $call: &Call) -> R {
                self($($value),*)
            }
        }

        impl<F, R, S, $($generic: DeserializeOwned + JsonSchema)?> Handler<(State<S>, [$arguments; 0], ($($parameter,)*))> for F
        where
            F: Fn(State<S>, $($parameter),*) -> R + Send + Sync + 'static,
            R: Future + Send + 'static,
            S: Send + Sync + 'static,
        {
            type Arguments = $arguments;
            type Output = R::Output;
            type Future = R;

            fn run(&self, $given: $arguments, $call: &Call) -> R {
                self(State(state_of($call)), $($value),*)
            }

            fn need() -> Option<Need> {
                Some(Need::of::<S>())
            }
        }

        impl<'a, F, R, S: 'a, $($generic: DeserializeOwned)?> Method<'a, S, ([$arguments; 0], ($($parameter,)*))> for F
        where
            F: Fn(&'a S, $($parameter),*) -> R,
            R: Future + Send,
        {
            type Output = R::Output;

            fn invoke(self, state: &'a S, (_, ($($name,)*)): ([$arguments; 0], ($($parameter,)*))) -> impl Future<Output = R::Output> + Send {
                self(state, $($name),*)
            }
        }

        impl<F, O, S, $($generic: DeserializeOwned + JsonSchema + Send + 'static)?> Handler<(Arc<S>, [$arguments; 0], ($($parameter,)*))> for F
        where
            F: for<'a> Method<'a, S, ([$arguments; 0], ($($parameter,)*)), Output = O> + Copy + Send + Sync + 'static,
            S: Send + Sync + 'static,
            O: 'static,
        {
            type Arguments = $arguments;
            type Output = O;
            type Future = Pin<Box<dyn Future<Output = O> + Send>>;

            fn run(&self, $given: $arguments, $call: &Call) -> Self::Future {
                let (method, state, rest) = (*self, state_of::<S>($call), ([], ($($value,)*)));
                Box::pin(async move { method.invoke(&state, rest).await })
            }

            fn need() -> Option<Need> {
                Some(Need::of::<S>())
            }
        }
    };
}

handler_shapes!([], NoArguments, |_, call| ());
handler_shapes!([], NoArguments, |_, call| (call: Call = call.clone()));
handler_shapes!([A], A, |arguments, call| (arguments: A = arguments));
handler_shapes!([A], A, |arguments, call| (arguments: A = arguments, call: Call = call.clone()));

/// The arguments of a [`Handler`] that takes none.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct NoArguments {}

impl JsonSchema for NoArguments {
    fn schema_name() -> Cow<'static, str> {
        "NoArguments".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "properties": {}})
    }
}

/// What a [`Handler`] may return where a `T` is wanted. A `Result` of such a type is one too.
#[diagnostic::on_unimplemented(
    message = "this handler cannot return `{Self}`",
    note = "a tool returns `String`, `Json<T>`, `Content`, `Vec<Content>` or `ToolResult`",
    note = "a prompt returns `String` or `Vec<PromptMessage>`; a resource `String`, `Vec<u8>` or `ResourceContents`",
    note = "each may be wrapped in a `Result`"
)]
pub trait Returns<T> {
    /// The value, or why there is none.
    fn into_wanted(self) -> Result<T, Error>;

    /// The schema of a tool's structured output.
    fn output_schema() -> Option<Value> {
        None
    }
}

impl<T, R: Returns<T>, E: Into<BoxError>> Returns<T> for Result<R, E> {
    fn into_wanted(self) -> Result<T, Error> {
        self.map_err(|error| Error::from(error.into()))?
            .into_wanted()
    }

    fn output_schema() -> Option<Value> {
        R::output_schema()
    }
}

/// Implements [`Returns`] for types that always convert.
macro_rules! returns {
    ($wanted:ty: $($returned:ty => $convert:expr),+ $(,)?) => {$(
        impl $crate::Returns<$wanted> for $returned {
            fn into_wanted(self) -> Result<$wanted, $crate::Error> {
                let convert: fn(Self) -> $wanted = $convert;
                Ok(convert(self))
            }
        }
    )+};
}
pub(crate) use returns;
