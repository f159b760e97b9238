//! The HTTP+SSE transport of 2024-11-05: one event stream from the server, and a POST for each message to it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use mcp_edge_layers::{envelope::Holder, header::has_media_type};
use mcp_edge_service::{Call, Error};
use tokio::{
    sync::{Semaphore, mpsc},
    time::{interval, timeout},
};

use super::{
    Client, Messages,
    cookies::Cookies,
    drain,
    headers::drop_per_request,
    refusal::{build_early_rejection, build_not_mcp_error, refusal},
};
use crate::backend::failure::build_permanent_error;
use crate::backend::upstream::{
    build_bad_gateway_error,
    duplex::{Duplex, DuplexLimits, Pending, Queued},
    sink::Inbox,
};

/// How long the next message waits for the server to accept this one. Some accept a request only once it has run.
const ORDERING_TIMEOUT: Duration = Duration::from_millis(100);
/// How many POSTs of one session may be open at once.
const MAX_POSTS: usize = 256;

/// An event stream that has named where messages go.
pub(super) struct Stream {
    messages: Messages,
    endpoint: Uri,
    /// Those of each POST.
    headers: HeaderMap,
}

impl Client {
    pub(super) async fn open_sse(
        &self,
        mut headers: HeaderMap,
        call: Option<&Call>,
    ) -> Result<Stream, Error> {
        drop_per_request(&mut headers);
        let mut of_get = headers.clone();
        of_get.insert(
            header::ACCEPT,
            HeaderValue::from_static("text/event-stream"),
        );
        let reply = self.send(Method::GET, of_get, Bytes::new()).await?;
        if !reply.status().is_success() {
            return Err(refusal(self, reply.into_parts().0, call).await);
        }
        if !has_media_type(reply.headers(), "text/event-stream") {
            return Err(build_not_mcp_error(reply.status()));
        }
        let cookies = Cookies::default();
        cookies.store(reply.headers());
        let mut messages = Messages::new(reply, self.settings.max_message_size);
        let named = messages
            .endpoint()
            .await
            .ok_or_else(|| build_bad_gateway_error("named no endpoint on its event stream"))?;
        // Our credential goes with each POST.
        let endpoint = self
            .origin
            .resolve(&self.origin.url, &named)
            .ok_or_else(|| {
                tracing::warn!(
                    "the upstream's endpoint event names another scheme, host or port than its URL"
                );
                build_permanent_error("named an endpoint at another origin")
            })?;
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        Ok(Stream {
            messages,
            endpoint,
            headers: cookies.added_to(headers),
        })
    }
}

impl Stream {
    /// Moves the messages until either side closes.
    pub(super) fn serve(self, client: &Arc<Client>, inbox: Inbox, holder: Holder) -> Duplex {
        let (context, settings) = (&client.context, &client.settings);
        let limits = DuplexLimits {
            max_line_size: settings.max_message_size,
            passes_roots: true,
            user: Some(holder),
        };
        let (transport, queue) = Duplex::new(context, inbox, limits);
        let (pending, client) = (Arc::clone(&transport.0), Arc::clone(client));
        let messages = self.messages.charged_to(&context.budget, holder);
        context.background.spawn_cleanup(async move {
            tokio::select! {
                () = pending.closed.cancelled() => {}
                () = read_all(messages, &pending) => {}
                () = post_all(client, self.endpoint, self.headers, queue, &pending) => {}
                () = forget_abandoned(&pending) => {}
            }
            pending.closed.cancel();
            pending.fail_all("closed its event stream, or sent a message past the size limit");
        });
        transport
    }
}

async fn read_all(mut messages: Messages, pending: &Pending) {
    while let Some(text) = messages.next_text().await {
        pending.receive(text.into(), messages.take_room());
    }
}

async fn forget_abandoned(pending: &Pending) {
    let mut ticks = interval(Duration::from_secs(10));
    loop {
        ticks.tick().await;
        pending.input.lock().forget_abandoned();
    }
}

async fn post_all(
    client: Arc<Client>,
    endpoint: Uri,
    headers: HeaderMap,
    mut queue: mpsc::Receiver<Queued>,
    pending: &Arc<Pending>,
) {
    let turns = Arc::new(Semaphore::new(MAX_POSTS));
    while let Some(queued) = queue.recv().await {
        let id = if let Queued::Request(id) = queued {
            Some(id)
        } else {
            None
        };
        let Ok(turn) = Arc::clone(&turns).acquire_owned().await else {
            return;
        };
        let Some(line) = pending.take_line(queued) else {
            continue;
        };
        let (accept, accepted) = tokio::sync::oneshot::channel::<()>();
        let (sender, endpoint, headers, pending) = (
            Arc::clone(&client),
            endpoint.clone(),
            headers.clone(),
            Arc::clone(pending),
        );
        client
            .context
            .background
            .spawn(
                pending
                    .closed
                    .child_token()
                    .run_until_cancelled_owned(async move {
                        let posted = timeout(
                            sender.context.call_timeout,
                            post(&sender, endpoint, headers, line),
                        )
                        .await;
                        if let Ok(Err((error, is_lost))) = posted {
                            id.inspect(|&id| pending.fail(id, error));
                            if is_lost {
                                pending.closed.cancel();
                            }
                        }
                        drop((turn, accept));
                    }),
            );
        // Requests may overtake each other, but none may overtake a notification, such as `initialized`.
        if id.is_none() {
            _ = timeout(ORDERING_TIMEOUT, accepted).await;
        }
    }
}

/// The error comes with whether the server has lost the session.
async fn post(
    client: &Client,
    endpoint: Uri,
    headers: HeaderMap,
    json: Bytes,
) -> Result<(), (Error, bool)> {
    let reply = client
        .send_to(endpoint, Method::POST, headers, json)
        .await
        .map_err(|error| (error, false))?;
    let (head, body) = reply.into_parts();
    drain(body, &client.context.background);
    match head.status {
        status if status.is_success() => Ok(()),
        StatusCode::NOT_FOUND | StatusCode::GONE => {
            Err((build_bad_gateway_error("has lost the session"), true))
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err((
            build_bad_gateway_error("refuses the session's credential"),
            true,
        )),
        status if status.is_client_error() => Err((build_early_rejection(status), false)),
        status => Err((build_not_mcp_error(status), false)),
    }
}
