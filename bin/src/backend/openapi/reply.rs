//! From the API's reply to a tool's result.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use http::{
    HeaderName, Method, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use mcp_edge_service::{Call, Content, ResourceContents, ToolResult};

use super::{
    document::shortened,
    exchange::Reply,
    media::{Media, essence},
    operation::Operation,
    security::Security,
};
use crate::config::redaction::{Redactor, TextKind};

/// How much of an error's body the model gets.
const MAX_MESSAGE: usize = 4096;
/// A header with one of these in its name is about pages.
const PAGING_WORDS: [&str; 7] = [
    "continuation",
    "count",
    "cursor",
    "next",
    "page",
    "paging",
    "total",
];

pub(super) struct ResultBuilder<'a> {
    pub(super) reply: Reply,
    pub(super) call: &'a Call,
    pub(super) tool: &'a str,
    pub(super) operation: &'a Operation,
    pub(super) security: &'a Security,
    /// For what the layer above cannot see: a caller's own key, and text that is truncated or base64-encoded here.
    pub(super) redactor: &'a Redactor,
}

enum Payload {
    /// Text that is structured output if it parses.
    Json(String),
    Block(Content),
}

impl ResultBuilder<'_> {
    pub(super) fn into_result(self) -> ToolResult {
        let status = self.reply.head.status;
        let is_redirect = status.is_redirection() && status != StatusCode::NOT_MODIFIED;
        let redirect_status = self.reply.redirect_status.or(is_redirect.then_some(status));
        let redirect_notice = self.reply.redirect_status.map(|redirect_status| {
            let path = self.reply.url.path();
            format!(
                "The API answered {redirect_status}. What follows is the page at {path}, not the operation's own result."
            )
        });
        if redirect_status.is_some_and(|status| !self.operation.declares_redirect(status)) {
            let advice = match self.operation.method.is_safe() {
                true => {
                    "Tell the operator if that goes on: the credential or the base URL may be wrong."
                }
                false => "The call may or may not have run: check that before you repeat it.",
            };
            let not_followed = if is_redirect {
                "That redirect is not followed. "
            } else {
                ""
            };
            let advice = format!(
                "{not_followed}The outcome is unknown, since the API's description declares no such redirect. {advice}"
            );
            return self.build_error(redirect_notice, advice);
        }
        // After a change, these say that it was made, if the description declares them.
        let is_done = !self.operation.method.is_safe()
            && matches!(status, StatusCode::FOUND | StatusCode::SEE_OTHER);
        if !(status.is_success() || status == StatusCode::NOT_MODIFIED || is_done) {
            return self.build_error(redirect_notice, self.advice());
        }

        let headers = self.headers(TextKind::Result);
        let summary = format!("HTTP {status}\n{headers}").trim_end().to_owned();
        let mut blocks: Vec<Content> = redirect_notice.into_iter().map(Content::from).collect();
        if self.reply.body.is_empty() {
            return ToolResult::new(blocks).with(summary);
        }
        let result = match self.read_body() {
            Payload::Json(text) if blocks.is_empty() => {
                ToolResult::json(text).unwrap_or_else(|text| ToolResult::new([text]))
            }
            Payload::Json(text) => ToolResult::new(blocks).with(text),
            Payload::Block(block) => {
                blocks.push(block);
                ToolResult::new(blocks)
            }
        };
        if headers.is_empty() && status == StatusCode::OK {
            result
        } else {
            result.with(summary)
        }
    }

    fn build_error(&self, redirect_notice: Option<String>, advice: String) -> ToolResult {
        let status = self.reply.head.status;
        let text = self
            .text()
            .unwrap_or_else(|| String::from_utf8_lossy(&self.reply.body));
        let message = match text.contains('\0') {
            true => String::new(),
            false => shortened(
                &self.redactor.redact_text(text.trim(), TextKind::Diagnostic),
                MAX_MESSAGE,
            ),
        };
        let status_line = match redirect_notice {
            Some(notice) => format!(
                "{}\nHTTP {status}",
                self.redactor.redact_text(&notice, TextKind::Diagnostic)
            ),
            None => format!("The API answered {status}."),
        };
        let lines = [
            status_line,
            message,
            self.headers(TextKind::Diagnostic),
            advice,
        ];
        ToolResult::error(
            lines
                .into_iter()
                .filter(|line| !line.is_empty())
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }

    fn content_type(&self) -> Option<&str> {
        self.reply.head.headers.get(CONTENT_TYPE)?.to_str().ok()
    }

    fn read_body(&self) -> Payload {
        let redact_bytes = || {
            self.redactor
                .redact_bytes(&self.reply.body, TextKind::Result)
        };
        let redact_text = |text: &str| {
            self.redactor
                .redact_text(text, TextKind::Result)
                .into_owned()
        };
        let media_type = || {
            self.content_type()
                .map_or("application/octet-stream".into(), essence)
        };
        Payload::Block(match (self.content_type().map(Media::of), self.text()) {
            (Some(Media::Image), _) => Content::image(redact_bytes(), media_type()),
            (Some(Media::Audio), _) => Content::audio(redact_bytes(), media_type()),
            (Some(Media::Json) | None, Some(text)) => {
                let is_json = || serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
                return Payload::Json(match self.redactor.redact_json(&text, TextKind::Result) {
                    Some(json) if is_json() => json,
                    Some(_) => redact_text(&text),
                    None => text.into_owned(),
                });
            }
            (Some(Media::Text | Media::Form), Some(text)) => redact_text(&text).into(),
            _ => {
                let contents =
                    ResourceContents::blob(format!("reply:{}", self.tool), redact_bytes());
                Content::resource(contents.mime_type(media_type()))
            }
        })
    }

    /// The body, if it is text in the encoding that it claims.
    fn text(&self) -> Option<Cow<'_, str>> {
        let parameters = self
            .content_type()
            .into_iter()
            .flat_map(|it| it.split(';'))
            .filter_map(|it| it.split_once('='));
        let label = parameters
            .filter(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))
            .map(|(_, it)| it)
            .next();
        let encoding = label
            .and_then(|label| Encoding::for_label(label.trim_matches('"').as_bytes()))
            .unwrap_or(UTF_8);
        let (text, _, is_malformed) = encoding.decode(&self.reply.body);
        // JSON takes six bytes for each of these, and a model can do nothing with them.
        let has_controls = text
            .bytes()
            .filter(|byte| *byte < b' ' && !byte.is_ascii_whitespace())
            .count()
            > text.len() / 8;
        (!is_malformed && !has_controls).then_some(text)
    }

    /// The headers that a model needs for its next call, a line each.
    fn headers(&self, kind: TextKind) -> String {
        let is_about_headers = matches!(self.operation.method, Method::HEAD | Method::OPTIONS);
        let is_shown = |name: &HeaderName| match name.as_str() {
            "set-cookie" | "connection" | "keep-alive" | "transfer-encoding" => false,
            "link"
            | "location"
            | "content-range"
            | "content-disposition"
            | "operation-location" => true,
            _ if is_about_headers => true,
            "content-length" | "content-type" | "date" | "server" => false,
            other if other.replace('-', "").contains("ratelimit") => {
                !self.reply.head.status.is_success()
            }
            other => {
                let mut words = other.split(['-', '_']);
                words.any(|word| {
                    word.starts_with("pagin")
                        || PAGING_WORDS.iter().any(|known| word.starts_with(known))
                            && word != "country"
                }) || self.operation.reply_headers.contains(name)
            }
        };
        let shown = self
            .reply
            .head
            .headers
            .iter()
            .filter(|(name, _)| is_shown(name));
        let lines = shown
            .map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())));
        self.redactor
            .redact_text(&lines.collect::<Vec<_>>().join("\n"), kind)
            .into_owned()
    }

    fn advice(&self) -> String {
        let wait = self
            .reply
            .head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok());
        let wait = wait.map(|it| {
            if it.parse::<u64>().is_ok() {
                format!("Wait {it} s")
            } else {
                format!("Wait until {it}")
            }
        });
        let header = |end: &str| {
            self.reply
                .head
                .headers
                .iter()
                .find(|(name, _)| name.as_str().ends_with(end))
                .map(|it| it.1)
        };
        let is_limited = self.reply.head.status == 429
            || header("limit-remaining").is_some_and(|left| left == "0");
        let wait = wait.or(header("limit-reset")
            .filter(|_| is_limited)
            .map(|_| "Wait for the reset of the rate limit".into()));
        let sign_in = || self.security.advice(&self.operation.requirement, self.call);
        let may_have_run = !self.operation.method.is_idempotent();
        match (self.reply.head.status.as_u16(), wait) {
            (401, _) => sign_in(),
            (403 | 429 | 503, Some(wait)) => format!("{wait}, and call again."),
            (429 | 503, None) => "Wait a minute, and call again.".into(),
            (403, None) => {
                format!("The credential may not do this. {}", sign_in())
            }
            (404 | 410, _) => "Check that what the arguments name exists.".into(),
            (409 | 412, _) => "Read the current state before you call again.".into(),
            (..400, _) => {
                "That redirect is not followed. If every call gets one, the operator must correct the base URL.".into()
            }
            (..500, _) => "Correct the arguments that it names, and call again.".into(),
            _ if may_have_run => "The call may have run: check that before you repeat it.".into(),
            _ => "Retry later, and tell the operator if that goes on.".into(),
        }
    }
}
