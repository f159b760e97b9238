//! Stamps the build with its commit, which `/health` reports.

use std::{env, fs, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-env-changed=MCP_EDGE_COMMIT");
    let given = env::var("MCP_EDGE_COMMIT")
        .ok()
        .map(|commit| commit.trim().to_owned())
        .filter(|commit| !commit.is_empty());
    let commit = given
        .or_else(of_package)
        .or_else(of_checkout)
        .unwrap_or_else(|| "unknown".into());
    println!("cargo::rustc-env=BUILD_COMMIT={commit}");
}

/// `cargo package` records the commit beside the manifest.
fn of_package() -> Option<String> {
    let record = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(
        record
            .split_once("\"sha1\"")?
            .1
            .split('"')
            .nth(1)?
            .to_owned(),
    )
}

fn of_checkout() -> Option<String> {
    // A copy that merely lies inside some other repository is not of that repository's commit.
    git(&["ls-files", "--error-unmatch", "build.rs"])?;
    let branch = git(&["symbolic-ref", "--quiet", "HEAD"]).unwrap_or_else(|| "HEAD".into());
    let path_of =
        |name| git(&["rev-parse", "--git-path", name]).filter(|path| Path::new(path).exists());
    // A packed branch has no file of its own until the next commit makes one.
    let watched = [
        path_of("HEAD"),
        path_of(&branch).or_else(|| path_of("refs/heads")),
        path_of("packed-refs"),
        path_of("reftable"),
    ];
    for path in watched.into_iter().flatten() {
        println!("cargo::rerun-if-changed={path}");
    }
    git(&["rev-parse", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
