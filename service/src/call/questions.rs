//! Asking the client for something in the middle of a call.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use mcp_edge_layers::{
    code,
    wire::{JsonIndex, RawObject},
};
use parking_lot::{MappedMutexGuard, MutexGuard};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use sha2::{Digest, Sha256};

use crate::call::{
    BoxError, Call, Error, arguments::read_arguments, error::Kind, schema, validator::Validator,
};

/// The state of one round of a multi round-trip call: the answers so far, and the new questions.
#[derive(Debug, Default)]
pub(crate) struct RoundState {
    pub(crate) memory: RoundMemory,
    /// Whether the call came with a `requestState`, which records what the client was asked.
    pub(crate) is_resumed: bool,
    /// The `inputRequests` for the next round.
    pub(crate) questions: Map<String, Value>,
}

fn digest(question: &Value) -> String {
    BASE64_STANDARD_NO_PAD.encode(&Sha256::digest(question.to_string())[..18])
}

/// The state that is encrypted into `requestState`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RoundMemory {
    /// By key, the digest of each question that the last round asked.
    open: BTreeMap<String, String>,
    /// The JSON text of each answer, by key and by the digest of its question.
    answers: BTreeMap<String, BTreeMap<String, String>>,
    /// The digests of the questions that have had one wrong answer.
    #[serde(default)]
    repeated: BTreeSet<String>,
    notes: Map<String, Value>,
}

impl RoundMemory {
    pub(crate) fn answered_keys(&self) -> impl Iterator<Item = &str> {
        self.answers.keys().map(String::as_str)
    }
}

/// A directory or a file that the client lets the server work in.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Root {
    /// Its `file://` URI.
    pub uri: String,
    /// A human-readable name.
    pub name: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Elicited {
    Accept,
    Decline,
    Cancel,
}

fn read_form<T: DeserializeOwned>(form: &Value, answer: &str) -> Result<Option<T>, String> {
    let Elicited::Accept = read_arguments(answer)? else {
        return Ok(None);
    };
    let answer = RawObject::parse(answer).unwrap_or_default();
    let content = answer
        .get("content")
        .filter(|&json| json != "null")
        .unwrap_or("{}");
    Validator::new(form)?.check(JsonIndex::of(content).ok_or("it is not JSON")?.root())?;
    read_arguments(content).map(Some)
}

/// Multi round-trip requests.
///
/// Each of these returns the client's answer to the question called `key`, or an error if there is
/// none yet. Pass that error on with `?`: the client is asked, and the handler runs again from its
/// start, with all answers so far. Questions asked before the first `?` go out together.
///
/// An answer applies only to the exact question that was asked. If a later round asks a different one under the same
/// key, the client is asked again, so [`remember`](Self::remember) any time or nonce in a question.
impl Call {
    /// Asks the user to fill in a form with the flat fields of `T`. `None` means that they declined.
    ///
    /// [`Tool::elicits`](crate::Tool::elicits) checks `T` when the server is built.
    pub fn elicit<T: DeserializeOwned + JsonSchema>(
        &self,
        key: &str,
        message: &str,
    ) -> Result<Option<T>, Error> {
        let form = schema::of_form::<T>();
        schema::check_flat::<T>(&form)
            .map_err(|reason| BoxError::from(format!("The server cannot ask: {reason}.")))?;
        self.elicit_with_schema(key, message, form)
    }

    /// The same with a raw `requestedSchema`. The answer can be taken as a `serde_json::Value`.
    pub fn elicit_with_schema<T: DeserializeOwned>(
        &self,
        key: &str,
        message: &str,
        form: Value,
    ) -> Result<Option<T>, Error> {
        // A bare `elicitation: {}` means forms.
        let declares_modes = self.client_capabilities()["elicitation"]
            .get("url")
            .is_some();
        let capability = if declares_modes {
            &["elicitation", "form"][..]
        } else {
            &["elicitation"]
        };
        let params = json!({"message": message, "requestedSchema": form});
        self.request_input(key, capability, "elicitation/create", params, |answer| {
            read_form(&form, answer)
        })
    }

    /// Asks the user to open `url`, for input that must not pass through the client. Tells whether they agreed.
    pub fn elicit_url(&self, key: &str, message: &str, url: &str) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct InputResponse {
            action: String,
        }
        let params = json!({"mode": "url", "message": message, "url": url});
        self.request_input(
            key,
            &["elicitation", "url"],
            "elicitation/create",
            params,
            read_arguments,
        )
        .map(|InputResponse { action }| action == "accept")
    }

    /// Asks the client's model, with the `params` of `sampling/createMessage`. Returns its `content`.
    pub fn sample(&self, key: &str, params: Value) -> Result<Value, Error> {
        #[derive(Deserialize)]
        struct InputResponse {
            content: Value,
        }
        let capability = if params.get("tools").is_some() {
            &["sampling", "tools"][..]
        } else {
            &["sampling"]
        };
        self.request_input(
            key,
            capability,
            "sampling/createMessage",
            params,
            read_arguments,
        )
        .map(|InputResponse { content }| content)
    }

    /// Asks for the client's roots.
    pub fn roots(&self, key: &str) -> Result<Vec<Root>, Error> {
        #[derive(Deserialize)]
        struct InputResponse {
            roots: Vec<Root>,
        }
        self.request_input(key, &["roots"], "roots/list", json!({}), read_arguments)
            .map(|InputResponse { roots }| roots)
    }

    /// Keeps a value for the later rounds of this call. The client can neither read nor change it.
    pub fn remember(&self, key: &str, value: impl Into<Value>) {
        self.round_state()
            .memory
            .notes
            .insert(key.into(), value.into());
    }

    /// A value that this or an earlier round kept with [`remember`](Self::remember).
    pub fn recall(&self, key: &str) -> Option<Value> {
        self.round_state().memory.notes.get(key).cloned()
    }

    fn request_input<T>(
        &self,
        key: &str,
        capability: &[&str],
        method: &str,
        params: Value,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let declared = self.client_capabilities();
        let mut round_state = self.round_state();
        let question = json!({"method": method, "params": params});
        let digest = digest(&question);
        let round = self.find_round().unwrap_or(self);
        let offered = || {
            Some(
                RawObject::parse(round.message().param("inputResponses")?)?
                    .remove(key)?
                    .into_owned(),
            )
        };
        let known = round_state.memory.answers.get(key);
        // A first request may answer before being asked, which the official conformance suite relies on.
        let is_ahead =
            !round_state.is_resumed && known.is_none() && !round_state.questions.contains_key(key);
        let is_open = is_ahead || round_state.memory.open.get(key) == Some(&digest);
        let answer = known
            .and_then(|known| known.get(&digest).cloned())
            .or_else(|| offered().filter(|_| is_open));
        match answer.map(|answer| (read(&answer), answer)) {
            Some((Ok(read), answer)) => {
                round_state
                    .memory
                    .answers
                    .entry(key.into())
                    .or_default()
                    .insert(digest, answer);
                return Ok(read);
            }
            // After one wrong answer the question is asked again.
            Some((Err(reason), _)) if !round_state.memory.repeated.insert(digest) => {
                return Err(Error::failure(format!(
                    "The client's answer to {key:?} is invalid: {reason}."
                )));
            }
            _ => {}
        }
        if !capability
            .iter()
            .fold(&declared, |declared, name| &declared[name])
            .is_object()
        {
            let required = capability
                .iter()
                .rfold(json!({}), |inner, name| json!({*name: inner}));
            let message = format!(
                "This call needs the client capability {}. Declare it among the client's capabilities.",
                capability.join(".")
            );
            return Err(Error::new(code::MISSING_CAPABILITY, message)
                .data(json!({"requiredCapabilities": required})));
        }

        round_state.questions.insert(key.into(), question);
        Err(Error::failure("The call needs an answer from the client.").kind(Kind::AwaitingInput))
    }

    /// Whether `error` ends a round that has input requests. The handler may have wrapped ours in an error of its own.
    pub(crate) fn is_awaiting_input(&self, error: &Error) -> bool {
        error.0.kind != Kind::Protocol && self.count_open_questions() > 0
    }

    /// Takes the state for the next round, and the `inputRequests` that its responses answer.
    pub(crate) fn end_round(&self) -> (RoundMemory, Map<String, Value>) {
        let RoundState {
            mut memory,
            questions,
            ..
        } = mem::take(&mut *self.round_state());
        memory.open = questions
            .iter()
            .map(|(key, question)| (key.clone(), digest(question)))
            .collect();
        (memory, questions)
    }

    /// Whether this round has asked, been answered or remembered anything.
    pub(crate) fn has_round_state(&self) -> bool {
        let round_state = self.0.round_state.lock();
        round_state.as_ref().is_some_and(|round_state| {
            !round_state.questions.is_empty() || round_state.memory != RoundMemory::default()
        })
    }

    pub(crate) fn count_open_questions(&self) -> usize {
        self.find_round()
            .unwrap_or(self)
            .0
            .round_state
            .lock()
            .as_ref()
            .map_or(0, |state| state.questions.len())
    }

    pub(crate) fn round_state(&self) -> MappedMutexGuard<'_, RoundState> {
        MutexGuard::map(
            self.find_round().unwrap_or(self).0.round_state.lock(),
            |round_state| &mut **round_state.get_or_insert_default(),
        )
    }
}
