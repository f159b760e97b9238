//! The policy, from its settings.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use mcp_edge_layers::Policy;

use crate::{
    backend::merge::Namespace,
    config::{Config, access::Rule},
};

pub(super) fn policy(
    config: &Config,
    namespace: Option<&Arc<Namespace>>,
) -> anyhow::Result<Option<Policy>> {
    let settings = &config.policy;
    if settings.is_empty() {
        return Ok(None);
    }
    let mut policy = Policy::new()
        .max_list_size(config.limits.body_size.0.max(16 << 20))
        .allow_anonymous(settings.anonymous_tools.iter().map(|tool| tool.trim()));
    for (effect, rules) in settings.by_effect() {
        for rule in rules {
            ensure!(
                rule.names().next().is_some(),
                "a [[policy.{effect}]] names nothing; give it tools, prompts, resources, methods or servers"
            );
            check_reach(rule, effect != "allow", config, namespace)
                .with_context(|| format!("in a [[policy.{effect}]]"))?;
            for names in rule.names() {
                policy = match (effect, &rule.scope) {
                    ("allow", None) => policy.allow(names),
                    ("allow", Some(scope)) => policy.allow_for(&scope.0, names)?,
                    ("deny", None) => policy.deny(names),
                    ("deny", Some(scope)) => policy.deny_for(&scope.0, names)?,
                    (_, Some(scope)) => policy.require_scope(&scope.0, names)?,
                    (_, None) => {
                        bail!("a [[policy.require]] has no scope; give it the one that it requires")
                    }
                };
            }
        }
    }
    Ok(Some(policy))
}

/// Refuses a rule that could never match what it seems to name.
fn check_reach(
    rule: &Rule,
    is_restricting: bool,
    config: &Config,
    namespace: Option<&Arc<Namespace>>,
) -> anyhow::Result<()> {
    let [tools, prompts, resources] = rule.patterns();
    let Some(servers) = rule.servers() else {
        // A restricting pattern can match any server's own names.
        if !is_restricting {
            tools
                .iter()
                .chain(&prompts)
                .flatten()
                .for_each(|pattern| check_name(pattern, namespace));
        }
        return resources
            .iter()
            .flatten()
            .try_for_each(|uri| check_own_uri(uri, namespace));
    };
    ensure!(
        !rule.has_methods(),
        "methods apply to the whole endpoint, not to servers; move them to a rule without servers"
    );
    if let Some(unknown) = servers
        .iter()
        .find(|name| !config.servers.contains_key(*name))
    {
        bail!("there is no server {unknown:?}; write its name as its table or its file does");
    }
    let Some(namespace) =
        namespace.filter(|_| servers.iter().all(|name| !config.servers[name].disabled))
    else {
        return Ok(());
    };
    for pattern in tools
        .iter()
        .chain(&prompts)
        .flatten()
        .filter(|_| !servers.is_empty())
    {
        let may_match = if is_restricting {
            Namespace::is_in_scope
        } else {
            Namespace::may_match
        };
        ensure!(
            servers
                .iter()
                .any(|server| may_match(namespace, server, pattern)),
            "{pattern:?} is no name of its servers; write the name that clients see, with the server's prefix"
        );
    }
    for uri in resources.iter().flatten() {
        let is_tagged = namespace
            .untagged(uri)
            .is_some_and(|(at, _)| servers.iter().any(|it| it == namespace.name(at)));
        check_own_uri(uri, is_tagged.then_some(namespace))?;
    }
    Ok(())
}

/// It is no error, since a rule may be kept for a server that is gone.
fn check_name(pattern: &str, namespace: Option<&Arc<Namespace>>) {
    if namespace.is_some_and(|namespace| !namespace.may_match_any(pattern)) {
        tracing::error!(
            pattern,
            "an allow rule can match no name; write it with its server's prefix, as `mcp-edge tools` shows it"
        );
    }
}

pub(super) fn check_own_uri(uri: &str, namespace: Option<&Arc<Namespace>>) -> anyhow::Result<()> {
    match namespace.and_then(|namespace| namespace.untagged(uri)) {
        Some((_, own)) => {
            bail!("{uri:?} is how clients see a URI; write the server's own, {own:?}")
        }
        None => Ok(()),
    }
}
