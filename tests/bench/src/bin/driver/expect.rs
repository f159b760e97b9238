//! What a right reply looks like. A status is not enough: a failed or throttled call is a 200 too.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Response, StatusCode, header::RETRY_AFTER};
use mcp_edge_bench::fixtures::{Records, generated_tools};
use serde_json::{Value, json};

/// The reply that a workload's request must get.
#[derive(Clone, Debug)]
pub(crate) enum Expect {
    Text(Arc<str>),
    /// This many generated tools, on one page.
    Tools(usize),
    /// This many servers' generated tools, with how many each has.
    MergedTools(usize, usize),
    /// This many tools, of which none is among the first ten that are generated.
    FilteredTools(usize),
    /// A result with this in its text.
    Holds(&'static str),
    /// This many progress events, then a result.
    Progress(usize),
    /// This many records, as structured content and as text.
    Records(u32),
    Throttled,
    Forbidden,
}

impl Expect {
    pub(crate) fn status(&self) -> StatusCode {
        if matches!(self, Self::Forbidden) {
            StatusCode::FORBIDDEN
        } else {
            StatusCode::OK
        }
    }

    pub(crate) fn check(&self, reply: &Response<Bytes>) -> Result<()> {
        let body = String::from_utf8_lossy(reply.body());
        self.check_parts(reply, &body)
            .with_context(|| format!("wrong reply: {} {body:.300}", reply.status()))
    }

    fn check_parts(&self, reply: &Response<Bytes>, body: &str) -> Result<()> {
        ensure!(
            reply.status() == self.status(),
            "the status should be {}",
            self.status()
        );
        match self {
            Self::Forbidden => {}
            Self::Throttled => {
                let failed = Answer::parse(body)?.result["isError"] == true;
                ensure!(
                    failed && reply.headers().contains_key(RETRY_AFTER),
                    "the call was not throttled"
                );
            }
            Self::Text(text) => ensure!(
                Answer::success(body)?.text()? == &**text,
                "the text differs"
            ),
            Self::Progress(count) => {
                let events = Answer::success(body)?.notifications;
                let seen = events
                    .iter()
                    .filter(|event| event["method"] == "notifications/progress")
                    .count();
                ensure!(seen == *count, "{seen} progress events, not {count}");
            }
            Self::Tools(count) => {
                let answer = Answer::success(body)?;
                let tools = answer.result["tools"].as_array().context("no tools")?;
                let mut names: Vec<_> = tools
                    .iter()
                    .filter_map(|tool| tool["name"].as_str())
                    .collect();
                names.sort_unstable();
                ensure!(
                    generated_tools(*count).map(|(name, _)| name).eq(names),
                    "these are not the {count} tools"
                );
            }
            Self::MergedTools(servers, count) => {
                let answer = Answer::success(body)?;
                let tools = answer.result["tools"].as_array().context("no tools")?;
                let names: HashSet<_> = tools
                    .iter()
                    .filter_map(|tool| tool["name"].as_str())
                    .collect();
                let of = |server| {
                    generated_tools(*count).map(move |(name, _)| format!("s{server}_{name}"))
                };
                ensure!(
                    (0..*servers)
                        .flat_map(of)
                        .all(|name| names.contains(&*name)),
                    "some tools are missing"
                );
            }
            Self::FilteredTools(count) => {
                let listed = Answer::success(body)?.result["tools"]
                    .as_array()
                    .map(Vec::len);
                ensure!(
                    listed == Some(*count) && !body.contains("search_000"),
                    "{listed:?} tools, not the right {count}"
                );
            }
            Self::Holds(text) => ensure!(
                Answer::success(body)?.text()?.contains(text),
                "the text lacks {text}"
            ),
            Self::Records(count) => {
                let (answer, records) = (Answer::success(body)?, json!(Records::generate(*count)));
                ensure!(
                    answer.result["structuredContent"] == records,
                    "the structured content differs"
                );
                ensure!(
                    serde_json::from_str::<Value>(answer.text()?)? == records,
                    "the text copy differs"
                );
            }
        }
        Ok(())
    }
}

/// A result, and whatever was streamed before it.
struct Answer {
    notifications: Vec<Value>,
    result: Value,
}

impl Answer {
    /// Reads a JSON body or an event stream.
    fn parse(body: &str) -> Result<Self> {
        let mut messages: Vec<Value> = if body.starts_with('{') {
            vec![serde_json::from_str(body)?]
        } else {
            let data = body.lines().filter_map(|line| line.strip_prefix("data:"));
            data.filter(|data| !data.trim().is_empty())
                .map(serde_json::from_str)
                .collect::<Result<_, _>>()?
        };
        let mut response = messages.pop().context("no message")?;
        ensure!(response["id"] == 1, "the id is not the request's");
        Ok(Self {
            result: response.get_mut("result").context("no result")?.take(),
            notifications: messages,
        })
    }

    fn success(body: &str) -> Result<Self> {
        let answer = Self::parse(body)?;
        ensure!(answer.result["isError"] != true, "the call failed");
        Ok(answer)
    }

    fn text(&self) -> Result<&str> {
        self.result["content"][0]["text"]
            .as_str()
            .context("no text content")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: &str = r#"{"id":1,"result":{"content":[{"type":"text","text":"hello"}]}}"#;

    fn accepts(expect: Expect, body: &str) -> bool {
        expect
            .check(&Response::new(Bytes::from(body.to_owned())))
            .is_ok()
    }

    #[test]
    fn only_the_right_text_passes() {
        assert!(accepts(Expect::Text("hello".into()), HELLO));
        assert!(!accepts(Expect::Text("other".into()), HELLO));
        assert!(!accepts(Expect::Throttled, HELLO));
        assert!(!accepts(Expect::Forbidden, HELLO));
    }

    #[test]
    fn a_failure_with_status_200_does_not_pass() {
        assert!(!accepts(
            Expect::Progress(0),
            r#"{"id":1,"result":{"isError":true}}"#
        ));
        assert!(!accepts(
            Expect::Progress(0),
            r#"{"id":1,"error":{"code":-32603}}"#
        ));
    }

    #[test]
    fn progress_events_are_counted() {
        let stream =
            format!("data: {{\"method\":\"notifications/progress\"}}\n\ndata: {HELLO}\n\n");
        assert!(accepts(Expect::Progress(1), &stream));
        assert!(!accepts(Expect::Progress(2), &stream));
    }
}
