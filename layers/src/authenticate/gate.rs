//! Runs the verifiers in order, and turns their result into a principal or a refusal.

use std::{borrow::Cow, fmt, pin::Pin, sync::Arc};

use http::{StatusCode, header::RETRY_AFTER, request::Parts};

use super::{Challenge, Verification};
use crate::{
    guard::{Refusal, Reply},
    identity::{
        CallerSource, Credential, MalformedCredential, Principal, Quota, UnrecognizedCredential,
    },
    rate_limit::Limiters,
};

pub(super) const LAYER: &str = "Authenticate";

type Verify = dyn Fn(&Parts) -> Verification + Send + Sync;

#[derive(Clone)]
pub(super) struct Gate {
    callers: CallerSource,
    pub(super) verifiers: Vec<Arc<Verify>>,
    pub(super) required: bool,
    pub(super) admits_absent: bool,
    pub(super) challenge: Challenge,
    failure_quota: Quota,
    pub(super) failures: Arc<Limiters>,
}

/// A token that an outer `Authenticate` took for its audience is not thereby good for an inner one's.
#[derive(Clone)]
struct VerifiedByGate;

pub(super) enum Progress {
    Decided(Result<(), Reply>),
    Waiting {
        answer: Pin<Box<dyn Future<Output = Verification> + Send>>,
        tried: VerifierProgress,
    },
}

/// The verifiers tried so far.
#[derive(Default)]
pub(super) struct VerifierProgress {
    count: usize,
    /// The reasons of those that returned `Declined`.
    reasons: Vec<Cow<'static, str>>,
}

impl Gate {
    pub(super) fn new(callers: CallerSource) -> Self {
        Self {
            callers,
            verifiers: Vec::new(),
            required: false,
            admits_absent: false,
            challenge: Challenge::new(),
            failure_quota: Quota::per_minute(30),
            failures: Arc::default(),
        }
    }

    pub(super) fn set_failure_quota(&mut self, quota: Quota) {
        // A new limiter, so that the layer this one was cloned from keeps its own counts.
        (self.failure_quota, self.failures) = (quota, Arc::default());
    }

    pub(super) fn begin(&self, head: &mut Parts) -> Progress {
        if head.extensions.get::<Credential>().is_none()
            && head.extensions.get::<MalformedCredential>().is_none()
        {
            Credential::parse_into_extensions(head);
        }
        self.advance(
            Verification::Unrecognized,
            VerifierProgress::default(),
            head,
        )
    }

    pub(super) async fn finish(
        &self,
        mut progress: Progress,
        head: &mut Parts,
    ) -> Result<(), Reply> {
        loop {
            match progress {
                Progress::Decided(decision) => return decision,
                Progress::Waiting { answer, tried } => {
                    progress = self.advance(answer.await, tried, head)
                }
            }
        }
    }

    /// Handles `answer` and runs the next verifiers, until one decides or has to wait.
    fn advance(
        &self,
        mut answer: Verification,
        mut tried: VerifierProgress,
        head: &mut Parts,
    ) -> Progress {
        loop {
            if let Verification::Declined(reason) = answer {
                if !tried.reasons.contains(&reason) {
                    tried.reasons.push(reason);
                }
                answer = Verification::Unrecognized;
            }
            let (Verification::Unrecognized, Some(verify)) =
                (&answer, self.verifiers.get(tried.count))
            else {
                break;
            };
            answer = verify(head);
            tried.count += 1;
        }
        Progress::Decided(match answer {
            Verification::Verified(principal) => {
                let required = principal
                    .scope_rules()
                    .map_or(&[][..], |rules| &rules.required);
                let refusal = required
                    .iter()
                    .any(|scope| !principal.has_scope(scope))
                    .then(|| {
                        self.challenge.insufficient(
                            &principal,
                            &Vec::from_iter(required.iter().map(String::as_str)),
                        )
                    });
                head.extensions.insert(principal);
                head.extensions.insert(VerifiedByGate);
                refusal.map_or(Ok(()), |refusal| Err(refusal.by(LAYER).about(head)))
            }
            Verification::Rejected(reason) => Err(self.fail(head, &reason)),
            Verification::Expired(reason) => {
                Err(self.challenge.invalid(&reason).by(LAYER).about(head))
            }
            Verification::Unrecognized | Verification::Declined(_) => {
                self.unrecognized(head, &tried)
            }
            Verification::Unavailable => {
                Err(Reply::from(build_unavailable_refusal()).constant_header(RETRY_AFTER, "5"))
            }
            Verification::Pending(answer) => return Progress::Waiting { answer, tried },
        })
    }

    fn unrecognized(&self, head: &mut Parts, tried: &VerifierProgress) -> Result<(), Reply> {
        // A layer above may have verified the caller by other means, such as a client certificate.
        let is_declined =
            !tried.reasons.is_empty() && head.extensions.get::<VerifiedByGate>().is_some();
        if head.extensions.get::<Principal>().is_some() && !is_declined {
            return Ok(());
        }
        if !tried.reasons.is_empty() {
            return Err(self.fail(head, &tried.reasons.join(", or ")));
        }
        if head.extensions.get::<Credential>().is_none() {
            return self.absent(head);
        }
        if self.required {
            return Err(self.fail(head, "it is of no kind that this server verifies"));
        }
        head.extensions.insert(UnrecognizedCredential);
        Ok(())
    }

    fn absent(&self, head: &Parts) -> Result<(), Reply> {
        if !self.required || self.admits_absent {
            return Ok(());
        }
        Err(self
            .challenge
            .unauthenticated(head, &[])
            .by(LAYER)
            .about(head))
    }

    fn fail(&self, head: &Parts, reason: &str) -> Reply {
        let caller = match self.callers.identify(head) {
            Ok(caller) => caller,
            Err(unknown) => return Refusal::from(unknown).by(LAYER).into(),
        };
        let Err(exhausted) = self
            .failures
            .spend(self.failures.bucket(&caller), self.failure_quota)
        else {
            return self.challenge.invalid(reason).by(LAYER).about(head);
        };
        let seconds = exhausted.retry_after();
        let message = format!(
            "Too many bad credentials came from this address, and this is another: {reason}. \
             Send a valid one, or retry in {seconds} s."
        );
        Reply::from(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message).by(LAYER))
            .header(RETRY_AFTER, seconds.into())
    }
}

pub(super) fn build_unavailable_refusal() -> Refusal {
    let message = "The credential cannot be verified at the moment. Retry in 5 s.";
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message).by(LAYER)
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate")
            .field("verifiers", &self.verifiers.len())
            .field("required", &self.required)
            .field("challenge", &self.challenge)
            .field("failure_quota", &self.failure_quota)
            .finish_non_exhaustive()
    }
}
