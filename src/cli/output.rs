//! Results go to standard output; notices and errors go to standard error.

use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};

use anyhow::Context;

use crate::report::printable_lines;

/// The width of text that goes to a file or a pipe.
const DEFAULT_WIDTH: usize = 120;

/// Writes a result. A reader that leaves early, as `head` does, is no error.
pub(super) fn print(
    write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// How many columns a result may take.
pub(super) fn width() -> usize {
    let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0);
    given.or_else(measured).map_or(DEFAULT_WIDTH, usize::from)
}

pub(super) fn notice(message: &str) {
    tell("note", message);
}

pub(super) fn error(error: &anyhow::Error) {
    tell("error", &format!("{error:#}"));
}

fn tell(label: &str, message: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{label}: {}", printable_lines(message));
}
