//! The response body that filters lists as they go by.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::list::ListFilter;
use crate::wire::{Event, EventDecoder, events::write_event_unchecked as write_event};

pin_project! {
    /// The inner service's body: frame by frame, or with its lists filtered.
    #[derive(Debug)]
    pub struct FilteredBody<B> {
        #[pin]
        inner: B,
        rewriter: Option<Box<Rewriter>>,
    }
}

#[derive(Debug)]
struct Rewriter {
    filter: ListFilter,
    state: State,
    /// Whether the response has been written, after which an unreadable event gets no error in its place.
    is_answered: bool,
}

#[derive(Debug)]
pub(super) enum State {
    Json(Vec<u8>),
    Events(EventDecoder),
    Unreadable,
    Ended,
}

impl<B> FilteredBody<B> {
    pub(super) fn untouched(inner: B) -> Self {
        Self {
            inner,
            rewriter: None,
        }
    }

    pub(super) fn new(inner: B, filter: ListFilter, state: State) -> Self {
        Self {
            inner,
            rewriter: Some(Box::new(Rewriter {
                filter,
                state,
                is_answered: false,
            })),
        }
    }
}

impl Rewriter {
    /// What can be sent once `data` has come.
    fn push(&mut self, mut data: &[u8]) -> Bytes {
        let mut output = Vec::new();
        match &mut self.state {
            State::Json(json) if json.len() + data.len() <= self.filter.settings.max_list_size => {
                json.extend_from_slice(data);
            }
            State::Events(decoder) => loop {
                match decoder.decode(&mut data) {
                    Ok(Some(event)) => {
                        rewrite_event(&self.filter, &event, &mut self.is_answered, &mut output)
                    }
                    Ok(None) => break,
                    Err(_) => {
                        if !self.is_answered {
                            write_event(&mut output, &self.filter.error());
                        }
                        self.state = State::Ended;
                        break;
                    }
                }
            },
            _ => self.state = State::Unreadable,
        }
        output.into()
    }

    /// What is left to send. An unfinished event is dropped, as a client would drop it.
    fn finish(&mut self) -> Bytes {
        match mem::replace(&mut self.state, State::Ended) {
            State::Json(json) if !json.is_empty() => self.filter.apply(&json).map_or_else(
                || self.filter.error(),
                |filtered| filtered.json.into_owned().into(),
            ),
            State::Unreadable => self.filter.error(),
            _ => Bytes::new(),
        }
    }
}

fn rewrite_event(filter: &ListFilter, event: &Event, is_answered: &mut bool, output: &mut Vec<u8>) {
    // Clients ignore any other line, and it could be a list that was mislabelled as a stream.
    let is_field = |line: &&[u8]| {
        [":", "id", "event", "retry"]
            .iter()
            .any(|field| line.starts_with(field.as_bytes()))
    };
    output.extend(
        event
            .other_lines
            .split_inclusive(|&byte| byte == b'\n')
            .filter(is_field)
            .flatten(),
    );
    match event.data.trim_ascii() {
        _ if event.data.is_empty() => output.push(b'\n'),
        // An event with empty data gives the client an id to resume from.
        [] => write_event(output, b""),
        data if filter
            .permissions
            .as_ref()
            .is_some_and(|it| it.hides(&String::from_utf8_lossy(data))) =>
        {
            output.push(b'\n')
        }
        data => match filter.apply(data) {
            Some(filtered) => {
                *is_answered |= filtered.is_response && filter.request.is_some();
                write_event(output, filtered.json.as_bytes());
            }
            None if *is_answered => output.push(b'\n'),
            None => write_event(output, &filter.error()),
        },
    }
}

impl<B: Body<Data = Bytes>> Body for FilteredBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let mut this = self.project();
        let Some(rewriter) = this.rewriter else {
            return this.inner.poll_frame(cx);
        };
        loop {
            let output = match rewriter.state {
                State::Ended => return Poll::Ready(None),
                State::Unreadable => rewriter.finish(),
                _ => match ready!(this.inner.as_mut().poll_frame(cx)?).map(Frame::into_data) {
                    Some(Ok(data)) => rewriter.push(&data),
                    // Trailers describe the body as it was.
                    Some(Err(_)) | None => rewriter.finish(),
                },
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.rewriter.as_ref().map_or_else(
            || self.inner.is_end_stream(),
            |it| matches!(it.state, State::Ended),
        )
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        if self.rewriter.is_some() {
            SizeHint::new()
        } else {
            self.inner.size_hint()
        }
    }
}
