//! The binary, as its users meet it.

mod access;
mod calls;
mod clients;
mod conformance;
mod docs;
mod examples;
mod layout;
mod operation;
mod settings;
mod upstream;
