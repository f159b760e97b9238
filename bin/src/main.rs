//! The HTTP front door of an MCP server.

// Each module depends only on those below it.
mod cli;

mod commands;

mod app;

mod ops;

mod backend;

mod config;

mod background;

use std::process::ExitCode;

use clap::Parser;

use crate::ops::escape::{escape_controls, escape_lines, is_control};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The Git SHA of this build.
const COMMIT: &str = env!("BUILD_COMMIT");

fn main() -> ExitCode {
    backend::upstream::stdio::exec_child_if_launcher()
        .and_then(|()| parse_arguments().run())
        .unwrap_or_else(|error| {
            eprintln!(
                "error: {}",
                escape_controls(format!("{error:#}").trim_end())
            );
            ExitCode::FAILURE
        })
}

/// Exits on a usage error. Clap quotes the offending argument, so an error about one with a control is escaped.
fn parse_arguments() -> cli::Cli {
    cli::Cli::try_parse().unwrap_or_else(|error| {
        let has_control =
            std::env::args_os().any(|argument| argument.to_string_lossy().contains(is_control));
        if !error.use_stderr() || !has_control {
            error.exit();
        }
        // The plain rendering has no colors, and no escape sequence that an argument contained.
        eprint!("{}", escape_lines(&error.to_string()));
        std::process::exit(error.exit_code())
    })
}
