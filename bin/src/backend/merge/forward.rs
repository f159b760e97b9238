//! Giving one server a call, and its outcome to the client, each in its own terms.

use std::{collections::HashSet, sync::Arc};

use mcp_edge_layers::{
    envelope::MAX_URI_SIZE,
    policy::UriTemplates,
    wire::{RawObject, quote, unquote},
};
use mcp_edge_service::{Call, Error, Outcome};

use super::{links, member::Member};

const STATE: &str = "requestState";

impl Member {
    /// The server gets the JSON text `own` as the parameter `key`.
    pub(super) async fn forward_call(
        self: &Arc<Self>,
        call: &Call,
        key: &'static str,
        own: String,
    ) -> Result<Outcome, Error> {
        let mut params = call.message().params_to_object();
        params.remove(key);
        if let Some(state) = params.remove(STATE).filter(|json| json != "null") {
            self.own_state(&state)?
                .into_iter()
                .for_each(|own| params.set(STATE, own));
        }
        let mut outcome = self
            .server
            .handler
            .run(call.with_params(&params.with(key, own))?)
            .await
            .map_err(|error| self.convert_error(error, |own| self.convert_uri(call, own)))?;
        let mut web_links = HashSet::new();
        links::rewrite_result(&mut outcome, |own| {
            let uri = self.convert_uri(call, own);
            if uri == own && uri.len() <= MAX_URI_SIZE && self.uri_for(own) != own {
                web_links.insert(uri.clone());
            }
            uri
        });
        if !web_links.is_empty() {
            let listed =
                Box::pin(self.find_listed_uris(call, web_links, UriTemplates::matches_strictly))
                    .await;
            if !listed.is_empty() {
                links::rewrite_result(&mut outcome, |uri| {
                    if listed.contains(uri) {
                        self.issue_uri(call, uri)
                    } else {
                        uri.into()
                    }
                });
            }
        }
        if outcome.asks_for_input() {
            outcome.rewrite(|json| self.with_tagged_state(json));
        }
        Ok(outcome)
    }

    /// The client's URI for `own`. A web link is unchanged, except in the response to a request for a resource.
    fn convert_uri(&self, call: &Call, own: &str) -> String {
        if links::is_web_link(own) && !call.method().starts_with("resources/") {
            return own.into();
        }
        self.issue_uri(call, own)
    }

    /// Adds the prefix to `own`, and records that the caller may pass the result back as an argument.
    pub(super) fn issue_uri(&self, call: &Call, own: &str) -> String {
        let uri = self.uri_for(own);
        if uri != own {
            self.returned_uris
                .insert(self.returned_uris.identify_caller(call), own);
        }
        uri
    }

    /// The tag keeps the answers from any other server.
    fn with_tagged_state(&self, result: &str) -> Option<String> {
        let result = RawObject::parse(result)?;
        let state = result.string(STATE).map_or_else(
            || self.tag().to_owned(),
            |own| format!("{}:{own}", self.tag()),
        );
        Some(result.with(STATE, quote(&state)).to_json())
    }

    /// The JSON text of the state that the server gave, if it gave one.
    fn own_state(&self, json: &str) -> Result<Option<String>, Error> {
        let state = unquote(json).unwrap_or_default();
        let (tag, own) = state
            .split_once(':')
            .map_or((&*state, None), |(tag, own)| (tag, Some(own)));
        let elsewhere = || {
            Error::invalid_params(
                "The requestState is not from this server. Retry the call that gave it.",
            )
        };
        (tag == self.tag())
            .then(|| own.map(quote))
            .ok_or_else(elsewhere)
    }

    pub(super) fn error_for_client(&self, error: Error) -> Error {
        self.convert_error(error, |own| self.uri_for(own))
    }

    fn convert_error(&self, error: Error, convert_uri: impl FnOnce(&str) -> String) -> Error {
        let error = error
            .map_message(|message| message.replacen("behind this endpoint", &self.server.name, 1));
        let Some((data, own)) = error
            .get_data()
            .and_then(|data| Some((data, data["uri"].as_str()?)))
        else {
            return error;
        };
        let mut data = data.clone();
        data["uri"] = convert_uri(own).into();
        error.data(data)
    }
}
