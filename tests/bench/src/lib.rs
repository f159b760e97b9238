//! What the benchmark's servers have in common, so that they differ only in the library under test.

pub mod fixtures;
mod listen;

use std::net::SocketAddr;

pub use listen::serve;

/// Room for the largest workload. The peers' own limits are lower.
pub const MAX_BODY_BYTES: usize = 16 << 20;

/// The command line of every benchmark server.
#[derive(Debug, clap::Parser)]
pub struct Options {
    /// The address to listen on.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,

    /// Offer this many generated tools in place of `echo`, `countdown` and `records`.
    #[arg(long, value_name = "N")]
    pub tools: Option<usize>,
}
