//! A session's standing stream: what was sent to the session, and the changes that its handler reports.

use std::{future::pending, time::Duration};

use mcp_edge_layers::{
    Message, Revision, code,
    wire::{Frame, meta},
};
use tokio::{select, time::sleep};

use crate::call::{Call, Change, Error, Interests, Listening, Route, Session};

const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// The message that a standing stream's call has in place of one from the client.
pub(crate) fn build_listen_request() -> Message {
    let frame = Frame::request(Some("0"), "subscriptions/listen", None);
    Message::parse(frame.into(), Revision::LATEST_LEGACY).expect("the frame is a request")
}

/// Serves the stream of `call` for as long as it is polled. An empty frame says that it is ready.
pub(super) async fn serve(handler: Route, call: Call, session: Session) {
    let stream = OpenStream::new(&session);
    let is_last = |streams: &[u64]| streams.last() == Some(&stream.1);
    let deliver = async || {
        loop {
            call.send(session.wait_for(|state| state.next_frame()).await)
                .await;
        }
    };
    // A client that reconnects may have left a dead stream behind, so only its newest gets messages.
    loop {
        select! {
            biased;
            () = session.wait_for(|state| (!is_last(&state.streams)).then_some(())) => {}
            () = follow_changes(&handler, &call, &session) => {}
            () = deliver() => {}
        }
        session
            .wait_for(|state| is_last(&state.streams).then_some(()))
            .await;
    }
}

struct OpenStream<'a>(&'a Session, u64);

impl<'a> OpenStream<'a> {
    fn new(session: &'a Session) -> Self {
        let id = session.update(|state| {
            state.next_id += 1;
            state.streams.push(state.next_id);
            state.next_id
        });
        Self(session, id)
    }
}

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.close_stream(self.1));
    }
}

/// Keeps one `subscriptions/listen` call open with the handler, for all that the session wants.
async fn follow_changes(handler: &Route, stream: &Call, session: &Session) {
    let (mut current, mut pause, mut is_first) = (None::<Listening>, INITIAL_BACKOFF, true);
    loop {
        let version = session.update(|state| state.version);
        let has_gap = current.is_none() && !is_first;
        let interests = Interests {
            resource_subscriptions: session.subscriptions(),
            ..Interests::every_list()
        };
        // The old call goes on until the new one is in effect, so that no change falls between them.
        let next = select! {
            next = Listening::start(handler, stream, &interests) => next,
            () = async { if let Some(current) = &mut current { pass_on(current, session).await; } pending().await } => return,
        };
        session.update(|state| state.confirmed = version);
        if std::mem::take(&mut is_first) {
            stream.send(String::new()).await;
        }
        let changed = session.wait_for(|state| (state.version != version).then_some(()));
        let (ending, since) = match next {
            Ok((listen, accepted)) => {
                accepted
                    .every_change()
                    .iter()
                    .filter(|_| has_gap)
                    .for_each(|change| _ = session.send(frame_of(change)));
                let since = tokio::time::Instant::now();
                select! {
                    () = changed => continue,
                    ending = pass_on(current.insert(listen), session) => (ending, since),
                }
            }
            Err(error) => (error, tokio::time::Instant::now()),
        };
        current = None;
        if ending.code() == code::METHOD_NOT_FOUND {
            session.update(|state| state.confirmed = u64::MAX);
            return pending().await;
        }
        pause = if since.elapsed() > MAX_BACKOFF {
            INITIAL_BACKOFF
        } else {
            (pause * 2).min(MAX_BACKOFF)
        };
        let requests = session.update(|state| state.requests);
        sleep(INITIAL_BACKOFF).await;
        // The client's next request may bring back whatever the call depends on.
        select! {
            () = sleep(pause) => {}
            () = session.wait_for(|state| (state.requests != requests).then_some(())) => {}
        }
    }
}

fn frame_of(change: &Change) -> String {
    Frame::request(None, change.method(), Some(&change.params().to_json()))
}

/// Passes the notifications on in their legacy form, and returns why they have ended.
async fn pass_on(listening: &mut Listening, session: &Session) -> Error {
    loop {
        let frame = match listening.next().await {
            Ok(frame) => frame,
            Err(ending) => return ending,
        };
        let mut params = frame.object("params").unwrap_or_default();
        params.edit("_meta", |tags| _ = tags.remove(meta::SUBSCRIPTION_ID));
        if params.get("_meta") == Some("{}") {
            params.remove("_meta");
        }
        session.send(Frame::request(
            None,
            &frame.method().unwrap_or_default(),
            Some(&params.to_json()),
        ));
    }
}
