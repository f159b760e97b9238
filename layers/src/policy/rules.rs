//! What the rules say of one name and one caller.

use std::{collections::BTreeSet, fmt, sync::Arc};

use super::{Kind, Locate, Names};
use crate::{
    identity::Principal,
    protocol::names::{NameSet, NameVariants},
};

/// What a rule does, with the scope that it depends on.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    Allow(Option<String>),
    Deny(Option<String>),
    Require(String),
}

/// Rules with the same effect and servers share a set, so that more exact names cost nothing.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    effect: Effect,
    servers: Option<Vec<String>>,
    names: NameSet,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    by_kind: [Vec<Rule>; Kind::ALL.len()],
    pub(super) servers: Option<Arc<dyn Locate>>,
    pub(super) anonymous_tools: NameSet,
    /// Whether all but the anonymous tools need a credential.
    pub(super) requires_credential: bool,
}

pub(super) enum PolicyDecision<'a> {
    Allowed,
    Denied(Denial<'a>),
    /// It takes a credential with all of these scopes, which may be none.
    Needs(BTreeSet<&'a str>),
}

pub(super) enum Denial<'a> {
    /// With the entry of the rule that matches.
    By(&'a Rule, usize),
    NotAllowed,
    Unreadable,
}

/// What a request names, in each form that rules match.
struct Subject<'a> {
    kind: Kind,
    server: Option<&'a str>,
    name: NameVariants<'a>,
    /// Matched by restricting rules only.
    aliases: Vec<NameVariants<'a>>,
}

/// Whether a rule that depends on `scope` applies to the caller.
fn applies_to(scope: &Option<String>, principal: Option<&Principal>) -> bool {
    scope
        .as_ref()
        .is_none_or(|scope| principal.is_some_and(|principal| principal.has_scope(scope)))
}

impl Rule {
    fn is_about(&self, server: Option<&str>) -> bool {
        self.servers
            .as_ref()
            .is_none_or(|servers| servers.iter().any(|named| Some(&**named) == server))
    }
}

impl Rules {
    pub(super) fn add(&mut self, effect: Effect, names: Names) {
        let rules = &mut self.by_kind[names.kind as usize];
        let at = rules
            .iter()
            .position(|rule| rule.effect == effect && rule.servers == names.servers)
            .unwrap_or_else(|| {
                rules.push(Rule {
                    effect,
                    servers: names.servers.clone(),
                    names: NameSet::default(),
                });
                rules.len() - 1
            });
        rules[at].names.extend(names);
    }

    pub(super) fn open_to_anonymous(&mut self, tools: Names) {
        self.anonymous_tools.extend(tools);
    }

    /// Whether anything of this kind may be closed to anyone.
    pub(super) fn govern(&self, kind: Kind) -> bool {
        self.requires_credential
            || !self.by_kind[kind as usize].is_empty()
            || self.has_allowlist(Kind::Tool)
    }

    /// Whether a deny or a require rule names anything of this kind.
    pub(super) fn restricts(&self, kind: Kind) -> bool {
        self.by_kind[kind as usize]
            .iter()
            .any(|rule| !matches!(rule.effect, Effect::Allow(_)))
    }

    /// Whether an allow rule that applies to the caller names a tool.
    pub(super) fn allows_any_tool(&self, principal: Option<&Principal>) -> bool {
        self.by_kind[Kind::Tool as usize].iter().any(|rule| {
            matches!(&rule.effect, Effect::Allow(scope) if applies_to(scope, principal))
                && !rule.names.texts().is_empty()
        })
    }

    pub(super) fn has_allowlist(&self, kind: Kind) -> bool {
        self.by_kind[kind as usize]
            .iter()
            .any(|rule| matches!(rule.effect, Effect::Allow(_)))
    }

    /// Whether a rule that `applies` may allow a tool of `server`, where there are several.
    fn allows_a_tool_of(
        &self,
        server: Option<&str>,
        applies: impl Fn(&Option<String>) -> bool,
    ) -> bool {
        let Some((servers, server)) = self.servers.as_ref().zip(server) else {
            return true;
        };
        self.by_kind[Kind::Tool as usize].iter().any(|rule| {
            matches!(&rule.effect, Effect::Allow(scope) if applies(scope))
                && rule.is_about(Some(server))
                && rule
                    .names
                    .texts()
                    .iter()
                    .any(|pattern| servers.may_match(server, pattern))
        })
    }

    pub(super) fn decide_on(
        &self,
        kind: Kind,
        name: &str,
        principal: Option<&Principal>,
    ) -> PolicyDecision<'_> {
        if !self.govern(kind) {
            return PolicyDecision::Allowed;
        }
        let (server, own) = self
            .servers
            .as_ref()
            .and_then(|servers| servers.locate(kind, name))
            .unzip();
        let aliases = match &self.servers {
            Some(servers) if self.restricts(kind) => servers.find_aliases(kind, name),
            _ => Vec::new(),
        };
        let subject = Subject {
            kind,
            server,
            name: NameVariants::of(kind, own.as_deref().unwrap_or(name)),
            aliases: aliases
                .iter()
                .map(|alias| NameVariants::of(kind, alias))
                .collect(),
        };
        if self.requires_credential && self.lacks_principal(&subject, principal) {
            return PolicyDecision::Needs(BTreeSet::new());
        }
        let applies = |scope: &Option<String>| applies_to(scope, principal);
        // Servers often offer a tool's data as a resource or a prompt too. The tools' own pages stay open.
        let is_page = || {
            kind == Kind::Resource
                && subject.name.is_ui_page()
                && self.allows_a_tool_of(server, applies)
        };
        if self.has_allowlist(Kind::Tool) && !self.has_allowlist(kind) && !is_page() {
            return PolicyDecision::Denied(Denial::NotAllowed);
        }
        self.match_rules(&subject, principal, self.has_allowlist(kind))
    }

    /// Applies the rules for methods. If `is_closed`, `method` needs an allow rule.
    pub(super) fn match_method(
        &self,
        method: &str,
        principal: Option<&Principal>,
        is_closed: bool,
    ) -> PolicyDecision<'_> {
        let name = NameVariants::of(Kind::Method, method);
        self.match_rules(
            &Subject {
                kind: Kind::Method,
                server: None,
                name,
                aliases: Vec::new(),
            },
            principal,
            is_closed,
        )
    }

    fn lacks_principal(&self, subject: &Subject<'_>, principal: Option<&Principal>) -> bool {
        principal.is_none()
            && !(subject.kind == Kind::Tool && self.anonymous_tools.matches_strictly(&subject.name))
    }

    /// The entry of a restricting rule that matches the name or an alias.
    fn find_restricting_entry(&self, names: &NameSet, subject: &Subject<'_>) -> Option<usize> {
        let is_in_scope = |&entry: &usize| match (&self.servers, subject.server) {
            (Some(servers), Some(server)) => servers.is_in_scope(server, &names.texts()[entry]),
            _ => true,
        };
        let match_alias = |alias| {
            names
                .exact_match(alias)
                .into_iter()
                .chain(names.loose_matches(alias))
                .find(is_in_scope)
        };
        names
            .any_match(&subject.name)
            .or_else(|| subject.aliases.iter().find_map(match_alias))
    }

    fn match_rules(
        &self,
        subject: &Subject<'_>,
        principal: Option<&Principal>,
        is_closed: bool,
    ) -> PolicyDecision<'_> {
        let rules = self.by_kind[subject.kind as usize]
            .iter()
            .filter(|rule| rule.is_about(subject.server));
        let held = principal.map_or(&[][..], Principal::scopes);
        let applies = |scope: &Option<String>| applies_to(scope, principal);
        let find_entry = |names: &NameSet| self.find_restricting_entry(names, subject);
        let mut is_allowed = false;
        let mut would_allow = None;
        let mut lacks_scope = false;
        for rule @ Rule { effect, names, .. } in rules.clone() {
            match effect {
                Effect::Deny(scope) if applies(scope) => {
                    if let Some(entry) = find_entry(names) {
                        return PolicyDecision::Denied(Denial::By(rule, entry));
                    }
                }
                // Otherwise a holder of the scope would only have to leave its credential out.
                Effect::Deny(_) => {
                    lacks_scope |=
                        self.lacks_principal(subject, principal) && find_entry(names).is_some()
                }
                Effect::Require(scope) => {
                    lacks_scope |= !held.contains(scope) && find_entry(names).is_some()
                }
                Effect::Allow(scope) => {
                    if is_closed && !is_allowed && names.matches_strictly(&subject.name) {
                        is_allowed = applies(scope);
                        would_allow = if is_allowed {
                            scope.as_deref()
                        } else {
                            would_allow.or(scope.as_deref())
                        };
                    }
                }
            }
        }
        match (is_closed && !is_allowed, would_allow) {
            (true, None) => PolicyDecision::Denied(Denial::NotAllowed),
            (false, _) if !lacks_scope => PolicyDecision::Allowed,
            // Held scopes are named too, so that one new token is enough.
            _ => {
                let required = rules.filter_map(|Rule { effect, names, .. }| match effect {
                    Effect::Require(scope) if find_entry(names).is_some() => Some(scope.as_str()),
                    _ => None,
                });
                PolicyDecision::Needs(required.chain(would_allow).collect())
            }
        }
    }
}

impl PolicyDecision<'_> {
    /// The ruling on a request that uses both things.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Denied(denial), _) | (_, Self::Denied(denial)) => Self::Denied(denial),
            (Self::Allowed, decision) | (decision, Self::Allowed) => decision,
            (Self::Needs(mut scopes), Self::Needs(more)) => {
                scopes.extend(more);
                Self::Needs(scopes)
            }
        }
    }
}

/// For the operator. A caller is not told the rules.
impl fmt::Display for PolicyDecision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allowed => f.write_str("it is allowed"),
            Self::Denied(Denial::NotAllowed) => f.write_str("no allow rule names it"),
            Self::Denied(Denial::Unreadable) => f.write_str("a name is too long, or is no string"),
            Self::Denied(Denial::By(rule, entry)) => {
                write!(f, "the rule that denies {}", rule.names.texts()[*entry])?;
                rule.servers
                    .iter()
                    .try_for_each(|servers| write!(f, " on {}", servers.join(", ")))?;
                if let Effect::Deny(Some(scope)) = &rule.effect {
                    write!(f, " to the scope {scope}")
                } else {
                    Ok(())
                }
            }
            Self::Needs(scopes) if scopes.is_empty() => f.write_str("it needs a credential"),
            Self::Needs(scopes) => {
                write!(
                    f,
                    "it needs the scope {}",
                    Vec::from_iter(scopes.iter().copied()).join(" and ")
                )
            }
        }
    }
}
