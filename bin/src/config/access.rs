//! The `[oauth]` and `[policy]` settings.

use mcp_edge_layers::{Challenge, InvalidSetting, Names};
use serde::{Deserialize, Serialize};

use super::values::{IssuerUrl, JwtAlgorithm, Scope};

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OAuth {
    pub(crate) issuer: IssuerUrl,
    /// Defaults to the public URL.
    #[serde(default, deserialize_with = "super::one_or_many")]
    pub(crate) audience: Vec<String>,
    pub(crate) jwks_url: Option<IssuerUrl>,
    pub(crate) algorithms: Option<Vec<JwtAlgorithm>>,
    /// The scopes that a challenge tells clients to ask for.
    #[serde(default)]
    pub(crate) scopes: Vec<Scope>,
    #[serde(default)]
    pub(crate) required_scopes: Vec<Scope>,
    pub(crate) scope_claims: Option<Vec<String>>,
    pub(crate) scope_prefix: Option<Scope>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Policy {
    pub(crate) anonymous_tools: Vec<String>,
    pub(crate) allow: Vec<Rule>,
    pub(crate) deny: Vec<Rule>,
    pub(crate) require: Vec<Rule>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Rule {
    pub(crate) scope: Option<Scope>,
    servers: Option<Vec<String>>,
    tools: Option<Vec<String>>,
    prompts: Option<Vec<String>>,
    resources: Option<Vec<String>>,
    methods: Option<Vec<String>>,
}

impl OAuth {
    /// What a client is told when it has no token of this issuer's.
    pub(crate) fn challenge(&self) -> Result<Challenge, InvalidSetting> {
        let challenge = Challenge::new().scopes(
            self.scopes
                .iter()
                .chain(&self.required_scopes)
                .map(|scope| &scope.0),
        )?;
        self.scope_prefix
            .iter()
            .try_fold(challenge, |challenge, prefix| {
                challenge.scope_prefix(&prefix.0)
            })
    }
}

impl Policy {
    pub(crate) fn by_effect(&self) -> [(&'static str, &[Rule]); 3] {
        [
            ("allow", &self.allow),
            ("deny", &self.deny),
            ("require", &self.require),
        ]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.anonymous_tools.is_empty()
            && self.allow.is_empty()
            && self.deny.is_empty()
            && self.require.is_empty()
    }
}

impl Rule {
    pub(crate) fn servers(&self) -> Option<Vec<String>> {
        self.servers.as_ref().map(|names| trimmed(names))
    }

    pub(crate) fn has_methods(&self) -> bool {
        self.methods.is_some()
    }

    /// Whether it names more than servers.
    pub(crate) fn names_entries(&self) -> bool {
        self.tools.is_some() || self.prompts.is_some() || self.resources.is_some()
    }

    /// Its tools, its prompts and its resources. A rule that names only servers is about all that they have.
    pub(crate) fn patterns(&self) -> [Option<Vec<String>>; 3] {
        match [&self.tools, &self.prompts, &self.resources] {
            [None, None, None] if self.servers.is_some() => {
                std::array::from_fn(|_| Some(vec!["*".into()]))
            }
            kinds => kinds.map(|names| names.as_deref().map(trimmed)),
        }
    }

    /// One entry for each kind that the rule names. An empty list counts: allowing nothing denies the whole kind.
    pub(crate) fn names(&self) -> impl Iterator<Item = Names> {
        let [tools, prompts, resources] = self.patterns();
        let methods = self.methods.as_deref().map(trimmed).map(Names::methods);
        let kinds = [
            tools.map(Names::tools),
            prompts.map(Names::prompts),
            resources.map(Names::resources),
            methods,
        ];
        kinds
            .into_iter()
            .flatten()
            .map(|names| match self.servers() {
                Some(servers) => names.of_servers(servers),
                None => names,
            })
    }
}

fn trimmed(names: &[String]) -> Vec<String> {
    names
        .iter()
        .map(|name| name.trim().to_owned())
        .filter(|name| !name.is_empty())
        .collect()
}
