//! Starting, by flags, variables and a config file.

mod expansions;
mod file;
mod flags;
mod protected_files;
mod start;
