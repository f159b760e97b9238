//! Running a server under callgrind, and reading its count while it runs.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::output;

/// Holds the directory of the profiles.
#[derive(Debug)]
pub(crate) struct Callgrind(TempDir);

impl Callgrind {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(TempDir::new()?))
    }

    /// The words before the program in a command. Valgrind keeps the process id, and does not follow children.
    pub(crate) fn get_launcher(&self) -> [String; 4] {
        let output_file = format!("--callgrind-out-file={}/%p", self.0.path().display());
        [
            "valgrind".into(),
            "--quiet".into(),
            "--tool=callgrind".into(),
            output_file,
        ]
    }

    pub(crate) fn reset_count(&self, process_id: u32) -> Result<()> {
        send_command(process_id, "zero")
    }

    /// The instructions since the reset. It works once for each process.
    pub(crate) fn read_count(&self, process_id: u32) -> Result<u64> {
        send_command(process_id, "dump")?;
        let profile = fs::read_to_string(self.0.path().join(format!("{process_id}.1")))?;
        let total = profile
            .lines()
            .find_map(|line| line.strip_prefix("totals:"));
        Ok(total.context("the profile has no totals")?.trim().parse()?)
    }
}

fn send_command(process_id: u32, command: &str) -> Result<()> {
    output(
        Command::new("vgdb")
            .arg(format!("--pid={process_id}"))
            .arg(command),
    )
    .map(drop)
}
