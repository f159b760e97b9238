//! `requestState`: what one round of a call hands to the next, through the client.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use mcp_edge_layers::{Credential, wire::unquote};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::call::{Call, Error, InvalidDefinition, Outcome, random, route::BoxOutcome};

const NONCE_LENGTH: usize = 24;
const MIN_SECRET_LENGTH: usize = 32;

#[derive(Clone)]
pub(crate) struct Sealer {
    cipher: XChaCha20Poly1305,
    pub(crate) lifetime: Duration,
}

/// Why a `requestState` does not open.
pub(crate) enum StateError {
    Expired,
    /// It was changed, or sealed for another call, for another caller or with another key.
    Foreign,
}

impl From<StateError> for Error {
    fn from(error: StateError) -> Self {
        let reason = match error {
            StateError::Expired => "has expired",
            StateError::Foreign => "was changed, or belongs to another call, caller or key",
        };
        Self::invalid_params(format!(
            "The requestState {reason}. Make the call again without it and without inputResponses."
        ))
    }
}

/// The JSON text of the call's `requestState`.
pub(crate) fn get_request_state(call: &Call) -> Option<&str> {
    call.message()
        .param("requestState")
        .filter(|&json| json != "null")
}

impl Sealer {
    pub(crate) fn with_random_key() -> Self {
        Self {
            cipher: XChaCha20Poly1305::new(&random::<32>().into()),
            lifetime: Duration::from_secs(600),
        }
    }

    pub(crate) fn set_key(&mut self, secret: &[u8]) -> Result<(), InvalidDefinition> {
        if secret.len() < MIN_SECRET_LENGTH {
            return Err(InvalidDefinition(format!(
                "the state key is too short; give at least {MIN_SECRET_LENGTH} random bytes"
            )));
        }
        let key: [u8; 32] = Sha256::new_with_prefix("mcp-edge requestState 1")
            .chain_update(secret)
            .finalize()
            .into();
        self.cipher = XChaCha20Poly1305::new(&key.into());
        Ok(())
    }

    /// Runs one round of a call with the answers so far, until it returns a result or asks more questions.
    pub(super) fn run_round(
        self: &Arc<Self>,
        call: Call,
        start: impl FnOnce(Call) -> Result<BoxOutcome, Error>,
    ) -> Result<BoxOutcome, Error> {
        call.begin_round();
        call.set_in_server(true);
        if let Some(state) = get_request_state(&call) {
            let mut round_state = call.round_state();
            (round_state.memory, round_state.is_resumed) = (self.open(state, &call)?, true);
        }
        if call
            .message()
            .param("inputResponses")
            .is_some_and(|json| json != "null" && !json.starts_with('{'))
        {
            let message = "params.inputResponses is malformed. Send an object with the keys of inputRequests.";
            return Err(Error::invalid_params(message));
        }
        let (round, sealer) = (start(call.clone())?, Arc::clone(self));
        Ok(Box::pin(async move {
            match round.await {
                Err(error) if call.is_awaiting_input(&error) => {
                    let (memory, requests) = call.end_round();
                    Ok(Outcome::input_required(
                        &json!(requests).to_string(),
                        &sealer.seal(&memory, &call)?,
                    ))
                }
                outcome => outcome,
            }
        }))
    }

    /// Encrypts `state` for the next round of `call`.
    pub(crate) fn seal(&self, state: &impl Serialize, call: &Call) -> Result<String, Error> {
        let state = json!([now().saturating_add(self.lifetime), state]).to_string();
        let nonce = random::<NONCE_LENGTH>();
        let sealed = self.cipher.encrypt(
            &nonce.into(),
            Payload {
                msg: state.as_bytes(),
                aad: binding(call).as_bytes(),
            },
        );
        let sealed =
            sealed.map_err(|_| Error::failure("The state of the call is too large to keep."))?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &sealed].concat()))
    }

    /// Decrypts the `requestState` whose JSON text is `json`.
    pub(crate) fn open<T: DeserializeOwned>(
        &self,
        json: &str,
        call: &Call,
    ) -> Result<T, StateError> {
        let unseal = || {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(&*unquote(json)?).ok()?;
            let (nonce, sealed) = bytes.split_first_chunk::<NONCE_LENGTH>()?;
            let state = self
                .cipher
                .decrypt(
                    nonce.into(),
                    Payload {
                        msg: sealed,
                        aad: binding(call).as_bytes(),
                    },
                )
                .ok()?;
            serde_json::from_slice::<(Duration, T)>(&state).ok()
        };
        let (expiry, state) = unseal().ok_or(StateError::Foreign)?;
        if now() < expiry {
            Ok(state)
        } else {
            Err(StateError::Expired)
        }
    }
}

/// The associated data that binds a state to its call and caller. It omits the address, which may change.
fn binding(call: &Call) -> String {
    let caller = match (call.principal(), call.extensions().get::<Credential>()) {
        (Some(principal), _) => ["principal", principal.owner()],
        (None, Some(credential)) => [credential.scheme(), credential.expose()],
        (None, None) => ["", ""],
    };
    // A client may write the same arguments in another order.
    let mut sorted = sonic_rs::Serializer::new(Vec::new()).sort_map_keys();
    // Numbers keep their text, since a handler can tell apart two that round to the same `f64`.
    let tree = sonic_rs::Deserializer::from_str(call.get_client_arguments())
        .use_rawnumber()
        .deserialize::<sonic_rs::Value>();
    let is_sorted = tree.and_then(|tree| tree.serialize(&mut sorted)).is_ok();
    let arguments = if is_sorted {
        Sha256::digest(sorted.into_inner())
    } else {
        Sha256::digest(call.get_client_arguments())
    };
    json!([call.method(), call.message().name(), arguments[..], caller]).to_string()
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl fmt::Debug for Sealer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sealer")
            .field("lifetime", &self.lifetime)
            .finish_non_exhaustive()
    }
}
