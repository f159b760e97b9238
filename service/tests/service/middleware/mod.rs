//! `middleware::from_fn`, and the typed access that it has to calls and results.

mod arguments;
mod input;
mod results;
