//! Checks that are repeated once the handler has resolved the name of a tool or a prompt.

use std::{fmt, pin::Pin, sync::Arc};

use bytes::Bytes;
use http::{Extensions, Response, request::Parts};
use parking_lot::Mutex;

/// The error is the response with which the layer rejects the request.
type DeferredCheck = Pin<Box<dyn Future<Output = Result<(), Box<Response<Bytes>>>> + Send>>;

/// A request extension with the checks of layers that admitted the request before its aliases were known.
#[derive(Clone, Default)]
pub struct DeferredChecks(Arc<Mutex<Vec<DeferredCheck>>>);

impl DeferredChecks {
    /// Appends the future that `check` makes of a copy of `head`. It is first polled by [`run`](Self::run).
    pub(crate) fn push<F>(head: &mut Parts, check: impl FnOnce(Parts) -> F)
    where
        F: Future<Output = Result<(), Box<Response<Bytes>>>> + Send + 'static,
    {
        // Removed before the copy, which would otherwise form a reference cycle.
        let checks = head.extensions.remove::<Self>().unwrap_or_default();
        checks.0.lock().push(Box::pin(check(head.clone())));
        head.extensions.insert(checks);
    }

    /// Moves the checks out of `extensions` and its clones, so that each runs once.
    pub fn take(extensions: &Extensions) -> Option<Self> {
        let checks = std::mem::take(&mut *extensions.get::<Self>()?.0.lock());
        Some(Self(Arc::new(checks.into())))
    }

    /// Runs the checks in the order of their layers.
    ///
    /// # Errors
    /// The response of the first layer that rejects the request.
    pub async fn run(self) -> Result<(), Box<Response<Bytes>>> {
        let checks = std::mem::take(&mut *self.0.lock());
        for check in checks {
            check.await?;
        }
        Ok(())
    }
}

impl fmt::Debug for DeferredChecks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeferredChecks").finish_non_exhaustive()
    }
}
