//! The service and the listener, through their public API.

mod accept;
mod access;
mod admission;
mod context;
mod definitions;
mod eras;
mod json;
mod listener;
mod lists;
mod middleware;
mod param_headers;
mod prompts;
mod resources;
mod revisions;
mod rounds;
mod state;
mod stdio;
mod streams;
mod subscriptions;
mod support;
mod test_client;
mod tool_layers;
mod tools;
mod uri_limit;
