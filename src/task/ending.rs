//! How a task of a past run ended.

/// How a recorded task ended, which decides what its measurements prove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It ran to its end, or its file does not say.
    #[default]
    Complete,
    /// It completed in an earlier run, whose result and measurements were reused.
    Cached,
    /// It stopped early, so it may have needed more than it used.
    Failed,
    OutOfMemory,
    /// It never started, or has not ended yet.
    Unfinished,
}

impl Ending {
    /// The status of a process that got SIGKILL, which is how the kernel enforces a memory limit.
    const KILLED: i64 = 128 + 9;

    /// The ending of a task that failed, where the exit status is all that tells why.
    pub(crate) fn of_failure(exit_status: Option<i64>) -> Self {
        if exit_status == Some(Self::KILLED) { Self::OutOfMemory } else { Self::Failed }
    }

    pub(crate) fn is_complete(self) -> bool {
        matches!(self, Self::Complete | Self::Cached)
    }
}
