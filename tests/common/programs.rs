//! Creating files that a test goes on to execute.
//!
//! A child process writes each one. If the test's own process had the file open for writing, a
//! child that another thread forked could inherit it, and executing it would fail with `ETXTBSY`.

use std::{path::Path, process::Command};

#[track_caller]
pub(crate) fn write_script(path: &Path, text: &str) {
    let write = r#"printf %s "$1" > "$0" && chmod 755 "$0""#;
    succeed(Command::new("sh").args(["-c", write]).arg(path).arg(text));
}

#[track_caller]
pub(crate) fn copy_snugfit(to: &Path) {
    succeed(Command::new("install").arg(env!("CARGO_BIN_EXE_snugfit")).arg(to));
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().expect("the command starts");
    assert!(output.status.success(), "{command:?}: {output:?}");
}
