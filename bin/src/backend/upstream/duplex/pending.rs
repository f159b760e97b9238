//! The requests that wait for one server, and which of them each of its messages belongs to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use mcp_edge_layers::{
    envelope::{ByteBudget, Holder, Permit, SMALL_SIZE, UNCOUNTED_SIZE},
    wire::{Frame, RawObject, meta},
};
use mcp_edge_service::{CancellationToken, Error};
use parking_lot::Mutex;
use tokio::{
    io::AsyncRead,
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use super::{
    input::InputWatch,
    lines::{self, Line, Lines},
};
use crate::backend::failure::build_permanent_error;
use crate::backend::upstream::{
    Context, build_bad_gateway_error,
    connection::Replies,
    response_id::{id_of_cut_response, parse_request_id},
    sink::{Inbox, Responder},
};

/// How many notifications may wait for one slow client. Their bytes count against the budget.
const BACKLOG: usize = 1024;
/// A shared child's change notifications may be for others, so it is not kept waiting longer than this.
const SHARED_BACKPRESSURE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(in crate::backend::upstream) struct DuplexLimits {
    pub(in crate::backend::upstream) max_line_size: usize,
    pub(in crate::backend::upstream) passes_roots: bool,
    /// The one caller who uses the child, if it is not shared.
    pub(in crate::backend::upstream) user: Option<Holder>,
}

/// What a request expects before its response.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::backend::upstream) enum Expects {
    Nothing,
    Progress,
    Changes,
}

pub(in crate::backend::upstream) enum Queued {
    /// Its line stays with its waiter, and so is dropped with it.
    Request(u64),
    /// With who sent it, which is nobody for our own.
    Message(Bytes, Holder),
}

pub(in crate::backend::upstream) struct Pending {
    /// `None` once the child is gone.
    waiting: Mutex<Option<HashMap<u64, Waiter>>>,
    queue: mpsc::Sender<Queued>,
    budget: ByteBudget,
    pub(in crate::backend::upstream) limits: DuplexLimits,
    call_timeout: Duration,
    pub(in crate::backend::upstream) input: Mutex<InputWatch>,
    pub(in crate::backend::upstream) inbox: Inbox,
    pub(in crate::backend::upstream) closed: CancellationToken,
    /// Cancelled once the child has read its first line, which one that is still starting has not.
    pub(in crate::backend::upstream) has_read: CancellationToken,
    /// Cancelled once its era is known.
    pub(in crate::backend::upstream) has_started: CancellationToken,
    /// Cancelled once its processes are gone.
    pub(in crate::backend::upstream) has_ended: CancellationToken,
}

/// A message from the child, with its room in the budget.
type Received = (Frame, Option<Permit>);

struct Waiter {
    holder: Holder,
    expects: Expects,
    line: Option<Bytes>,
    response: oneshot::Sender<Result<Received, Error>>,
    notifications: Option<mpsc::Sender<Received>>,
}

pub(in crate::backend) struct DuplexReplies {
    pending: Arc<Pending>,
    id: u64,
    response: oneshot::Receiver<Result<Received, Error>>,
    notifications: Option<mpsc::Receiver<Received>>,
    /// Whether the call has been given the server's own response.
    is_answered: bool,
    /// That of the message which was given out last.
    room: Option<Permit>,
}

impl Pending {
    pub(in crate::backend::upstream) fn new(
        context: &Context,
        inbox: Inbox,
        queue: mpsc::Sender<Queued>,
        limits: DuplexLimits,
    ) -> Arc<Self> {
        Arc::new(Self {
            waiting: Some(HashMap::new()).into(),
            queue,
            budget: context.budget.clone(),
            limits,
            input: Mutex::default(),
            inbox,
            call_timeout: context.call_timeout,
            has_ended: CancellationToken::new(),
            closed: context.background.stopping.child_token(),
            has_read: CancellationToken::new(),
            has_started: CancellationToken::new(),
        })
    }

    /// Queues a request, unless the child is gone.
    pub(in crate::backend::upstream) async fn send(
        self: &Arc<Self>,
        id: u64,
        json: String,
        expects: Expects,
        holder: Holder,
    ) -> Option<DuplexReplies> {
        let (respond, response) = oneshot::channel();
        let (notify, notifications) = (expects != Expects::Nothing)
            .then(|| mpsc::channel(BACKLOG))
            .unzip();
        let line = Some(self.budget.track_request(holder, lines::as_line(json)));
        self.waiting.lock().as_mut()?.insert(
            id,
            Waiter {
                holder,
                expects,
                line,
                response: respond,
                notifications: notify,
            },
        );
        let replies = DuplexReplies {
            pending: Arc::clone(self),
            id,
            response,
            notifications,
            is_answered: false,
            room: None,
        };
        self.queue
            .send(Queued::Request(id))
            .await
            .ok()
            .map(|()| replies)
    }

    /// Queues a message that gets no response. It is dropped if the queue is full.
    pub(in crate::backend::upstream) fn post(&self, json: String, holder: Holder) {
        _ = self.queue.try_send(Queued::Message(
            self.budget.track_request(holder, lines::as_line(json)),
            holder,
        ));
    }

    pub(in crate::backend::upstream) fn responder(&self) -> Responder {
        let (queue, budget) = (self.queue.clone(), self.budget.clone());
        Box::new(move |json| {
            let line = Queued::Message(budget.track(lines::as_line(json)), Holder::default());
            Box::pin(async move { drop(queue.send(line).await) })
        })
    }

    /// The line to write, unless its caller has left.
    pub(in crate::backend::upstream) fn take_line(&self, queued: Queued) -> Option<Bytes> {
        let mut waiting = self.waiting.lock();
        let is_clients =
            matches!(queued, Queued::Message(_, holder) if holder != Holder::default());
        let (line, request) = match queued {
            Queued::Message(line, _) => (line, None),
            Queued::Request(id) => {
                let waiter = waiting.as_mut()?.get_mut(&id)?;
                let busy_for = if waiter.expects == Expects::Changes {
                    Duration::ZERO
                } else {
                    self.call_timeout
                };
                (waiter.line.take()?, Some((id, busy_for)))
            }
        };
        let mut input = self.input.lock();
        input.queue(line.len(), request);
        if is_clients {
            input.mark_as_clients();
        }
        Some(line)
    }

    /// Fails every request that waits, and admits no more.
    pub(in crate::backend::upstream) fn fail_all(&self, cause: &str) {
        for waiter in self
            .waiting
            .lock()
            .take()
            .into_iter()
            .flat_map(HashMap::into_values)
        {
            _ = waiter.response.send(Err(build_bad_gateway_error(cause)));
        }
    }

    pub(in crate::backend::upstream) async fn read_all(
        self: Arc<Self>,
        stdout: impl AsyncRead + Unpin,
    ) {
        let limit = self.limits.max_line_size;
        let mut lines = Lines::new(stdout, limit);
        loop {
            // Many callers' own children could each be writing a line of the largest size.
            let mut room = None;
            let reserve_buffer = async {
                if let Some(user) = self.limits.user {
                    room = Some(self.budget.reserve_reply(user, limit).await);
                }
            };
            match lines.next(reserve_buffer).await {
                Some(Line::Whole(line)) => {
                    if room.is_none() && line.len() > UNCOUNTED_SIZE {
                        room = self.wait_for_capacity(line.len()).await;
                    }
                    self.receive(line, room);
                }
                Some(Line::TooLong { start, end }) => {
                    tracing::warn!(
                        limit,
                        "the child wrote a line that is too long; limits.body_size sets the limit"
                    );
                    if let Some(id) = id_of_cut_response(&start, &end) {
                        self.respond(id, |_| {
                            Err(build_permanent_error(format!(
                                "sent a reply of more than {limit} bytes"
                            )))
                        });
                    }
                }
                None => return,
            }
        }
    }

    /// Waits for as long as that holds up no other caller.
    async fn wait_for_capacity(&self, size: usize) -> Option<Permit> {
        let only_caller = || {
            let waiting = self.waiting.lock();
            let mut holders = waiting.as_ref()?.values().map(|waiter| waiter.holder);
            holders
                .next()
                .filter(|first| holders.all(|other| other == *first))
        };
        let start = Instant::now();
        loop {
            let holder = self.limits.user.or_else(|| {
                only_caller().filter(|_| start.elapsed() < SHARED_BACKPRESSURE_TIMEOUT)
            })?;
            if let Some(room) = self
                .budget
                .try_reserve_reply(holder, size, size <= SMALL_SIZE)
            {
                return Some(room);
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn log_line(&self, line: &[u8]) {
        lines::log(line, self.inbox.redactor.as_deref());
    }

    pub(in crate::backend::upstream) fn receive(&self, line: Vec<u8>, room: Option<Permit>) {
        let mut line = String::from_utf8(line)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        // A byte-order mark may stand before a message, or what was printed without a line feed.
        // A log line's copy of a message follows a space or a colon, and stays a log line.
        let is_glued = |&at: &usize| {
            at > 0 && !line[..at].ends_with([' ', ':', '=']) && line[at..].contains("\"jsonrpc\"")
        };
        if let Some(start) = line.find('{').filter(is_glued) {
            self.log_line(
                line.drain(..start)
                    .as_str()
                    .trim_start_matches('\u{feff}')
                    .as_bytes(),
            );
        }
        let frame = match Frame::read(line) {
            Ok(frame) if frame.get("jsonrpc").is_some() => frame,
            Ok(frame) if frame.get("id").is_some() && frame.is_response() => frame,
            Ok(other) => return self.log_line(other.text().as_bytes()),
            Err(line) => {
                let is_reply = line.trim_start().starts_with('{') && line.contains("\"jsonrpc\"");
                return match id_of_cut_response(line.as_bytes(), line.as_bytes()).filter(|_| is_reply) {
                    Some(id) => self.respond(id, |_| {
                        Err(build_permanent_error(
                            "sent a reply that is not valid JSON, as with NaN, or has too many members",
                        ))
                    }),
                    None => self.log_line(line.as_bytes()),
                };
            }
        };
        if frame.get("method").is_none() {
            let id = frame
                .get("id")
                .map_or_else(|| self.input.lock().only_unanswered(), parse_request_id);
            match id {
                Some(id) => self.respond(id, |holder| self.admit(frame, holder, room, true)),
                None => {
                    tracing::warn!("the server sent a response that fits no request");
                    self.log_line(frame.get("error").unwrap_or_default().as_bytes());
                }
            }
        } else if let Some(id) = self.request_of_notification(&frame) {
            self.forward_call(id, frame, room);
        } else {
            self.inbox.receive(&frame, None, || self.responder());
        }
    }

    /// The request that a notification belongs to.
    fn request_of_notification(&self, frame: &Frame) -> Option<u64> {
        let listens = |id: &u64| {
            self.waiting
                .lock()
                .as_ref()
                .and_then(|it| it.get(id))
                .is_some_and(|it| it.expects == Expects::Changes)
        };
        match &*frame.method().filter(|_| frame.get("id").is_none())? {
            "notifications/progress" => {
                parse_request_id(frame.get_in("params", meta::PROGRESS_TOKEN)?)
            }
            // A modern server ends a subscription with it, and a legacy one withdraws a request of its own.
            "notifications/cancelled" => {
                parse_request_id(frame.get_in("params", "requestId")?).filter(listens)
            }
            _ => parse_request_id(
                RawObject::parse(frame.get_in("params", "_meta")?)?.get(meta::SUBSCRIPTION_ID)?,
            ),
        }
    }

    /// Gives a message the room that was reserved for it, or whatever is free now.
    fn admit(
        &self,
        frame: Frame,
        holder: Holder,
        reserved: Option<Permit>,
        is_response: bool,
    ) -> Result<Received, Error> {
        let size = frame.text().len();
        if is_response && size <= UNCOUNTED_SIZE {
            return Ok((frame, None));
        }
        let mut room = reserved
            .or_else(|| {
                self.budget
                    .try_reserve_reply(holder, size, is_response && size <= SMALL_SIZE)
            })
            .ok_or_else(crate::backend::failure::build_unread_replies_error)?;
        room.resize(size);
        Ok((frame, Some(room)))
    }

    /// Fails a request that the server may have received, and so may still be working on.
    pub(in crate::backend::upstream) fn fail(&self, id: u64, error: Error) {
        if let Some(waiter) = self
            .waiting
            .lock()
            .as_mut()
            .and_then(|waiting| waiting.get_mut(&id))
        {
            waiter.notifications = None;
            _ = std::mem::replace(&mut waiter.response, oneshot::channel().0).send(Err(error));
        }
    }

    /// A reply that nobody waits for any more is dropped.
    fn respond(&self, id: u64, response: impl FnOnce(Holder) -> Result<Received, Error>) {
        self.input.lock().answered(id);
        let waiter = self
            .waiting
            .lock()
            .as_mut()
            .and_then(|waiting| waiting.remove(&id));
        match waiter {
            Some(waiter) => _ = waiter.response.send(response(waiter.holder)),
            None => self.inbox.receive_late_response(id),
        }
    }

    /// Never waits, so a slow client delays nobody else. It may miss progress, but not a change.
    fn forward_call(&self, id: u64, notification: Frame, room: Option<Permit>) {
        let waiting = self.waiting.lock();
        let Some(Waiter {
            notifications: Some(backlog),
            holder,
            expects,
            ..
        }) = waiting.as_ref().and_then(|it| it.get(&id))
        else {
            return;
        };
        let is_change = *expects == Expects::Changes;
        if !self
            .admit(notification, *holder, room, is_change)
            .is_ok_and(|received| backlog.try_send(received).is_ok())
            && is_change
        {
            drop(waiting);
            self.respond(id, |_| {
                Err(Error::failure(
                    "The stream fell too far behind. Listen again, and read faster.",
                ))
            });
        }
    }
}

impl Replies for DuplexReplies {
    async fn next(&mut self) -> Result<Frame, Error> {
        self.room = None;
        // The notifications end when the waiter is removed, which is when the response is there.
        let notification = if let Some(backlog) = &mut self.notifications {
            backlog.recv().await
        } else {
            None
        };
        let frame;
        (frame, self.room) = match notification {
            Some(notification) => notification,
            None => {
                let response = (&mut self.response)
                    .await
                    .unwrap_or_else(|_| Err(build_bad_gateway_error("was stopped")))?;
                self.is_answered = true;
                response
            }
        };
        Ok(frame)
    }
}

impl Drop for DuplexReplies {
    fn drop(&mut self) {
        if self.is_answered {
            return;
        }
        // If the server is gone, its requests stay unanswered.
        let Some(waiter) = self
            .pending
            .waiting
            .lock()
            .as_mut()
            .map(|waiting| waiting.remove(&self.id))
        else {
            return;
        };
        match waiter {
            Some(Waiter { line: None, .. }) => self.pending.input.lock().abandon(self.id),
            // The request was never written, or its response arrived and was not used.
            _ => self.pending.inbox.receive_late_response(self.id),
        }
    }
}
