//! The command line: parse arguments, call one thing, print.

use std::process::ExitCode;

/// Runs the `snugfit` command with this process's arguments.
pub fn main() -> ExitCode {
    ExitCode::from(2)
}
