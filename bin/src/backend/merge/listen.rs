//! One client's `subscriptions/listen`, as one with each server.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{join, join_all, try_join},
};
use mcp_edge_layers::code;
use mcp_edge_service::{
    Call, CancellationToken, Change, Error, Interests, Listening, Outcome, Subscriptions,
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{Merge, cache::View, listing::List, member::Member};
use crate::backend::{source::Lister, upstream::parse_change};

/// A subscription that lasts this long resets the pause before the next.
const BACKOFF_RESET_AGE: Duration = Duration::from_secs(10);

/// One server's part in a client's stream.
struct Part<'a> {
    member: &'a Arc<Member>,
    call: &'a Call,
    view: View,
    /// With the server's own URIs.
    interests: Interests,
    /// Cancelled once the client has its acknowledgement, before which it must get nothing.
    acknowledged: &'a CancellationToken,
}

/// The interests that a server accepts, or the error with which it rejects the request.
type ListenResponse = Result<Interests, Error>;

impl Merge {
    /// It outlasts any server's end, and so ends only with its client.
    pub(super) async fn listen(&self, call: &Call) -> Result<Outcome, Error> {
        let (mut accepted, acknowledged) = (Interests::of(call)?, CancellationToken::new());
        let uris = std::mem::take(&mut accepted.resource_subscriptions);
        let mut parts: Vec<_> = self
            .members
            .iter()
            .map(|member| Part {
                member,
                call,
                view: member.view_of(call),
                interests: accepted.clone(),
                acknowledged: &acknowledged,
            })
            .collect();
        let routed: Vec<_> = uris
            .iter()
            .filter_map(|uri| Some((uri, self.namespace.server_of_uri(uri)?)))
            .collect();
        for (_, (server, own)) in &routed {
            parts[*server]
                .interests
                .resource_subscriptions
                .insert(own.to_string());
        }

        let (following, answers): (Vec<_>, Vec<_>) = parts
            .iter()
            .map(|part| {
                let (tell, told) = oneshot::channel();
                let answer = part.wait_for_acknowledgement(told);
                (join(part.follow(tell), part.notify_missed_lists()), answer)
            })
            .unzip();
        let acknowledge = async {
            let answers: Vec<Option<ListenResponse>> = join_all(answers).await;
            // A server that has not answered is subscribed to when it does.
            let is_served = |server: usize, own: &str| {
                answers[server].as_ref().is_none_or(|response| {
                    response
                        .as_ref()
                        .is_ok_and(|accepted| accepted.resource_subscriptions.contains(own))
                })
            };
            let served = routed
                .iter()
                .filter(|(_, (server, own))| is_served(*server, own));
            accepted.resource_subscriptions = served.map(|(uri, _)| (*uri).clone()).collect();
            // A stream that would carry nothing ends with the server's error.
            if accepted == Interests::default()
                && let Some(error) = answers.into_iter().flatten().find_map(Result::err)
            {
                return Err(error);
            }
            Subscriptions::acknowledge(call, &accepted).await;
            acknowledged.cancel();
            Ok(())
        };
        try_join(join_all(following).map(Ok), acknowledge).await?;
        std::future::pending().await
    }
}

impl Part<'_> {
    /// Whether the stream only verifies a session's `resources/subscribe`, which has a timeout of its own. A session's
    /// notification stream always includes the lists.
    fn is_verification(&self) -> bool {
        self.call.session().is_some() && !self.interests.tools_list_changed
    }

    /// What the server accepts, if it says so in time.
    async fn wait_for_acknowledgement(
        &self,
        told: oneshot::Receiver<ListenResponse>,
    ) -> Option<ListenResponse> {
        if self.is_verification() {
            return told.await.ok();
        }
        let (member, since) = (self.member, Instant::now());
        let lister = member.server.source.lister_for(self.call);
        let answer = timeout(member.get_timeout(&member.listening, lister), told).await;
        if lister != Lister::Own {
            member.listening.note(since.elapsed(), answer.is_ok());
        }
        answer.ok()?.ok()
    }
    /// Keeps a subscription open with the server. `first` learns what that accepts, if it does at once.
    async fn follow(&self, first: oneshot::Sender<ListenResponse>) {
        let (mut first, mut pause) = (Some(first), Duration::ZERO);
        let mut interests = self.interests.clone();
        while interests != Interests::default() {
            let started =
                Listening::start(&self.member.server.handler, self.call, &interests).await;
            let (first, since) = (first.take(), Instant::now());
            match started {
                Ok((mut listening, accepted)) => {
                    if first.is_none_or(|first| first.send(Ok(accepted.clone())).is_err()) {
                        for change in accepted.every_change() {
                            self.announce(change).await;
                        }
                    }
                    while let Ok(frame) = listening.next().await {
                        if let Some(change) = frame
                            .method()
                            .and_then(|method| parse_change(&method, &frame))
                        {
                            self.announce(change).await;
                        }
                    }
                }
                Err(error) if error.code() == code::METHOD_NOT_FOUND => {
                    return drop(first.map(|first| first.send(Ok(Interests::default()))));
                }
                Err(error)
                    if (error.is_relayed() || self.is_verification())
                        && !interests.resource_subscriptions.is_empty() =>
                {
                    let is_reported = first.is_some_and(|first| {
                        first.send(Err(self.member.error_for_client(error))).is_ok()
                    });
                    // A modern client sees its URIs missing from the acknowledgement, and still gets list changes. A
                    // session gets no acknowledgement, so its URIs are retried.
                    if is_reported && self.call.session().is_none() {
                        interests.resource_subscriptions.clear();
                    }
                }
                Err(_) => drop(first),
            }
            if since.elapsed() > BACKOFF_RESET_AGE {
                pause = Duration::ZERO;
            }
            self.member.back_off(&mut pause).await;
        }
    }

    async fn announce(&self, change: Change) {
        self.member.cache.invalidate(&self.view, &change);
        self.notify_client(change).await;
    }

    async fn notify_client(&self, change: Change) {
        self.acknowledged.cancelled().await;
        let change = match change {
            Change::Resource(own) if self.interests.resource_subscriptions.is_empty() => {
                return drop(own);
            }
            Change::Resource(own) => {
                Change::Resource(self.member.issue_uri(self.call, &own).into())
            }
            change if self.interests.covers(&change) => change,
            _ => return,
        };
        Subscriptions::announce(self.call, &change).await;
    }

    /// Tells the client when a list comes that it was answered without.
    async fn notify_missed_lists(&self) {
        let wanted = |list: List| {
            Some((
                list,
                list.change()
                    .filter(|change| self.interests.covers(change))?,
            ))
        };
        let lists: Vec<_> = List::WITH_ENTRIES.into_iter().filter_map(wanted).collect();
        join_all(
            lists
                .into_iter()
                .map(|(list, change)| Box::pin(self.notify_when_listed(list, change))),
        )
        .await;
    }

    async fn notify_when_listed(&self, list: List, change: Change) {
        let (key, cache) = ((self.view.clone(), list), &self.member.cache);
        let (mut pause, mut last_told) = (Duration::ZERO, Instant::now());
        loop {
            let owed = cache.owed.notified();
            let kept = cache.get_entry(&key);
            if !kept.is_owed {
                owed.await;
                continue;
            }
            if last_told.elapsed() > BACKOFF_RESET_AGE * 6 {
                pause = Duration::ZERO;
            }
            // After a failure the client may have had an empty list in place of the one that stood in.
            let mut had = kept.listing;
            let listing = loop {
                match Box::pin(self.member.list(self.call, &key)).await {
                    Ok((listing, _)) => break listing,
                    Err(_) => had = None,
                }
                Box::pin(self.member.back_off(&mut pause)).await;
            };
            if had.unwrap_or_default().entries != listing.entries {
                self.notify_client(change.clone()).await;
            }
            // A server that is always slow and always differs must not keep its client listing.
            Box::pin(self.member.back_off(&mut pause)).await;
            last_told = Instant::now();
        }
    }
}
