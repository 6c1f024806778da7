//! Results go to standard output; notices and errors go to standard error.

use std::{
    fs::File,
    io,
    io::{BufWriter, ErrorKind, StdoutLock, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::report::{RunReport, Width, printable_lines};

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

/// The file of `--html`. It is made before the work starts, so that a bad path wastes no run.
pub(super) struct Page {
    path: PathBuf,
    file: File,
}

impl Page {
    pub(super) fn create(path: &Path) -> anyhow::Result<Self> {
        // What the file holds is kept until there is a report to replace it with.
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| format!("--html: cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), file })
    }

    pub(super) fn write(mut self, report: &RunReport<'_>) -> anyhow::Result<()> {
        let html = report.html();
        let mut replace = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.write_all(html.as_bytes())
        };
        replace().with_context(|| format!("--html: cannot write {}", self.path.display()))
    }
}

/// How many columns a result may take.
pub(super) fn width() -> Width {
    let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    given
        .filter(|&columns: &u16| columns > 0)
        .map_or_else(|| width_of(io::stdout()), |columns| Width::Terminal(columns.into()))
}

fn width_of(stream: impl AsFd) -> Width {
    let size = terminal_size::terminal_size_of(stream);
    size.map_or(Width::Unbounded, |(width, _)| Width::Terminal(width.0.into()))
}

pub(super) fn notice(message: &str) {
    write_message("note", message);
}

pub(super) fn error(error: &anyhow::Error) {
    write_message("error", &format!("{error:#}"));
}

fn write_message(label: &str, message: &str) {
    let text = width_of(io::stderr()).fold(&format!("{label}: {}", printable_lines(message)));
    // A closed standard error cannot be reported anywhere.
    let _ = writeln!(io::stderr(), "{text}");
}
