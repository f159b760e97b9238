//! Which budgets a request spends from.

use std::{borrow::Cow, sync::Arc};

use http::request::Parts;

use super::{
    Exhausted, Limiters, Quota,
    named::{NamedQuotas, get_strictness},
};
use crate::{
    envelope::Message,
    guard::{Refusal, Reply},
    identity::{CallerSource, Principal},
    protocol::{
        Revision,
        canonical::fold_uri,
        deferred_checks::DeferredChecks,
        header,
        locate::Locate,
        method::{Kind, MethodKind, classify_method, name_parameter},
        names::fold_name,
    },
    wire::decode_header_value,
};

#[derive(Clone, Debug)]
pub(super) struct Budgets {
    callers: CallerSource,
    pub(super) default: Quota,
    pub(super) ceiling: Option<Quota>,
    pub(super) named: NamedQuotas,
    pub(super) servers: Option<Arc<dyn Locate>>,
    pub(super) limiters: Arc<Limiters>,
    #[cfg(feature = "shared-limits")]
    pub(super) shared: Option<super::SharedLimits>,
}

/// What remains to do for a call that this instance's own limiters have passed.
pub(super) enum Admission {
    Granted,
    #[cfg(feature = "shared-limits")]
    IfStoreAgrees(super::shared::Claim),
}

/// The method and the name that, with the caller, identify a budget.
#[derive(Hash)]
struct Subject<'a> {
    method: &'a str,
    name: Option<Cow<'a, str>>,
}

impl Budgets {
    pub(super) fn new(callers: CallerSource) -> Self {
        Self {
            callers,
            default: Quota::per_second(100),
            ceiling: None,
            named: NamedQuotas::default(),
            servers: None,
            limiters: Arc::default(),
            #[cfg(feature = "shared-limits")]
            shared: None,
        }
    }

    /// Stops sharing limiters with clones, whose state reflects other quotas.
    pub(super) fn with_own_budgets(&mut self) -> &mut Self {
        self.limiters = Arc::default();
        self
    }

    pub(super) fn admit(&self, head: &Parts) -> Result<Admission, Reply> {
        let message = head.extensions.get::<Message>();
        let principal = head.extensions.get::<Principal>();
        let caller = self.callers.identify(head).map_err(|unknown| {
            Refusal::from(unknown)
                .by("RateLimit")
                .answering(message.and_then(Message::id))
        })?;

        let mut subject = message.map_or_else(|| Subject::claimed(head), Subject::of);
        let kind = if classify_method(subject.method) == MethodKind::Invoke(Kind::Resource) {
            Kind::Resource
        } else {
            Kind::Tool
        };
        let own = principal.and_then(Principal::quota);
        let sent = subject.name.take();
        let name = sent.as_deref().map(|sent| {
            let servers = self.servers.as_ref().filter(|_| kind == Kind::Resource);
            servers
                .and_then(|servers| servers.locate(kind, sent))
                .map_or(sent.into(), |(_, own)| own)
        });
        let mut quota;
        (quota, subject.name) = match name.as_deref().and_then(|name| self.named.find(kind, name)) {
            Some((quota, budget)) => (quota, Some(budget)),
            None => {
                let budget = |name| {
                    if kind == Kind::Resource {
                        fold_uri(name).into()
                    } else {
                        Cow::Borrowed(name)
                    }
                };
                (own.unwrap_or(self.default), name.as_deref().map(budget))
            }
        };

        // An alias only restricts: a faster quota needs the name that clients see.
        if let Some(name) = sent.as_deref()
            && let Some(alias_quota) = self.find_alias_quota(subject.method, name)
            && get_strictness(alias_quota) > get_strictness(quota)
        {
            quota = alias_quota;
            subject.name = Some(fold_name(name));
        }

        // A bucket's state means nothing under another quota.
        let ceiling = self.ceiling_for(own);
        let (of_caller, of_subject) = (
            self.limiters.bucket((&caller, ceiling)),
            self.limiters.bucket((&caller, &subject, quota)),
        );
        self.limiters
            .spend_both((of_subject, quota), (of_caller, ceiling))
            .map_err(|exhausted| throttle(exhausted, head))?;

        #[cfg(feature = "shared-limits")]
        if let Some(store) = &self.shared
            && let Some(claim) = store.claim(
                &caller,
                subject.method,
                subject.name.as_deref(),
                [ceiling, quota],
            )
        {
            return Ok(Admission::IfStoreAgrees(claim));
        }
        Ok(Admission::Granted)
    }

    /// The resolver and the kind of `method`, if a named quota could match an alias of its tool or prompt.
    fn get_resolver(&self, method: &str) -> Option<(&dyn Locate, Kind)> {
        if self.named.entries.is_empty() {
            return None;
        }
        match classify_method(method) {
            MethodKind::Invoke(kind @ (Kind::Tool | Kind::Prompt)) => {
                Some((self.servers.as_deref()?, kind))
            }
            _ => None,
        }
    }

    fn find_alias_quota(&self, method: &str, name: &str) -> Option<Quota> {
        let (servers, kind) = self.get_resolver(method)?;
        let server = servers.locate(kind, name).map(|(server, _)| server);
        let is_in_scope =
            |pattern: &str| server.is_none_or(|server| servers.is_in_scope(server, pattern));
        self.named
            .find_for_aliases(name, &servers.find_aliases(kind, name), is_in_scope)
    }

    /// If the request's aliases are not known yet, has it admitted again should they give it another quota.
    pub(super) fn defer_if_unresolved(self: &Arc<Self>, head: &mut Parts) {
        if self.servers.is_none() {
            return;
        }
        let Some(message) = head.extensions.get::<Message>() else {
            return;
        };
        let Some(((servers, kind), name)) = self.get_resolver(message.method()).zip(message.name())
        else {
            return;
        };
        if servers.is_resolved(kind, name) {
            return;
        }
        let provisional_quota = self.find_alias_quota(message.method(), name);
        let budgets = Arc::clone(self);
        let message = message.clone();
        DeferredChecks::push(head, |head| async move {
            if budgets.find_alias_quota(message.method(), message.name().unwrap_or_default())
                == provisional_quota
            {
                return Ok(());
            }
            let decision = match budgets.admit(&head) {
                Ok(Admission::Granted) => Ok(()),
                #[cfg(feature = "shared-limits")]
                Ok(Admission::IfStoreAgrees(claim)) => claim
                    .spend()
                    .await
                    .map_err(|exhausted| throttle(exhausted, &head)),
                Err(reply) => Err(reply),
            };
            decision.map_err(|reply| reply.into_response().into())
        });
    }

    /// The default ceiling is never below a configured quota.
    fn ceiling_for(&self, own: Option<Quota>) -> Quota {
        match self.ceiling {
            Some(ceiling) => ceiling.or_faster(own.unwrap_or(ceiling)),
            None => {
                let tenfold = own.unwrap_or(self.default).tenfold();
                tenfold.or_faster(self.named.fastest.unwrap_or(tenfold))
            }
        }
    }
}

#[cfg(feature = "_stack")]
impl Budgets {
    pub(super) fn holder(&self, head: &Parts) -> Option<crate::envelope::Holder> {
        self.callers.identify(head).ok().as_ref().map(Into::into)
    }

    /// Fails unless the caller could pay for a refusal of this cost, or has half of its budget left.
    pub(super) fn refusal_debt(
        &self,
        holder: crate::envelope::Holder,
        calls: u64,
    ) -> Option<Exhausted> {
        let quota = self.refusal_quota();
        let calls = u32::try_from(calls)
            .unwrap_or(u32::MAX)
            .min(quota.burst().get() / 2)
            .try_into()
            .ok()?;
        self.limiters
            .peek(self.limiters.bucket(holder), quota, calls)
            .err()
    }

    /// Spends as many of `calls` as are left, and fails if none is.
    pub(super) fn spend_on_refusal(
        &self,
        holder: crate::envelope::Holder,
        calls: u64,
    ) -> Option<Exhausted> {
        let bucket = self.limiters.bucket(holder);
        let spend = || self.limiters.spend(bucket, self.refusal_quota());
        spend().map(|()| (1..calls).try_for_each(|_| spend())).err()
    }

    fn refusal_quota(&self) -> Quota {
        self.default.or_faster(Quota::per_second(100))
    }
}

pub(super) fn throttle(exhausted: Exhausted, head: &Parts) -> Reply {
    exhausted.reply(head.extensions.get()).about(head)
}

impl<'a> Subject<'a> {
    fn of(message: &'a Message) -> Self {
        Self {
            method: message.method(),
            name: message.name().map(Cow::Borrowed),
        }
    }

    /// The headers count only under a version in which the server must check them against the body.
    fn claimed(head: &'a Parts) -> Self {
        let once = |name| header::at_most_one(&head.headers, name).ok().flatten();
        let claim = || {
            once(&header::PROTOCOL_VERSION)?
                .to_str()
                .ok()
                .filter(|version| Revision::names_modern(version))?;
            let method = once(&header::METHOD)?.to_str().ok()?;
            let name = match name_parameter(method) {
                Some(_) => Some(decode_header_value(once(&header::NAME)?)?),
                None => None,
            };
            Some(Self { method, name })
        };
        claim().unwrap_or(Self {
            method: "",
            name: None,
        })
    }
}
