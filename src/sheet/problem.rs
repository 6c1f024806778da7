//! What is wrong with a file, and where.

use std::fmt;

use crate::units::printable;

/// This many problems are enough to show a pattern, and few enough to read.
const MAX_PROBLEMS: usize = 10;

/// One fault in a file, with its cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    /// Such as "line 3, column `cpus`". Empty if the whole file is meant.
    place: String,
    message: String,
    fatal: bool,
}

impl Problem {
    pub(crate) fn at(place: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { place: place.into(), message: message.to_string(), fatal: false }
    }

    pub(crate) fn on_line(line: u64, message: impl fmt::Display) -> Self {
        Self::at(format!("line {line}"), message)
    }

    pub(crate) fn in_file(message: impl fmt::Display) -> Self {
        Self::at("", message).fatal()
    }

    /// The same problem, as one after which there is no point in reading on.
    pub(crate) fn fatal(self) -> Self {
        Self { fatal: true, ..self }
    }

    pub(super) fn is_fatal(&self) -> bool {
        self.fatal
    }
}

/// The faults found in a file, up to a cap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Problems(Vec<Problem>);

impl Problems {
    /// Keeps the problem, if there is one. Fails when reading should stop.
    pub(crate) fn note(&mut self, outcome: Result<(), Problem>) -> Result<(), Self> {
        let Err(problem) = outcome else { return Ok(()) };
        let fatal = problem.fatal;
        self.0.push(problem);
        if fatal || self.0.len() > MAX_PROBLEMS { Err(std::mem::take(self)) } else { Ok(()) }
    }

    /// The same problems, after a line that says how to make a file that has none.
    pub(crate) fn with_cure(mut self, cure: impl fmt::Display) -> Self {
        self.0.insert(0, Problem::in_file(cure));
        self
    }

    pub(crate) fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }

    /// One line for each problem, safe to print on a terminal.
    pub(crate) fn describe(&self, file: &str) -> String {
        let describe = |Problem { place, message, .. }: &Problem| match place.as_str() {
            "" => printable(&format!("{file}: {message}")).into_owned(),
            _ => printable(&format!("{file}, {place}: {message}")).into_owned(),
        };
        let mut lines: Vec<_> = self.0.iter().take(MAX_PROBLEMS).map(describe).collect();
        if self.0.len() > MAX_PROBLEMS {
            lines.push(format!("there are more; only the first {MAX_PROBLEMS} are shown"));
        }
        lines.join("\n")
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// The lines to which something happened, for a notice that mentions them all at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    first_line: u64,
    count: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, line: u64) {
        if self.count == 0 {
            self.first_line = line;
        }
        self.count += 1;
    }

    /// Such as "line 7 and 2 more: `what`", unless no line was added.
    pub(crate) fn notice(self, what: &str) -> Option<String> {
        match self.count {
            0 => None,
            1 => Some(format!("line {}: {what}", self.first_line)),
            count => Some(format!("line {} and {} more: {what}", self.first_line, count - 1)),
        }
    }
}
