//! The [`Verifier`] trait and its result.

use std::{borrow::Cow, fmt, pin::Pin};

use crate::identity::{Credential, Principal};

/// Maps a credential to its principal. Closures implement it.
pub trait Verifier: Send + Sync + 'static {
    /// Verifies `credential` without blocking. To wait, return [`Verification::pending`].
    fn verify(&self, credential: &Credential) -> Verification;
}

impl<F: Fn(&Credential) -> Verification + Send + Sync + 'static> Verifier for F {
    fn verify(&self, credential: &Credential) -> Verification {
        self(credential)
    }
}

/// A [`Verifier`]'s answer.
#[non_exhaustive]
pub enum Verification {
    /// The credential is this principal's.
    Verified(Principal),
    /// The credential is bad: 401. The caller reads the reason, such as "the token has expired",
    /// which must not quote the credential.
    Rejected(Cow<'static, str>),
    /// The credential has expired: always 401, so that clients renew it. It does not count against the failure quota.
    Expired(Cow<'static, str>),
    /// The credential is of this verifier's kind but is not one of its own, so the next verifier is
    /// asked. If none recognises it, it is rejected for this reason.
    Declined(Cow<'static, str>),
    /// The credential is not of this verifier's kind, so the next one is asked.
    Unrecognized,
    /// The verifier cannot tell at the moment: 503 with `Retry-After`.
    Unavailable,
    /// The answer comes from a future, which should have its own timeout.
    Pending(Pin<Box<dyn Future<Output = Verification> + Send>>),
}

impl Verification {
    /// The answer that `future` will give.
    pub fn pending(future: impl Future<Output = Self> + Send + 'static) -> Self {
        Self::Pending(Box::pin(future))
    }
}

impl fmt::Debug for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verified(principal) => f.debug_tuple("Verified").field(principal).finish(),
            Self::Rejected(reason) => f.debug_tuple("Rejected").field(reason).finish(),
            Self::Expired(reason) => f.debug_tuple("Expired").field(reason).finish(),
            Self::Declined(reason) => f.debug_tuple("Declined").field(reason).finish(),
            Self::Unrecognized => f.write_str("Unrecognized"),
            Self::Unavailable => f.write_str("Unavailable"),
            Self::Pending(_) => f.write_str("Pending"),
        }
    }
}
