//! The stack, from the settings.

use std::sync::Arc;

use anyhow::Context;
use mcp_edge_layers::{
    CallerSource, Envelope, HostAllowlist, MethodGuard, OriginAllowlist, PathGuard, RateLimit,
    SharedLimits, Stack, envelope::ByteBudget,
};

use super::{documents::Documents, policy::check_own_uri};
use crate::{backend::merge::Namespace, config::Config};

/// The eight checks and the envelope.
pub(super) fn checks(
    config: &Config,
    callers: &CallerSource,
    budget: &ByteBudget,
    documents: &Documents,
) -> anyhow::Result<Stack> {
    let methods = if config.has_sessions() {
        MethodGuard::with_sessions()
    } else {
        MethodGuard::default()
    };
    Ok(Stack::new(callers.clone())
        .hosts(hosts(config)?)
        .card(documents.card.clone())
        .origins(origins(config)?)
        .well_known(documents.well_known.clone())
        .paths(PathGuard::new(&config.paths)?)
        .methods(methods)
        .envelope(envelope(config, budget)))
}

pub(super) fn hosts(config: &Config) -> anyhow::Result<HostAllowlist> {
    Ok(config
        .hosts()?
        .configured_by("--allow-host or ALLOWED_HOSTS"))
}

pub(super) fn origins(config: &Config) -> anyhow::Result<OriginAllowlist> {
    Ok(OriginAllowlist::default()
        .allow_exact(&config.allow_origins)?
        .configured_by("--allow-origin"))
}

fn envelope(config: &Config, budget: &ByteBudget) -> Envelope {
    let envelope = Envelope::new()
        .max_body_size(config.limits.body_size.0)
        .body_timeout(config.limits.body_timeout.0)
        .budget(budget.clone());
    if config.client_info.0 {
        envelope
    } else {
        envelope.client_info_optional()
    }
}

pub(super) fn rate_limit(
    config: &Config,
    callers: &CallerSource,
    namespace: Option<&Arc<Namespace>>,
) -> anyhow::Result<Option<RateLimit>> {
    let settings = &config.rate_limit;
    let Some(quota) = settings.default.0 else {
        return Ok(None);
    };
    settings
        .names
        .keys()
        .try_for_each(|name| check_own_uri(name, namespace))
        .context("in [rate_limit.names]")?;
    let limit = RateLimit::new(callers.clone()).quota(quota);
    let limit = settings
        .ceiling
        .iter()
        .fold(limit, |limit, ceiling| limit.ceiling(ceiling.0));
    let limit = settings
        .names
        .iter()
        .fold(limit, |limit, (name, quota)| limit.quota_for(name, quota.0));
    let Some(url) = &settings.shared else {
        return Ok(Some(limit));
    };
    let mut store = url
        .reveal()
        .and_then(|url| Ok(SharedLimits::new(&url)?))
        .context("in --shared-limits, or rate_limit.shared")?;
    if let Some(prefix) = &settings.shared_prefix {
        store = store
            .key_prefix(prefix)
            .context("in rate_limit.shared_prefix")?;
    }
    Ok(Some(limit.shared(store.timeout(settings.shared_timeout.0))))
}
