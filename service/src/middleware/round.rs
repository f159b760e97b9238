//! A middleware's input requests, kept apart from those of the handler beneath it.
//!
//! Once a middleware has state, the client's `requestState` is the middleware's, and encloses the inner handler's.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use mcp_edge_layers::{
    method::{MethodKind, classify_method},
    wire::{RawObject, quote},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    call::{CacheHints, Call, Error, Outcome, Route, questions::RoundMemory},
    server::request_state::{Sealer, StateError, get_request_state},
};

const STATE_KEY: &str = "requestState";
const RESPONSES_KEY: &str = "inputResponses";

/// One run of a middleware for one call.
#[derive(Debug)]
pub(super) struct Round {
    call: Call,
    /// `None` if the middleware is a tool's, and so asks in the round of its server.
    sealer: Option<Arc<Sealer>>,
    /// What replaces the call's own parameters for the inner handler. `None` unless its state is this middleware's.
    inner_input: Option<InnerInput>,
    /// Whether the middleware had state when it ran the inner handler.
    has_state: AtomicBool,
    /// Whether the inner handler has run, after which another round would run it twice.
    has_run_inner: AtomicBool,
}

/// The JSON text of the inner handler's `requestState` and `inputResponses`.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct InnerInput {
    state: Option<String>,
    responses: Option<String>,
}

/// The plaintext of a middleware's `requestState`.
#[derive(Deserialize, Serialize)]
struct SavedState {
    memory: RoundMemory,
    inner_input: InnerInput,
    /// Whether the open input requests are the inner handler's.
    is_inner_asking: bool,
}

impl Round {
    /// `None` if the method has no rounds.
    pub(super) fn begin(call: &Call, sealer: &Arc<Sealer>) -> Result<Option<Self>, Error> {
        if !matches!(classify_method(call.method()), MethodKind::Invoke(_)) {
            return Ok(None);
        }
        let sealer = (!call.is_in_server()).then(|| Arc::clone(sealer));
        let mut inner_input = None;
        if sealer.is_some() {
            call.begin_round();
        }
        if let Some((sealer, state)) = sealer.as_ref().zip(get_request_state(call)) {
            let mut round_state = call.round_state();
            round_state.is_resumed = true;
            match sealer.open::<SavedState>(state, call) {
                Ok(mut saved) => {
                    if saved.is_inner_asking {
                        saved.inner_input.responses =
                            call.message().param(RESPONSES_KEY).map(String::from);
                    }
                    round_state.memory = saved.memory;
                    inner_input = Some(saved.inner_input);
                }
                // It is the inner handler's, which verifies it.
                Err(StateError::Foreign) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Some(Self {
            call: call.clone(),
            sealer,
            inner_input,
            has_state: AtomicBool::new(false),
            has_run_inner: AtomicBool::new(false),
        }))
    }

    pub(super) async fn run_inner(&self, inner: &Route, mut call: Call) -> Result<Outcome, Error> {
        // A copy gives the inner handler a round of its own.
        if self.sealer.is_some() && (self.inner_input.is_some() || self.call.has_round_state()) {
            self.has_state.store(true, Relaxed);
            call = self.build_inner_call(&call)?;
        }
        let question_count = self.call.count_open_questions();
        self.has_run_inner.store(true, Relaxed);
        let result = inner.run(call.clone()).await;
        if self.sealer.is_some() {
            call.set_in_server(false);
        }
        // The handler itself has asked in this round, and expects to run again.
        if result.is_err() && self.call.count_open_questions() > question_count {
            self.has_run_inner.store(false, Relaxed);
        }
        result
    }

    fn build_inner_call(&self, call: &Call) -> Result<Call, Error> {
        let InnerInput { state, responses } = self.get_inner_input();
        let mut params = call.message().params_to_object();
        for (key, json) in [(STATE_KEY, state), (RESPONSES_KEY, responses)] {
            params.remove(key);
            if let Some(json) = json {
                params.set(key, json);
            }
        }
        call.with_params(&params)
    }

    /// The saved input, or else the client's, less the responses that the middleware has consumed.
    fn get_inner_input(&self) -> InnerInput {
        if let Some(saved) = &self.inner_input {
            return saved.clone();
        }
        let message = self.call.message();
        let responses =
            message
                .param(RESPONSES_KEY)
                .and_then(RawObject::parse)
                .map(|mut responses| {
                    self.call
                        .round_state()
                        .memory
                        .answered_keys()
                        .for_each(|key| drop(responses.remove(key)));
                    responses.to_json()
                });
        InnerInput {
            state: message.param(STATE_KEY).map(String::from),
            responses,
        }
    }

    /// Turns the middleware's `result` into the client's.
    pub(super) fn finish(&self, result: Result<Outcome, Error>) -> Result<Outcome, Error> {
        let is_awaiting_input = result
            .as_ref()
            .is_err_and(|error| self.call.is_awaiting_input(error));
        if is_awaiting_input && self.has_run_inner.load(Relaxed) {
            self.call.end_round();
            return Err(Error::failure(
                "A middleware asked for input after Next::run, which would run the call twice. It was not run again.",
            ));
        }
        let Some(sealer) = &self.sealer else {
            return result;
        };
        match result {
            Err(_) if is_awaiting_input => self.ask_client(sealer),
            Ok(outcome) if !self.has_state.load(Relaxed) => Ok(outcome),
            Ok(outcome) if outcome.asks_for_input() => self.enclose_state(outcome, sealer),
            // The result depends on the client's responses, which the inner handler has not seen.
            result => result.map(|outcome| outcome.cache(CacheHints::default())),
        }
    }

    fn ask_client(&self, sealer: &Sealer) -> Result<Outcome, Error> {
        let inner_input = self.get_inner_input();
        let (memory, requests) = self.call.end_round();
        let state = sealer.seal(
            &SavedState {
                memory,
                inner_input,
                is_inner_asking: false,
            },
            &self.call,
        )?;
        Ok(Outcome::input_required(
            &json!(requests).to_string(),
            &state,
        ))
    }

    fn enclose_state(&self, mut outcome: Outcome, sealer: &Sealer) -> Result<Outcome, Error> {
        self.call.round_state().questions.clear();
        let (memory, _) = self.call.end_round();
        let mut result = RawObject::parse(outcome.json()).unwrap_or_default();
        let inner_input = InnerInput {
            state: result.remove(STATE_KEY).map(String::from),
            responses: None,
        };
        let state = sealer.seal(
            &SavedState {
                memory,
                inner_input,
                is_inner_asking: true,
            },
            &self.call,
        )?;
        let json = result.with(STATE_KEY, quote(&state)).to_json();
        outcome.rewrite(|_| Some(json));
        Ok(outcome)
    }
}
