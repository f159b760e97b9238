//! How long a forwarded event stream stays open after its response.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use hyper::body::Incoming;
use mcp_edge_layers::envelope::{FairSemaphore, Holder, Permit};
use tokio::time::{Sleep, sleep};

use crate::{
    backend::upstream::http::{Client, drain},
    background::Background,
};

/// How long a stream stays open if its caller has used its share of [`Client::trailing_streams`].
const OVERFLOW_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Trailing {
    streams: FairSemaphore,
    holder: Holder,
    background: Background,
    /// `None` until the first wait, which a stream that ends with its response never has.
    admission: Option<Admission>,
}

enum Admission {
    Counted { _permit: Permit },
    Overflow(Pin<Box<Sleep>>),
}

impl Trailing {
    pub(super) fn new(client: &Client, holder: Holder) -> Self {
        let background = client.context.background.clone();
        Self {
            streams: client.trailing_streams.clone(),
            holder,
            background,
            admission: None,
        }
    }

    /// Ready when the stream must end, though the server has not closed it.
    pub(super) fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let admit = || match self.streams.try_take(self.holder, 1, 0) {
            Some(permit) => Admission::Counted { _permit: permit },
            None => Admission::Overflow(Box::pin(sleep(OVERFLOW_TIMEOUT))),
        };
        match self.admission.get_or_insert_with(admit) {
            Admission::Counted { .. } => Poll::Pending,
            Admission::Overflow(timer) => timer.as_mut().poll(cx),
        }
    }

    /// Reads the `rest` of a stream whose client has left.
    pub(super) fn drain(&self, rest: Incoming) {
        drain(rest, &self.background);
    }
}
