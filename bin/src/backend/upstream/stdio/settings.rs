//! What a child is started with.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use mcp_edge_layers::Principal;
use mcp_edge_service::Error;

use crate::{
    backend::{
        credentials::ServerCredentials,
        personal::{CallerTemplate, Place, lacking},
    },
    config::values::{Isolation, Protocol},
};

#[derive(Clone, PartialEq)]
pub(crate) struct StdioSettings {
    pub(crate) command: Vec<String>,
    /// The names of the variables of ours that it gets.
    pub(crate) inherited: Vec<OsString>,
    pub(crate) common: ProcessEnvironment,
    pub(crate) credentials: ServerCredentials,
    pub(crate) personal_variables: Vec<(String, CallerTemplate)>,
    pub(crate) personal_directory: Option<CallerTemplate>,
    pub(crate) is_shared: bool,
    pub(crate) isolation: Isolation,
    /// Whether a replaced connection loses nothing, so that clients get no reset notice.
    pub(crate) is_stateless: bool,
    pub(crate) max_children: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_line_size: usize,
    pub(crate) passes_roots: bool,
    pub(crate) protocol: Option<Protocol>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct ProcessEnvironment {
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) directory: Option<PathBuf>,
}

impl StdioSettings {
    /// Whether no child can run without a principal.
    pub(crate) fn is_personal(&self) -> bool {
        !self.personal_variables.is_empty() || self.personal_directory.is_some()
    }

    /// What one caller's child has beyond the common surroundings.
    pub(super) fn personal(
        &self,
        principal: Option<&Principal>,
    ) -> Result<ProcessEnvironment, Error> {
        let variable = |(name, value): &(String, CallerTemplate)| {
            Ok((name.clone(), value.value(principal, Place::Path)?))
        };
        let variables = self
            .personal_variables
            .iter()
            .map(variable)
            .collect::<Result<_, Error>>()?;
        let directory = self
            .personal_directory
            .as_ref()
            .map(|it| it.value(principal, Place::Path).map(PathBuf::from))
            .transpose()?;
        if let Some(missing) = directory.as_ref().filter(|path| !path.is_dir()) {
            tracing::warn!(directory = ?missing, "a caller has no directory");
            return Err(lacking(
                "needs a directory of yours, and there is none. Ask the operator to add it.",
            ));
        }
        Ok(ProcessEnvironment {
            variables,
            directory,
        })
    }
}

impl ProcessEnvironment {
    /// The value of each variable, and the directory.
    pub(super) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let directory = self
            .directory
            .iter()
            .map(|path| path.as_os_str().as_encoded_bytes());
        self.variables
            .iter()
            .map(|(_, value)| value.as_bytes())
            .chain(directory)
    }
}
