//! Reading the rest of an HTTP/2 upload that was refused.
//!
//! Dropping it unread resets the stream, and some clients then lose the refusal. The listener does
//! the same for a connection of HTTP/1.1.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Version};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

const LINGER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Lingering {
    /// `None` once it is dropped.
    body: Option<Incoming>,
    is_http2: bool,
}

pub(crate) fn lingering(request: Request<Incoming>) -> Request<Lingering> {
    let is_http2 = request.version() == Version::HTTP_2;
    request.map(|body| Lingering {
        body: Some(body),
        is_http2,
    })
}

impl Body for Lingering {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.body
            .as_mut()
            .map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some(mut body) = self
            .body
            .take_if(|body| self.is_http2 && !body.is_end_stream())
        {
            // It ends with its connection, at the latest.
            tokio::spawn(async move {
                timeout(LINGER_TIMEOUT, async {
                    while let Some(Ok(_)) = body.frame().await {}
                })
                .await
            });
        }
    }
}
