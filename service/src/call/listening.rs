//! The listener's end of a handler's `subscriptions/listen`.

use std::{collections::VecDeque, fmt};

use mcp_edge_layers::wire::{Frame, RawObject};
use tokio::select;

use super::{Call, Error, Interests, Route, SideCall, route::BoxOutcome};

/// A `subscriptions/listen` that is open with a handler. Dropping it ends that.
pub struct Listening {
    call: SideCall,
    /// The error is how it has ended.
    outcome: Result<BoxOutcome, Error>,
    unread: VecDeque<String>,
}

impl Listening {
    /// Listens for the client of `call`, and returns once the handler has said which interests it accepts.
    pub async fn start(
        handler: &Route,
        call: &Call,
        interests: &Interests,
    ) -> Result<(Self, Interests), Error> {
        let interests =
            serde_json::to_string(interests).expect("flags and strings always serialise");
        let call = call.side_call(
            "subscriptions/listen",
            RawObject::default().with("notifications", interests),
        )?;
        let mut this = Self {
            outcome: Ok(handler.run(call.call())),
            call,
            unread: VecDeque::new(),
        };
        loop {
            let frame = this.next().await?;
            if frame.method().as_deref() == Some("notifications/subscriptions/acknowledged") {
                let accepted =
                    serde_json::from_str(frame.get_in("params", "notifications").unwrap_or("{}"));
                return Ok((this, accepted.unwrap_or_default()));
            }
        }
    }

    /// The next notification, or why there are no more. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Frame, Error> {
        loop {
            if let Some(frame) =
                std::iter::from_fn(|| self.unread.pop_front()).find_map(|it| Frame::read(it).ok())
            {
                return Ok(frame);
            }
            let frames = select! {
                biased;
                outcome = self.outcome.as_mut().map_err(|error| error.clone())? => {
                    self.outcome = Err(outcome.err().unwrap_or_else(|| Error::failure("The stream has ended.")));
                    self.call.call().outbox().close(super::outbox::End::Answered)
                }
                frames = self.call.notifications() => frames,
            };
            self.unread.extend(frames);
        }
    }
}

impl fmt::Debug for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listening").finish_non_exhaustive()
    }
}
