//! What is measured, on which servers, and against which targets.

use std::fmt;

use crate::{
    expect::Expect,
    request::Request,
    server::{Server, Setup},
};

/// One row of the results: entrants that take turns under the same load.
#[derive(Debug)]
pub(crate) struct Workload {
    pub(crate) name: String,
    pub(crate) entrants: Vec<Entrant>,
    /// Whether it runs without `--only`.
    pub(crate) by_default: bool,
    pub(crate) connections: u32,
    /// Lengthens each run, so that slow requests still finish in numbers.
    pub(crate) time_factor: u32,
}

impl Workload {
    /// A workload of mcp-edge alone.
    pub(crate) fn new(
        name: impl Into<String>,
        setup: Setup,
        request: Request,
        expect: Expect,
    ) -> Self {
        let ours = Entrant {
            server: Server::Edge,
            setup,
            request,
            expect,
            role: Role::Subject,
        };
        Self {
            name: name.into(),
            entrants: vec![ours],
            by_default: true,
            connections: 32,
            time_factor: 1,
        }
    }

    /// Gives a peer the same work.
    pub(crate) fn beside(mut self, server: Server, target: Option<Target>) -> Self {
        self.entrants.push(Entrant {
            server,
            role: Role::Peer(target),
            ..self.entrants[0].clone()
        });
        self
    }

    /// Gives a peer the nearest work that it can do.
    pub(crate) fn beside_on(mut self, server: Server, work: Self, target: Option<Target>) -> Self {
        self.entrants.push(Entrant {
            server,
            role: Role::Peer(target),
            ..work.entrants[0].clone()
        });
        self
    }

    /// Compares with mcp-edge itself on other work.
    pub(crate) fn against(mut self, baseline: Self, target: Option<Target>) -> Self {
        let role = Role::Baseline {
            name: baseline.name,
            target,
        };
        self.entrants.push(Entrant {
            role,
            ..baseline.entrants[0].clone()
        });
        self
    }
}

/// A server, and the work it is given.
#[derive(Clone, Debug)]
pub(crate) struct Entrant {
    pub(crate) server: Server,
    pub(crate) setup: Setup,
    pub(crate) request: Request,
    pub(crate) expect: Expect,
    pub(crate) role: Role,
}

impl Entrant {
    pub(crate) fn label(&self) -> String {
        match &self.role {
            Role::Baseline { name, .. } => format!("{}, {name}", self.server),
            Role::Subject | Role::Peer(_) => self.server.to_string(),
        }
    }

    pub(crate) fn target(&self) -> Option<Target> {
        match self.role {
            Role::Subject => None,
            Role::Peer(target) | Role::Baseline { target, .. } => target,
        }
    }
}

/// Why an entrant is in its workload.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// mcp-edge, which the others are compared with.
    Subject,
    Peer(Option<Target>),
    Baseline {
        name: String,
        target: Option<Target>,
    },
}

/// What mcp-edge should achieve beside another entrant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    /// The other takes at least this many times our CPU.
    Faster(f64),
    /// We take at most this many times the other's CPU.
    Cost(f64),
    /// We serve more requests a second.
    MoreThroughput,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Faster(factor) => write!(f, "≥ {factor}×"),
            Self::Cost(factor) => write!(f, "≤ {factor}×"),
            Self::MoreThroughput => f.write_str("> 1×"),
        }
    }
}
