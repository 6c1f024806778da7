//! Refusing a file of tasks that memory cannot hold.

use std::path::Path;

use anyhow::{Context, ensure};

use super::BAD_INPUT;
use crate::{
    host::{
        memory,
        memory::{Available, Cap},
    },
    report::printable_lines,
    units::Bytes,
};

/// The least memory that a task takes by the time that its run is reported.
const LEAST_FOR_A_TASK: Bytes = Bytes::new(1536);
const CURE: &str = "split the file, or allow more memory";

/// Makes running out of memory a refusal of the file.
pub(super) struct MemoryGuard {
    name: String,
    /// What was available before the file was read.
    available: Option<Available>,
    cap: Option<Cap>,
}

impl MemoryGuard {
    pub(super) fn for_file(file: &Path) -> anyhow::Result<Self> {
        let is_piped = file == Path::new("-");
        let name = if is_piped { "standard input".into() } else { file.display().to_string() };
        let available = memory::available();
        let amount = available.map_or_else(|| "there is".to_owned(), describe);
        let message = format!("{name}: these tasks need more memory than {amount}; {CURE}");
        memory::exit_when_exhausted(format!("error: {}\n", printable_lines(&message)), BAD_INPUT);
        let cap = available.map(|it| Cap::allowing(it.memory)).transpose();
        Ok(Self { name, available, cap: cap.context("cannot limit this process's memory")? })
    }

    /// Programs that are started before this would inherit the cap.
    pub(super) fn lift_cap(&mut self) {
        self.cap = None;
    }

    /// Refuses at once the tasks that would run out of memory only after minutes of work.
    pub(super) fn check(&self, count: usize) -> anyhow::Result<()> {
        let Some(available) = self.available else { return Ok(()) };
        let need = LEAST_FOR_A_TASK * count as u64;
        ensure!(
            need <= available.memory,
            "{}: {count} tasks need at least {need}, which is more memory than {}; {CURE}",
            self.name,
            describe(available)
        );
        Ok(())
    }
}

fn describe(Available { memory, bound }: Available) -> String {
    format!("the {memory} left by {bound}")
}
