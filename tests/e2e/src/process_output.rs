//! A program that has run to its end.

use std::process::Stdio;

use serde_json::Value;
use tokio::process::Command;

use crate::PATIENCE;

/// What a program left.
#[derive(Debug)]
pub struct ProcessOutput {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// Runs `command` to its end.
pub async fn run(command: &mut Command) -> ProcessOutput {
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PATIENCE * 2, output)
        .await
        .expect("it does not exit")
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    ProcessOutput {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

impl ProcessOutput {
    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The same, as JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    /// The standard error of a run that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(matches!(self.code, Some(1 | 2)), "{self:?}");
        self.stderr
    }
}
