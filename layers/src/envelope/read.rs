//! The bounded read of the body.

use std::{
    fmt,
    marker::PhantomData,
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http::{Request, StatusCode, header::RETRY_AFTER, request::Parts};
use http_body::Body;
use http_body_util::Full;
use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep};

use super::{
    Envelope, Message, Permit,
    blocks::Blocks,
    body::is_from_outer_limit,
    budget::{ByteBudget, UNCOUNTED_SIZE, attach},
    message::{MessageSlot, Reading},
    rules,
};
use crate::{
    guard::{Refusal, Reply},
    protocol::header::carries_message,
};

pin_project! {
    /// The future of [`Envelope::read`]: the request with its [`Message`], or the refusal.
    pub struct ReadMessage<B, Read = Full<Bytes>> {
        #[pin]
        body: B,
        // Boxed, since this future is moved through each layer above.
        head: Option<Box<Parts>>,
        envelope: Envelope,
        received: Blocks,
        permit: Option<Permit>,
        // What an `Envelope` above has noted.
        reading: Reading,
        // The first wait and its timer: most bodies arrive with their head and need none.
        deadline: Option<(Instant, Pin<Box<Sleep>>)>,
        read: PhantomData<fn() -> Read>,
    }
}

impl<B, Read> ReadMessage<B, Read> {
    pub(super) fn new(mut envelope: Envelope, request: Request<B>) -> Self {
        let (head, body) = request.into_parts();
        let mut reading = head
            .extensions
            .get::<Message>()
            .map(|message| message.1)
            .unwrap_or_default();
        if envelope.is_fallback && reading.is_configured {
            envelope = Envelope::unlimited();
        }
        envelope
            .budget
            .take_if(|budget| budget.id() == reading.budget_id);
        reading.budget_id = envelope
            .budget
            .as_ref()
            .map_or(reading.budget_id, ByteBudget::id);
        reading.is_configured |= !envelope.is_fallback;
        let (head, received) = (Some(Box::new(head)), Blocks::default());
        Self {
            body,
            head,
            envelope,
            received,
            permit: None,
            reading,
            deadline: None,
            read: PhantomData,
        }
    }
}

impl<B: Body<Error: 'static>, Read> ReadMessage<B, Read> {
    fn poll_body(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Bytes, Reply>> {
        let mut this = self.project();
        let Envelope {
            max_body_size,
            body_timeout,
            budget,
            ..
        } = &*this.envelope;
        let too_large = || {
            let message = format!(
                "The body is larger than the limit of {max_body_size} bytes. Send less in one call."
            );
            Poll::Ready(Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, message)))
        };
        let too_slow = || {
            let message = format!(
                "The body did not arrive within {body_timeout:?}. Send it without pausing."
            );
            Poll::Ready(Err(refusal(StatusCode::REQUEST_TIMEOUT, message)))
        };
        let mut charge = |size: usize| {
            let Some((budget, head)) = budget.as_ref().zip(this.head.as_deref()) else {
                return Ok(());
            };
            let size = size.max(UNCOUNTED_SIZE).min(*max_body_size);
            if budget.charge(this.permit, head, size) {
                return Ok(());
            }
            let message =
                "The server holds too many large bodies at the moment. Retry in a second.";
            Err(refusal(StatusCode::SERVICE_UNAVAILABLE, message.into())
                .constant_header(RETRY_AFTER, "1"))
        };
        if this.reading.waited > *body_timeout {
            return too_slow();
        }
        while !this.body.is_end_stream() {
            let hint = this.body.size_hint();
            let declared = usize::try_from(hint.lower())
                .unwrap_or(usize::MAX)
                .saturating_add(this.received.size());
            if declared > *max_body_size {
                return too_large();
            }
            let mut data = match this.body.as_mut().poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                    Ok(data) => data,
                    Err(_trailers) => continue,
                },
                Poll::Ready(Some(Err(error))) if is_from_outer_limit(&error) => {
                    let message =
                        "The body is larger than this server's limit. Send less in one call.";
                    return Poll::Ready(Err(refusal(
                        StatusCode::PAYLOAD_TOO_LARGE,
                        message.into(),
                    )));
                }
                Poll::Ready(Some(Err(_))) => {
                    return Poll::Ready(Err(refusal(
                        StatusCode::BAD_REQUEST,
                        "The body broke off. Send it again, whole.".into(),
                    )));
                }
                Poll::Ready(None) => break,
                Poll::Pending => {
                    // A request that waits takes memory, even before its first byte.
                    charge(this.received.capacity())?;
                    let start = || (Instant::now(), Box::pin(sleep(*body_timeout)));
                    ready!(this.deadline.get_or_insert_with(start).1.as_mut().poll(cx));
                    return too_slow();
                }
            };
            let size = this.received.size() + data.remaining();
            if size > *max_body_size {
                return too_large();
            }
            let is_whole = this.received.size() == 0 && this.body.is_end_stream();
            let data = data.copy_to_bytes(data.remaining());
            if is_whole {
                if size > UNCOUNTED_SIZE {
                    charge(size)?;
                }
                return Poll::Ready(Ok(data));
            }
            this.received.push(&data, hint.exact().map(|_| declared));
            charge(this.received.capacity())?;
        }
        Poll::Ready(Ok(mem::take(this.received).join()))
    }
}

impl<B: Body<Error: 'static>, Read: From<Bytes>> Future for ReadMessage<B, Read> {
    type Output = Result<Request<Read>, Reply>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut body = ready!(self.as_mut().poll_body(cx))?;
        let this = self.project();
        let mut head = this.head.take().expect("polled after completion");
        if let Some(mut permit) = this.permit.take().filter(|_| body.len() > UNCOUNTED_SIZE) {
            permit.resize(body.len());
            body = attach(permit, body);
        }
        if let Some((start, _)) = this.deadline {
            this.reading.waited += start.elapsed();
        }

        if !carries_message(&head.method) {
            head.extensions.remove::<Message>();
            rules::check_holds_no_message(&body)?;
            return Poll::Ready(Ok(Request::from_parts(*head, body.into())));
        }
        match head.extensions.get_mut::<Message>() {
            Some(message)
                if std::ptr::eq(&**message.bytes(), &*body) || *message.bytes() == body =>
            {
                rules::admit_again(this.envelope, message)?;
                message.1 = *this.reading;
            }
            stale => {
                let is_rewritten = stale.is_some();
                let mut message =
                    rules::admit(this.envelope, &mut head.headers, body.clone(), is_rewritten)?;
                message.1 = *this.reading;
                if let Some(MessageSlot(slot)) = head.extensions.get() {
                    _ = slot.set(message.clone());
                }
                head.extensions.insert(message);
            }
        }
        Poll::Ready(Ok(Request::from_parts(*head, body.into())))
    }
}

impl<B, Read> fmt::Debug for ReadMessage<B, Read> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadMessage").finish_non_exhaustive()
    }
}

fn refusal(status: StatusCode, message: String) -> Reply {
    Refusal::new(status, message).by("Envelope").into()
}
