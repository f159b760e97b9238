//! Releases what `poll_ready` reserved when the inner service is not called.

use std::{fmt, sync::OnceLock};

/// Replaces a ready service with a clone, which holds no permit.
pub(crate) fn release<S: Clone>(service: &mut S) {
    *service = service.clone();
}

/// [`release`] for a layer that must also serve a service that is not `Clone`.
///
/// Only a service's clones can wait for its permit, so the `release` function is captured on the first clone.
pub(crate) struct Releaser<S> {
    inherited: Option<fn(&mut S)>,
    captured: OnceLock<fn(&mut S)>,
}

impl<S> Releaser<S> {
    pub(crate) fn new() -> Self {
        Self {
            inherited: None,
            captured: OnceLock::new(),
        }
    }

    pub(crate) fn release(&self, service: &mut S) {
        if let Some(release) = self.inherited.as_ref().or(self.captured.get()) {
            release(service);
        }
    }
}

impl<S: Clone> Clone for Releaser<S> {
    fn clone(&self) -> Self {
        let release = self
            .inherited
            .unwrap_or_else(|| *self.captured.get_or_init(|| release));
        Self {
            inherited: Some(release),
            captured: OnceLock::new(),
        }
    }
}

impl<S> fmt::Debug for Releaser<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Releaser").finish_non_exhaustive()
    }
}
