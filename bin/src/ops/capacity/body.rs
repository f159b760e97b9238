//! A reply that is still under its call's limits.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use mcp_edge_layers::{ResponseBody, envelope::UNCOUNTED_SIZE};
use mcp_edge_service::BoxError;

use super::AdmittedRequest;

type Next = Option<Result<Frame<Bytes>, BoxError>>;

/// Counts frames against the byte budget until they are written, and ends a reply whose time is up.
pub(crate) struct HeldBody<B> {
    first: Option<Result<Bytes, BoxError>>,
    /// `None` once it has ended.
    rest: Option<ResponseBody<B>>,
    /// With the size of the frames since memory was last looked at.
    limit: Option<Box<(AdmittedRequest, usize)>>,
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> HeldBody<B> {
    /// Takes the first frame now, so that it counts even if the client never asks for it.
    #[inline]
    pub(super) fn start(
        mut body: ResponseBody<B>,
        call: &AdmittedRequest,
        cx: &mut Context<'_>,
    ) -> Self {
        let Poll::Ready(first) = Pin::new(&mut body).poll_frame(cx) else {
            return Self {
                first: None,
                rest: Some(body),
                limit: None,
            };
        };
        let first = first.map(|frame| {
            Ok(call.track(frame.map_err(Into::into)?.into_data().unwrap_or_default()))
        });
        let has_more = matches!(first, Some(Ok(_))) && !body.is_end_stream();
        Self {
            first,
            rest: has_more.then_some(body),
            limit: None,
        }
    }

    pub(super) fn has_more(&self) -> bool {
        self.rest.is_some()
    }

    /// Counts the further frames too, and cuts them off when the call must end.
    pub(super) fn limit(&mut self, mut call: AdmittedRequest) {
        call.start_waiting();
        self.limit = Some(Box::new((call, 0)));
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for HeldBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        let this = self.get_mut();
        let (None, Some(rest), Some((call, size))) =
            (&this.first, &mut this.rest, this.limit.as_deref_mut())
        else {
            return Poll::Ready(this.first.take().map(|first| first.map(Frame::data)));
        };
        // Only a reply that moves data makes the buffers of its connections grow.
        let has_grown = *size > UNCOUNTED_SIZE && std::mem::take(size) > 0 && !rest.is_end_stream();
        let end = if has_grown && call.should_shed_load() {
            Poll::Ready(call.build_out_of_memory_frame())
        } else {
            call.poll_end(cx)
        };
        if let Poll::Ready(last) = end {
            (this.rest, this.limit) = (None, None);
            return Poll::Ready(last.map(|last| last.map(Frame::data)));
        }
        Pin::new(rest)
            .poll_frame(cx)
            .map_err(Into::into)
            .map_ok(|frame| {
                *size += frame.data_ref().map_or(0, Bytes::len);
                frame.map_data(|data| call.track(data))
            })
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let first = self
            .first
            .as_ref()
            .map_or(Some(0), |first| Some(first.as_ref().ok()?.len() as u64));
        let rest = self
            .rest
            .as_ref()
            .map_or(Some(0), |rest| rest.size_hint().exact());
        first
            .zip(rest)
            .map_or_else(SizeHint::default, |(first, rest)| {
                SizeHint::with_exact(first + rest)
            })
    }
}
