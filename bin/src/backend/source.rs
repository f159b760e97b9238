//! What is asked of a server besides its calls.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::BoxFuture;
use mcp_edge_service::Call;

use super::{owner::IsolationKey, selection::Selection};

/// What answers one caller's lists.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::backend) enum Lister {
    /// A server that others use too.
    #[default]
    Common,
    /// A child that has served no calls, and knows no caller.
    Unused,
    /// The caller's own child.
    Own,
}

/// What an API has, and gives no tool for.
#[derive(Default)]
pub(crate) struct OmittedOperations {
    /// The names that `include` or `exclude` leaves out.
    pub(crate) excluded: Vec<String>,
    /// Each operation that cannot be served, with the cause.
    pub(crate) failed: Vec<String>,
}

/// What an API's operations are known by, those that are excluded too.
pub(in crate::backend) struct OperationLabels {
    /// For each tool name, its `operationId` and its name before hashing, where those differ from it.
    pub(super) original_names: HashMap<String, Vec<String>>,
    /// Each `tag:` and `method:` label.
    pub(super) traits: BTreeSet<String>,
    /// The `include` and `exclude` that the API has applied.
    pub(super) selection: Selection,
}

impl OperationLabels {
    pub(super) fn get_original_names(&self, tool_name: &str) -> &[String] {
        self.original_names
            .get(tool_name)
            .map_or(&[], Vec::as_slice)
    }

    /// Every name and trait.
    pub(super) fn collect_labels(&self) -> Vec<String> {
        let names = self
            .original_names
            .iter()
            .flat_map(|(name, originals)| originals.iter().chain([name]));
        names.chain(&self.traits).cloned().collect()
    }
}

/// A server behind us, whatever it speaks.
pub(in crate::backend) trait Source: Send + Sync + 'static {
    /// Callers with different owners may get different lists.
    fn owner_of(&self, call: &Call) -> IsolationKey;

    fn is_ready(&self) -> BoxFuture<'_, bool>;

    /// Whether it keeps anything for the caller, such as a log level or roots.
    fn is_used_by(&self, call: &Call) -> bool;

    fn lister_for(&self, call: &Call) -> Lister;

    fn left_out(&self) -> Option<&OmittedOperations> {
        None
    }

    fn operation_labels(&self) -> Option<&OperationLabels> {
        None
    }
}
