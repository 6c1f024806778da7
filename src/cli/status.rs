//! Exit statuses.

/// The exit status when a task failed or can never fit.
pub(super) const TASK_FAILED: u8 = 1;
/// The exit status for bad input or usage.
pub(super) const BAD_INPUT: u8 = 2;
