//! One client of either era on a channel that carries whole messages both ways.

use std::{future::poll_fn, sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use http::{Extensions, HeaderMap};
use mcp_edge_layers::{Message, Reply, Revision, wire::RawObject};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::timeout,
};

use super::http::McpService;
use crate::{
    call::{Call, Error, Handshake, Session, Shared, random},
    dispatch::{Dispatcher, Running, build_listen_request},
};

const MAX_CALLS: usize = 10_000;
/// How many frames may wait for the client before the handlers do.
pub(super) const BACKLOG: usize = 64;
/// How long nothing may happen, once the client has nothing more to say.
pub(super) const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// Dropping it cancels its calls.
pub(super) struct Conversation {
    dispatcher: Arc<Dispatcher>,
    extensions: Extensions,
    /// From a legacy client's `initialize` on.
    session: Option<Session>,
    /// If set, `initialize` opens no session and every legacy message has this revision, as over stateless HTTP.
    pub(super) stateless_revision: Option<Revision>,
    frames: mpsc::Sender<Bytes>,
    /// Each ends with the id of its request.
    tasks: JoinSet<Option<Box<str>>>,
    by_id: HashMap<Box<str>, AbortHandle>,
}

impl Conversation {
    /// Returns the frames for the client too. Each call gets `extensions`.
    pub(super) fn new(
        service: &McpService,
        extensions: Extensions,
    ) -> (Self, mpsc::Receiver<Bytes>) {
        let mut dispatcher = Dispatcher::clone(&service.0);
        dispatcher.drain = dispatcher.drain.child_token();
        let ((frames, outgoing), tasks, by_id) =
            (mpsc::channel(BACKLOG), JoinSet::new(), HashMap::default());
        (
            Self {
                dispatcher: dispatcher.into(),
                extensions,
                session: None,
                stateless_revision: None,
                frames,
                tasks,
                by_id,
            },
            outgoing,
        )
    }

    pub(super) async fn receive(&mut self, line: Bytes) {
        self.forget_finished();
        if let Err(refusal) = self.start(line.clone())
            && wants_response(&line)
        {
            self.refuse(refusal).await;
        }
    }

    /// Waits while the client is behind with reading.
    pub(super) async fn has_capacity(&self) {
        _ = self.frames.reserve().await;
    }

    pub(super) async fn refuse(&self, refusal: Reply) {
        _ = self.frames.send(refusal.into_response().into_body()).await;
    }

    /// Ends the streams, and waits for the calls for as long as they keep finishing.
    pub(super) async fn close(mut self) {
        self.dispatcher.drain.cancel();
        self.session.iter().for_each(Session::give_up_on_responses);
        while let Ok(Some(_)) = timeout(GRACE_PERIOD, self.tasks.join_next()).await {}
    }

    fn start(&mut self, line: Bytes) -> Result<(), Reply> {
        let mut message = Message::from_line(line)?;
        if message.method() == "notifications/cancelled" && !message.is_request() {
            message
                .param("requestId")
                .and_then(|id| self.by_id.remove(id))
                .inspect(|task| task.abort());
            return Ok(());
        }
        let log_level = match self.dispatcher.log_level(&message) {
            Ok(_) if self.tasks.len() >= MAX_CALLS => {
                Err(Error::busy("Too many calls are running. Wait for some."))
            }
            log_level => log_level,
        };
        let log_level = match log_level {
            Err(error) if message.is_request() => {
                return Err(McpService::answer(&message, Err(error)).into());
            }
            log_level => log_level.unwrap_or_default(),
        };
        let is_legacy = !message.revision().is_modern();
        match self.stateless_revision {
            Some(revision) if is_legacy => message = message.in_revision(revision),
            None if is_legacy && message.is_request() && message.method() == "initialize" => {
                self.open_session(&message)
            }
            _ => {}
        }
        let session = self.session.clone().filter(|_| is_legacy);
        if let Some(session) = &session {
            message = message.in_revision(session.handshake().revision);
        }
        let id = message.id().filter(|_| message.is_request()).map(Box::from);
        let call = Shared {
            log_level,
            ..self.call(message, session)
        };
        self.spawn(
            Running::new(Arc::clone(&self.dispatcher), Call(call.into())),
            id,
        );
        Ok(())
    }

    fn open_session(&mut self, initialize: &Message) {
        let session = Session::new(
            u128::from_le_bytes(random()),
            Handshake::of(initialize),
            false,
            None,
        );
        self.session
            .replace(session.clone())
            .inspect(|earlier| earlier.closed().cancel());
        let call = Call(
            self.call(build_listen_request(), Some(session.clone()))
                .into(),
        );
        self.spawn(
            Running::standing(Arc::clone(&self.dispatcher), call, session),
            None,
        );
    }

    fn call(&self, message: Message, session: Option<Session>) -> Shared {
        Shared {
            has_headers: false,
            ..Shared::new(message, HeaderMap::new(), self.extensions.clone(), session)
        }
    }

    fn spawn(&mut self, mut running: Running, id: Option<Box<str>>) {
        let (frames, key) = (self.frames.clone(), id.clone());
        let task = self.tasks.spawn(async move {
            loop {
                let step = poll_fn(|cx| running.poll_step(cx)).await;
                let notifications = step
                    .notifications
                    .into_iter()
                    .filter(|frame| !frame.is_empty())
                    .map(Bytes::from);
                let response = step
                    .response
                    .filter(|_| id.is_some())
                    .map(|response| response.json.into());
                for frame in notifications.chain(response) {
                    _ = frames.send(frame).await;
                }
                if running.has_ended() {
                    return id;
                }
            }
        });
        self.by_id.extend(key.map(|key| (key, task)));
    }

    fn forget_finished(&mut self) {
        while let Some(ended) = self.tasks.try_join_next() {
            // The client may have used the id again by now.
            if let Some(id) = ended
                .ok()
                .flatten()
                .filter(|id| self.by_id.get(id).is_some_and(AbortHandle::is_finished))
            {
                self.by_id.remove(&id);
            }
        }
    }
}

/// Not even a malformed notification or response is answered, or two peers could trade errors for ever.
fn wants_response(line: &[u8]) -> bool {
    str::from_utf8(line)
        .ok()
        .and_then(RawObject::parse)
        .is_none_or(|message| match message.get("method") {
            Some(_) => message.get("id").is_some(),
            None => message.get("result").or(message.get("error")).is_none(),
        })
}
