//! The answer to a call whose budget has run out.

use http::{StatusCode, header::RETRY_AFTER};

use super::Exhausted;
use crate::{
    envelope::Message,
    guard::{Refusal, RefusalReason, RefusedBy, Reply},
    wire::Frame,
};

const LAYER: &str = "RateLimit";

impl Exhausted {
    /// The wait in whole seconds, rounded up so that a retry is never early.
    pub(crate) fn retry_after(self) -> u64 {
        self.wait.as_secs() + u64::from(self.wait.subsec_nanos() > 0)
    }

    /// The reply to a caller whose budget for refused requests has run out.
    #[cfg(feature = "_stack")]
    pub(super) fn for_refusals(self) -> http::Response<bytes::Bytes> {
        let seconds = self.retry_after();
        let text =
            format!("Too many of your requests were malformed or denied. Retry in {seconds} s.");
        Reply::from(Refusal::new(StatusCode::TOO_MANY_REQUESTS, text).by(LAYER))
            .header(RETRY_AFTER, seconds.into())
            .into_response()
    }

    /// A tool's failure is a result, so that the model reads it. Anything else is a 429.
    pub(super) fn reply(self, message: Option<&Message>) -> Reply {
        let seconds = self.retry_after();
        let text = format!(
            "The rate limit of {} is used up. Retry in {seconds} s.",
            self.quota
        );
        let request = message.filter(|message| message.is_request());
        let id = request.and_then(Message::id);
        let reply = match request
            .filter(|request| request.method() == "tools/call")
            .zip(id)
        {
            Some((call, id)) => {
                let result_type = if call.revision().is_modern() {
                    r#""resultType":"complete","#
                } else {
                    ""
                };
                let result = format!(
                    r#"{{{result_type}"content":[{{"type":"text","text":"{text}"}}],"isError":true}}"#
                );
                Reply::json(StatusCode::OK, Frame::result(id, &result))
                    .extension(Some(RefusedBy(LAYER)))
                    .extension(Some(RefusalReason(text.into())))
            }
            None => Refusal::new(StatusCode::TOO_MANY_REQUESTS, text)
                .by(LAYER)
                .answering(id),
        };
        reply.header(RETRY_AFTER, seconds.into())
    }
}
