//! Where the programs are. `tests/run` builds or installs each of them.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use tokio::process::Command;

/// The root of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned()
}

/// The `mcp-edge` binary, with none of the variables that it reads.
pub fn binary() -> Command {
    let mut command = command(ARTIFACT_DIRECTORY.join("mcp-edge"));
    for name in [
        "ALLOWED_HOSTS",
        "TRUSTED_PROXIES",
        "MCP_EDGE_LOG",
        "MCP_EDGE_SHARED_LIMITS",
        "MCP_EDGE_AUTHORIZATION",
    ] {
        command.env_remove(name);
    }
    command
}

/// An example of the workspace.
pub fn example(name: &str) -> Command {
    command(ARTIFACT_DIRECTORY.join("examples").join(name))
}

/// Node with a script, whose path starts at `tests/node`.
pub fn node(script: &str) -> Command {
    let directory = root().join("tests/node");
    let mut command = command(directory.join("node_modules/.bin/node"));
    command.arg(directory.join(script));
    command
}

/// Python with a script, whose path starts at `tests/python`.
pub fn python(script: &str) -> Command {
    let directory = root().join("tests/python");
    let mut command = command(directory.join(".venv/bin/python"));
    command.arg(directory.join(script));
    command
}

/// The directory of this profile's final artifacts. Cargo keeps test executables elsewhere.
static ARTIFACT_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = std::process::Command::new(env!("CARGO"))
        .args(arguments)
        .current_dir(root())
        .output()
        .unwrap();
    let metadata: serde_json::Value =
        serde_json::from_slice(&output.stdout).expect("cargo metadata failed");
    let profile = if cfg!(debug_assertions) {
        "debug"
    } else {
        "release"
    };
    Path::new(metadata["target_directory"].as_str().unwrap()).join(profile)
});

fn command(program: PathBuf) -> Command {
    assert!(
        program.exists(),
        "{} is missing; tests/run makes it",
        program.display()
    );
    let mut command = Command::new(program);
    command.kill_on_drop(true);
    command
}
