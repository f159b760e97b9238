//! The tools' arguments and results. `tests/node/bench-server.ts` mirrors them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The arguments of `echo`, which returns them as one text content.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Echo {
    /// The text to send back.
    pub text: String,
}

/// The arguments of `countdown`, which reports progress once for each step.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Countdown {
    /// How many steps to take.
    pub steps: u32,
    /// How long each step takes.
    pub delay_ms: u64,
}

impl Countdown {
    /// Waits for one step. Even a sleep of zero would wait for the timer's next tick, so none is made.
    pub async fn pause(&self) {
        if self.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(self.delay_ms)).await;
        }
    }
}

/// The arguments of `records`, which returns [`Records`] as structured content and as text.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct RecordCount {
    /// How many records to return.
    pub count: u32,
}

/// The result of `records`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Records {
    /// The records, in the order of their ids.
    pub records: Vec<Record>,
}

impl Records {
    /// The first `count` records.
    pub fn generate(count: u32) -> Self {
        Self {
            records: (0..count).map(Record::new).collect(),
        }
    }
}

/// A row such as a database or a REST API would return.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Record {
    id: u32,
    name: String,
    score: f64,
    active: bool,
    tags: [&'static str; 2],
}

impl Record {
    /// The record with this id, which is always the same.
    pub fn new(id: u32) -> Self {
        Self {
            id,
            name: format!("Record number {id}"),
            // Never whole, since JavaScript would print a whole number without its fraction.
            score: f64::from(id) + 0.25,
            active: id.is_multiple_of(2),
            tags: ["sample", "generated"],
        }
    }
}

/// The arguments of each generated tool, which returns its query as text.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Search {
    /// The words to look for.
    pub query: String,
    /// The most results to return.
    pub limit: Option<u32>,
}

/// The names and descriptions of `count` tools that take [`Search`].
pub fn generated_tools(count: usize) -> impl Iterator<Item = (String, String)> {
    (0..count).map(|n| {
        (
            format!("search_{n:04}"),
            format!("Searches collection {n} and returns the best matches."),
        )
    })
}
