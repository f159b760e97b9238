//! Reporting progress.

use mcp_edge_layers::{Revision, wire::meta};
use serde::Serialize;

use super::Call;

/// A number of any primitive type, as an amount of [progress](Call::progress).
pub trait Amount: Send {
    /// The number, rounded if it is very large.
    fn to_f64(self) -> f64;
}

/// The amount at which [progress](Call::progress) ends: a number of any primitive type, or `None`.
pub trait Total: Send {
    /// The number, if it is known.
    fn to_f64(self) -> Option<f64>;
}

macro_rules! amounts {
    ($($number:ty),+) => {$(
        impl Amount for $number {
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )+};
}

amounts!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);

impl<T: Amount> Total for T {
    fn to_f64(self) -> Option<f64> {
        Some(Amount::to_f64(self))
    }
}

// Of one type only, or a bare `None` would need an annotation.
impl Total for Option<f64> {
    fn to_f64(self) -> Option<f64> {
        self
    }
}

#[derive(Serialize)]
struct Report<'a> {
    progress: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
}

impl Call {
    /// Reports progress, if the client asked for it. `progress` must grow with each report.
    pub async fn progress(&self, progress: impl Amount, total: impl Total, message: Option<&str>) {
        let message = message.filter(|_| self.message().revision() >= Revision::V2025_03_26);
        let total = total.to_f64().filter(|total| total.is_finite());
        let report = Report {
            progress: Amount::to_f64(progress),
            total,
            message,
        };
        let Some(token) = self
            .progress_token()
            .filter(|_| report.progress.is_finite())
        else {
            return;
        };
        // A handler that runs again with an answer repeats its reports, within what is one request to a legacy client.
        if !self.outbox().advance(report.progress) && self.0.first_round.is_some() {
            return;
        }
        let report = sonic_rs::to_string(&report).expect("numbers and text always serialise");
        self.notify_json(
            "notifications/progress",
            &[r#"{"progressToken":"#, token, ",", &report[1..]].concat(),
        )
        .await;
    }

    /// The JSON text of the token with which the client asked for progress.
    pub fn progress_token(&self) -> Option<&str> {
        let is_token =
            |json: &&str| json.starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit());
        self.message().meta(meta::PROGRESS_TOKEN).filter(is_token)
    }
}
