//! The ways in which a call, or the definition of a server, can fail.

use std::fmt;

use http::{HeaderName, HeaderValue, StatusCode};
use mcp_edge_layers::{
    Revision, code,
    wire::{RawObject, to_value},
};
use serde_json::{Value, json};

/// Any error. Unless it is an [`Error`], it becomes an [`Error::failure`] with the same message, and is logged with its causes.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a handler that can fail returns. `?` works on any error, and so does `Err("text".into())`.
pub type Result<T, E = BoxError> = std::result::Result<T, E>;

/// Why a call has no result.
#[derive(Clone, Debug)]
pub struct Error(pub(crate) Box<Details>);

#[derive(Clone, Debug)]
pub(crate) struct Details {
    pub(crate) kind: Kind,
    pub(crate) code: i64,
    pub(crate) message: String,
    pub(crate) data: Option<Value>,
    pub(crate) status: Option<StatusCode>,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    pub(crate) relayed: Option<Relayed>,
    /// Whether another server wrote the message.
    pub(crate) is_from_other_server: bool,
    /// For the log: the message of a handler's own error, and of each cause.
    pub(crate) causes: Vec<String>,
}

/// Another server's error object, which is passed on as it was written.
#[derive(Clone, Debug)]
pub(crate) struct Relayed {
    pub(crate) json: String,
    revision: Revision,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Protocol,
    Failure,
    /// The handler asked the client something, and runs again with the answer.
    AwaitingInput,
    /// The client that made the call has cancelled it, and expects no response.
    Cancelled,
}

impl Error {
    /// A JSON-RPC error, whatever the method.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind: Kind::Protocol,
            code,
            message: message.into(),
            data: None,
            status: None,
            headers: Vec::new(),
            relayed: None,
            is_from_other_server: false,
            causes: Vec::new(),
        }))
    }

    /// The error of a server that speaks `revision`, from the JSON text of its `error` object.
    ///
    /// Its message and data reach the client unchanged. Its code does too, unless the client would
    /// take it for one that the protocol defined after `revision`.
    pub fn relayed(json: &str, revision: Revision) -> Self {
        let mut read = to_value(json);
        let code = match read["code"].as_i64() {
            Some(code::UNSUPPORTED_VERSION..=code::HEADER_MISMATCH) if !revision.is_modern() => {
                code::INTERNAL_ERROR
            }
            code => code.unwrap_or(code::INTERNAL_ERROR),
        };
        let mut error = Self::new(
            code,
            read["message"]
                .as_str()
                .or(read.as_str())
                .unwrap_or_default(),
        );
        (error.0.data, error.0.is_from_other_server) =
            (read.get_mut("data").map(Value::take), true);
        if RawObject::parse(json).is_some_and(|object| {
            object
                .get("message")
                .is_some_and(|json| json.starts_with('"'))
        }) {
            error.0.relayed = Some(Relayed {
                json: json.into(),
                revision,
            });
        }
        error
    }

    pub(crate) fn is_from_legacy_server(&self) -> bool {
        self.0
            .relayed
            .as_ref()
            .is_some_and(|relayed| !relayed.revision.is_modern())
    }

    /// Work that failed: a result with `isError` for a tool, which the model reads, and -32603 otherwise.
    pub fn failure(message: impl Into<String>) -> Self {
        Self::new(code::INTERNAL_ERROR, message).kind(Kind::Failure)
    }

    /// Wrong parameters: -32602.
    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    /// An unknown method: -32601.
    pub fn method_not_found() -> Self {
        Self::new(
            code::METHOD_NOT_FOUND,
            "Method not found. The server's capabilities say what it serves.",
        )
    }

    /// An unknown resource, with the code of the client's era.
    pub fn resource_not_found(uri: &str) -> Self {
        Self::invalid_params("Resource not found. See resources/list and resources/templates/list.")
            .data(json!({"uri": uri}))
    }

    /// A limit that is reached for the moment: 503 with `Retry-After`.
    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(code::INTERNAL_ERROR, message)
            .status(StatusCode::SERVICE_UNAVAILABLE)
            .header(http::header::RETRY_AFTER, 1.into())
    }

    /// Sets the error's `data`.
    pub fn data(mut self, data: Value) -> Self {
        (self.0.data, self.0.relayed) = (Some(data), None);
        self
    }

    /// The error's `data`, if it has any.
    pub fn get_data(&self) -> Option<&Value> {
        self.0.data.as_ref()
    }

    /// Sets the HTTP status, which applies if the reply is an error and its stream has not begun.
    pub fn status(mut self, status: StatusCode) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Adds an HTTP header, which applies under the same conditions as the status.
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.headers.push((name, value));
        self
    }

    /// Rewords the message, unless another server wrote it.
    #[doc(hidden)]
    pub fn map_message(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        if !self.0.is_from_other_server {
            self.0.message = reword(&self.0.message);
        }
        self
    }

    /// Whether another server wrote the error.
    #[doc(hidden)]
    pub fn is_relayed(&self) -> bool {
        self.0.is_from_other_server
    }

    /// The HTTP status, if one is set.
    pub fn get_status(&self) -> Option<StatusCode> {
        self.0.status
    }

    /// Whether a server behind this one has failed.
    #[doc(hidden)]
    pub fn is_upstreams(&self) -> bool {
        matches!(
            self.0.status,
            Some(StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT)
        )
    }

    /// The JSON-RPC code.
    pub fn code(&self) -> i64 {
        self.0.code
    }

    pub(crate) fn kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }
}

impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        let wrapper = match error.downcast() {
            Ok(error) => return *error,
            Err(wrapper) => wrapper,
        };
        let chain = || {
            std::iter::successors(Some(&*wrapper as &dyn std::error::Error), |cause| {
                cause.source()
            })
        };
        let details = match chain()
            .find_map(|cause| cause.downcast_ref::<Details>())
            .cloned()
        {
            Some(details) if details.kind != Kind::Failure => return Self(details.into()),
            Some(details) => Details {
                message: wrapper.to_string(),
                ..details
            },
            None => *Self::failure(wrapper.to_string()).0,
        };
        let causes = chain()
            .filter(|cause| !cause.is::<Details>())
            .map(ToString::to_string)
            .collect();
        Self(Details { causes, ..details }.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    // A transparent wrapper, such as anyhow's, hides this error's type but shows its source.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0)
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JSON-RPC error {}", self.code)
    }
}

impl std::error::Error for Details {}

/// A tool, prompt, resource or setting that cannot be served. The message names it and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidDefinition(pub(crate) String);

impl fmt::Display for InvalidDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InvalidDefinition {}
