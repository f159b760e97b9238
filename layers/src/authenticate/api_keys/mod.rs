//! API keys: the file that holds their hashes, and the verifier that reads it.

mod file;
mod key;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod verifier;
mod watcher;

pub use self::{
    file::{KeyFile, KeyFileError},
    key::{KeyInfo, NewKey},
    verifier::ApiKeys,
};
