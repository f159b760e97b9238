//! Who is calling: the credential that was sent, the principal that was verified, and the caller that is counted.

mod caller;
#[cfg(feature = "rate-limit")]
mod caller_source;
mod credential;
mod principal;
mod quota;

#[cfg(feature = "rate-limit")]
pub use self::caller_source::CallerSource;
#[cfg(feature = "oauth")]
pub(crate) use self::principal::{ScopeRules, claim_in};
pub use self::{
    caller::{Caller, Peer, UnknownCaller},
    credential::{ApiKey, BearerToken, Credential, MalformedCredential, UnrecognizedCredential},
    principal::{Principal, Revocation},
    quota::Quota,
};
