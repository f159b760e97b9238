//! `mcp-edge tools`: what a caller would get, and why not the rest.

use std::io::Write;

use anyhow::{Context, bail, ensure};
use mcp_edge_layers::{KeyFile, Names, Policy, Principal, method::Kind};
use mcp_edge_service::CancellationToken;

use crate::{
    app::{App, Catalog},
    config::Config,
    ops::{escape::escape_controls, logging},
};

pub(crate) fn run(config: Config, key: Option<&str>) -> anyhow::Result<()> {
    let principal = key.map(|name| load_principal(name, &config)).transpose()?;
    let _log = logging::start_with_warnings(&config.log);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let port = config.listen.0.port();
        let app = App::start(config, port, CancellationToken::new()).await?;
        let catalog = app.catalog(principal.as_ref()).await;
        app.process_state.background.stop().await;
        print(&app, &catalog?, principal.as_ref())
    })
}

fn load_principal(name: &str, config: &Config) -> anyhow::Result<Principal> {
    let file = config
        .api_keys
        .as_ref()
        .context("--as names an API key; give the file with --api-keys")?;
    // The name is not quoted, since people paste the key itself here.
    let key = KeyFile::new(file)
        .list()?
        .into_iter()
        .find(|key| key.name == name.trim());
    let key = key.context("no key has that name; `mcp-edge key list` shows the names")?;
    if key.expires.is_some_and(|end| {
        std::time::UNIX_EPOCH
            .elapsed()
            .is_ok_and(|now| end <= now.as_secs())
    }) {
        bail!("the key {} has expired, and gets nothing", key.name);
    }
    Ok(key.principal())
}

fn print(app: &App, catalog: &Catalog, principal: Option<&Principal>) -> anyhow::Result<()> {
    let (policy, mut lines) = (app.stack.whole_policy(), Vec::new());
    for (kind, name) in &catalog.entries {
        let find_method_objection = || {
            let method = ["tools/call", "prompts/get", "resources/read"].get(*kind as usize)?;
            Some(format!(
                "{method} is closed: {}",
                policy.find_denial_reason(Kind::Method, method, principal)?
            ))
        };
        lines.push(
            match policy
                .find_denial_reason(*kind, name, principal)
                .or_else(find_method_objection)
            {
                None => format!("{:<9} {name}", label(*kind)),
                Some(objection) => format!("{:<9} {} {name}: {objection}", "hidden", label(*kind)),
            },
        );
    }
    lines.extend(catalog.excluded.iter().map(|name| {
        format!(
            "{:<9} tool {name}: include or exclude leaves it out",
            "hidden"
        )
    }));
    lines.extend(
        catalog
            .failures
            .iter()
            .map(|failure| format!("{:<9} {failure}", "unlisted")),
    );
    let unused = find_unused_patterns(app, catalog);
    lines.extend(unused.iter().map(|pattern| {
        format!(
            "{:<9} {} matches nothing that is listed",
            "unused", pattern.description
        )
    }));
    let mut out = std::io::stdout().lock();
    // A server's names must not steer the terminal.
    lines
        .iter()
        .try_for_each(|line| writeln!(out, "{}", escape_controls(line)))?;
    let restricting_count = unused
        .iter()
        .filter(|pattern| pattern.is_restricting)
        .count();
    ensure!(
        restricting_count == 0,
        "{restricting_count} of the patterns in deny, require, exclude and [rate_limit.names] match nothing; correct or remove each that is marked unused"
    );
    Ok(())
}

fn label(kind: Kind) -> &'static str {
    ["tool", "prompt", "resource", "method"][kind as usize]
}

/// A pattern that matches nothing that is listed.
struct UnusedPattern {
    description: String,
    /// Whether what it was meant to match is left unrestricted.
    is_restricting: bool,
}

/// Checks every pattern of the config but those of methods, which no server lists.
fn find_unused_patterns(app: &App, catalog: &Catalog) -> Vec<UnusedPattern> {
    let policy = &app.config.policy;
    let kinds = [Kind::Tool, Kind::Prompt, Kind::Resource];
    let mut unused = Vec::new();
    for (effect, rules) in policy.by_effect() {
        let is_restricting = effect != "allow";
        for rule in rules.iter().filter(|rule| rule.names_entries()) {
            for (kind, patterns) in kinds.into_iter().zip(rule.patterns()) {
                for text in patterns.iter().flatten() {
                    if !(Pattern {
                        kind,
                        text,
                        servers: rule.servers(),
                        is_restricting,
                    })
                    .may_match(app, catalog)
                    {
                        let description = format!("[[policy.{effect}]] {}s {text:?}", label(kind));
                        unused.push(UnusedPattern {
                            description,
                            is_restricting,
                        });
                    }
                }
            }
        }
    }
    for text in &policy.anonymous_tools {
        if !(Pattern {
            kind: Kind::Tool,
            text: text.trim(),
            servers: None,
            is_restricting: false,
        })
        .may_match(app, catalog)
        {
            unused.push(UnusedPattern {
                description: format!("anonymous_tools {text:?}"),
                is_restricting: false,
            });
        }
    }
    for text in app.config.rate_limit.names.keys() {
        if !kinds.into_iter().any(|kind| {
            Pattern {
                kind,
                text,
                servers: None,
                is_restricting: true,
            }
            .may_match(app, catalog)
        }) {
            unused.push(UnusedPattern {
                description: format!("[rate_limit.names] {text:?}"),
                is_restricting: true,
            });
        }
    }
    for (server, text) in &catalog.unused_excludes {
        unused.push(UnusedPattern {
            description: format!("exclude {text:?} of {server}"),
            is_restricting: true,
        });
    }
    unused
}

/// One pattern of a rule or a quota.
struct Pattern<'a> {
    kind: Kind,
    text: &'a str,
    servers: Option<Vec<String>>,
    is_restricting: bool,
}

impl Pattern<'_> {
    fn may_match(&self, app: &App, catalog: &Catalog) -> bool {
        self.matches_entry(catalog)
            || self.overlaps_template(catalog)
            || catalog
                .unlisted
                .iter()
                .any(|server| self.may_match_unlisted(app, server))
    }

    fn applies_to(&self, server: &str) -> bool {
        self.servers
            .as_ref()
            .is_none_or(|servers| servers.iter().any(|name| name == server))
    }

    fn matches_entry(&self, catalog: &Catalog) -> bool {
        let mut names = [
            Names::tools,
            Names::prompts,
            Names::resources,
            Names::methods,
        ][self.kind as usize]([self.text]);
        if let Some(servers) = &self.servers {
            names = names.of_servers(servers.clone());
        }
        let mut policy = if self.is_restricting {
            Policy::new().deny(names)
        } else {
            Policy::new().allow(names)
        };
        if let Some(resolver) = &catalog.name_resolver {
            policy = policy.across(resolver.clone());
        }
        let matches = |name: &String| {
            policy.find_denial_reason(self.kind, name, None).is_some() == self.is_restricting
        };
        // A restricting pattern for an excluded tool is redundant, not misspelled.
        catalog
            .entries
            .iter()
            .any(|(kind, name)| *kind == self.kind && matches(name))
            || (self.kind == Kind::Tool
                && self.is_restricting
                && catalog.excluded.iter().any(matches))
    }

    /// Whether a URI could fit both this pattern and a listed template, judging by their literal starts.
    fn overlaps_template(&self, catalog: &Catalog) -> bool {
        if self.kind != Kind::Resource
            || !self.text.contains([':', '/']) && !self.text.starts_with('*')
        {
            return false;
        }
        let get_literal_start = |text: &str| {
            text.split(['{', '*'])
                .next()
                .unwrap_or_default()
                .to_lowercase()
        };
        let start = get_literal_start(self.text);
        let templates = catalog
            .entries
            .iter()
            .filter(|(kind, uri)| *kind == Kind::Resource && uri.contains('{'));
        templates.into_iter().any(|(_, template)| {
            let template_start = match catalog
                .name_resolver
                .as_ref()
                .and_then(|resolver| resolver.locate(Kind::Resource, template))
            {
                Some((server, _)) if !self.applies_to(server) => return false,
                Some((_, own_template)) => get_literal_start(&own_template),
                None => get_literal_start(template),
            };
            start.starts_with(&template_start) || template_start.starts_with(&start)
        })
    }

    /// Whether `server`, whose list is missing, could have a match. A restricting pattern must name that server, or
    /// one outage would hide every misspelled pattern.
    fn may_match_unlisted(&self, app: &App, server: &str) -> bool {
        let Some(namespace) = &app.namespace else {
            return false;
        };
        self.applies_to(server)
            && match self.kind {
                _ if self.is_restricting => {
                    self.servers.is_some() || namespace.has_prefix_of(server, self.text)
                }
                Kind::Resource => self.text.contains([':', '/', '*']),
                _ => namespace.may_match(server, self.text),
            }
    }
}
