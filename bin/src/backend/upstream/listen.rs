//! Subscriptions, over an upstream that has only the legacy way of subscribing.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use mcp_edge_layers::wire::{RawObject, quote};
use mcp_edge_service::{Call, Interests, Outcome, Subscriptions};
use tokio::{sync::Mutex, time::timeout};

use super::{
    audience::{Subscription, SubscriptionSet},
    build_bad_gateway_error,
    connection::{Connection, Failure, Transport},
};

/// How long the upstream may take to answer a subscription or its end.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// One client's use of a resource's count, which is forgotten with its last use.
struct Count<T> {
    connection: Weak<Connection<T>>,
    uri: String,
    clients: Arc<Mutex<usize>>,
}

/// Serves `subscriptions/listen`.
pub(super) async fn listen<T: Transport>(
    connection: &Arc<Connection<T>>,
    call: &Call,
) -> Result<Outcome, Failure> {
    let can_deliver = connection.transport.open_changes().await;
    if connection.transport.closed().is_cancelled() {
        return Err(Failure::NotDelivered);
    }
    // A session gets its changes from the audience. Its stream only keeps the connection from being idle.
    let is_told_directly = call.session().is_some() && !connection.audience.context.is_merged;
    let mut interests = if is_told_directly {
        Interests::default()
    } else {
        Interests::of(call)?
    };
    let offers = |kind, flag| can_deliver && connection.server.offers(kind, flag);
    interests.tools_list_changed &= offers("tools", "listChanged");
    interests.prompts_list_changed &= offers("prompts", "listChanged");
    interests.resources_list_changed &= offers("resources", "listChanged");

    let mut held = SubscriptionSet::default();
    let mut rejection = None;
    for uri in std::mem::take(&mut interests.resource_subscriptions)
        .into_iter()
        .filter(|_| offers("resources", "subscribe"))
    {
        match subscribe(connection, &uri, call).await? {
            Ok(subscription) => {
                held.0.push(subscription);
                interests.resource_subscriptions.insert(uri);
            }
            Err(error) => rejection = rejection.or(Some(error)),
        }
    }
    // A stream that would carry nothing ends with the server's error.
    if let Some(error) = rejection.filter(|_| interests == Interests::default()) {
        return Err(error.into());
    }

    // When the connection ends so does the stream, and the client listens anew.
    let stream = connection.transport.closed().run_until_cancelled(
        connection
            .transport
            .inbox()
            .changes
            .listen(call, &interests),
    );
    Ok(stream
        .await
        .unwrap_or_else(|| Ok(Subscriptions::ending(call.message())))?)
}

/// Tells the server, unless another client has subscribed. The inner error is the server's refusal.
pub(super) async fn subscribe<T: Transport>(
    connection: &Arc<Connection<T>>,
    uri: &str,
    call: &Call,
) -> Result<Result<Subscription, mcp_edge_service::Error>, Failure> {
    let clients = Arc::clone(connection.watched.lock().entry(uri.into()).or_default());
    let count = Count {
        connection: Arc::downgrade(connection),
        uri: uri.into(),
        clients,
    };
    let mut clients = count.clients.lock().await;
    if *clients == 0 {
        match count.tell("resources/subscribe", Some(call)).await {
            Some(Ok(_)) => {}
            Some(Err(Failure::Error(refusal))) => return Ok(Err(refusal)),
            Some(Err(failure)) => return Err(failure),
            None => {
                return Err(build_bad_gateway_error("does not answer resources/subscribe").into());
            }
        }
    }
    *clients += 1;
    drop(clients);
    let end = async move {
        let mut clients = count.clients.lock().await;
        *clients -= 1;
        if *clients == 0 {
            let Some(turns) = count
                .connection
                .upgrade()
                .map(|it| Arc::clone(&it.unsubscribing))
            else {
                return;
            };
            let _turn = turns.acquire().await;
            // Boxed, since this future is kept for as long as the subscription.
            Box::pin(count.tell("resources/unsubscribe", None)).await;
        }
    };
    Ok(Ok(Subscription::new(Box::pin(end), &connection.background)))
}

impl<T: Transport> Count<T> {
    async fn tell(&self, method: &str, call: Option<&Call>) -> Option<Result<Outcome, Failure>> {
        let params = RawObject::default().with("uri", quote(&self.uri));
        timeout(
            RESPONSE_TIMEOUT,
            self.connection.upgrade()?.ask(method, params, call),
        )
        .await
        .ok()
    }
}

impl<T> Drop for Count<T> {
    fn drop(&mut self) {
        let Some(connection) = self.connection.upgrade() else {
            return;
        };
        let mut watched = connection.watched.lock();
        // Ours is let go under the lock, so that the last one sees that it is the last.
        if Arc::strong_count(&std::mem::take(&mut self.clients)) == 2 {
            watched.remove(&self.uri);
        }
    }
}
