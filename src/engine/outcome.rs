//! What an attempt's end means.

use serde::{Deserialize, Serialize};

use crate::{
    host::keeper::Exit,
    model::Outcome,
    protocol::{JobReport, Resource, Usage},
};

/// Why snugfit ended an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Ending {
    Canceled,
    /// With the reason in words.
    HostIsFull(String),
    /// Only of a plain command. A runner keeps to its time limit by itself.
    TimedOut,
}

/// With no `exit`, nobody saw the task end. `fault` is from [`runner_fault`].
pub(super) fn outcome(
    exit: Option<Exit>,
    ending: Option<Ending>,
    (report, usage): (&JobReport, &Usage),
    fault: impl FnOnce(i32) -> Option<String>,
) -> Outcome {
    let is_canceled = ending == Some(Ending::Canceled);
    let Some(Exit { status, was_signaled, oom_kills }) = exit else {
        return if is_canceled { Outcome::Canceled } else { Outcome::Lost };
    };
    // A signal may be the cancel's, and reach the task before its keeper.
    let ended_first = !was_signaled && matches!(status, Ok(..128));
    let shortage = |status| shortage(status, oom_kills > 0, report, usage);
    match (status, ending.filter(|_| !(is_canceled && ended_first))) {
        (_, Some(Ending::TimedOut)) => Outcome::TimedOut,
        (Ok(0), _) if !(was_signaled && is_canceled) => shortage(0).unwrap_or(Outcome::Exited(0)),
        (_, Some(Ending::Canceled)) => Outcome::Canceled,
        (Ok(status), Some(Ending::HostIsFull(reason))) => Outcome::Evicted { status, reason },
        (Err(error), _) => Outcome::NotStarted(error),
        // Not by snugfit, so the machine was shutting down.
        (Ok(_), None) if was_signaled => Outcome::Lost,
        (Ok(status), None) => shortage(status)
            .or_else(|| fault(status).map(Outcome::RunnerFailed))
            .unwrap_or(Outcome::Exited(status)),
    }
}

/// The outcome of a task that ended with `status`, if it ran out of memory, disk or time.
///
/// A kill and a refused write count whatever the status. The task's own words and a scratch that
/// was nearly full count only if it failed, or if they bear each other out.
pub(super) fn shortage(
    status: i32,
    has_oom_kills: bool,
    report: &JobReport,
    usage: &Usage,
) -> Option<Outcome> {
    let failure = (status != 0).then_some(status).or_else(|| report.failing_status());
    let was_nearly_full = usage.out_of_disk.is_some();
    let complaint = report.shortage_message.as_ref();
    let resource = match complaint.map(|complaint| complaint.resource) {
        _ if has_oom_kills || report.was_out_of_memory => Resource::Memory,
        _ if usage.was_denied_disk || report.was_out_of_disk => Resource::Disk,
        _ if report.was_out_of_time => return Some(Outcome::TimedOut),
        Some(resource) if failure.is_some() => resource,
        Some(Resource::Disk) if was_nearly_full => Resource::Disk,
        None if was_nearly_full && failure.is_some() => Resource::Disk,
        _ => return None,
    };
    let status = failure.unwrap_or(resource.status());
    let words = complaint.filter(|complaint| complaint.resource == resource);
    let words = words.map(|complaint| format!("it wrote \"{}\"", complaint.words));
    Some(match resource {
        Resource::Memory => {
            Outcome::OutOfMemory { status, cause: usage.out_of_swap.clone().or(words) }
        }
        Resource::Disk => Outcome::OutOfDisk { status, cause: usage.out_of_disk.clone().or(words) },
    })
}

/// Why a runner ended with a `status` other than 0, unless that is an executor's.
pub(super) fn runner_fault(status: i32, report: &JobReport, complaints: &str) -> Option<String> {
    let is_an_executors = report.executors.iter().any(|it| it.exit_code == Some(status));
    let colon = if complaints.is_empty() { "" } else { ": " };
    let crash = || format!("the runner ended unexpectedly with status {status}{colon}{complaints}");
    report.failure.clone().or_else(|| (!is_an_executors).then(crash))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{protocol::ShortageMessage, tes::ExecutorLog};

    fn full() -> Usage {
        Usage { out_of_disk: Some("growth is off".to_owned()), ..Usage::default() }
    }

    fn exit(status: i32, oom_kills: u64) -> Option<Exit> {
        Some(Exit { status: Ok(status), was_signaled: false, oom_kills })
    }

    fn told(status: i32) -> Option<Exit> {
        Some(Exit { status: Ok(status), was_signaled: true, oom_kills: 0 })
    }

    fn of_command(exit: Option<Exit>, ending: Option<Ending>, usage: Usage) -> Outcome {
        outcome(exit, ending, (&JobReport::default(), &usage), |_| None)
    }

    fn executor(exit_code: i32) -> ExecutorLog {
        ExecutorLog {
            start_time: jiff::Timestamp::UNIX_EPOCH,
            end_time: None,
            stdout: String::new(),
            stderr: String::new(),
            exit_code: Some(exit_code),
        }
    }

    fn saying(output: &str, exit_code: i32) -> JobReport {
        let complaint = ShortageMessage::find(output.as_bytes());
        JobReport {
            shortage_message: complaint,
            executors: vec![executor(exit_code)],
            ..JobReport::default()
        }
    }

    #[test]
    fn a_task_that_succeeds_is_not_blamed_for_a_scratch_that_was_nearly_full() {
        assert_eq!(of_command(exit(0, 0), None, full()), Outcome::Exited(0));
    }

    #[test]
    fn success_hides_neither_a_kill_nor_a_refused_write() {
        let out_of_memory = Outcome::OutOfMemory { status: 137, cause: None };
        assert_eq!(of_command(exit(0, 1), None, Usage::default()), out_of_memory);
        let denied = Usage { was_denied_disk: true, ..Usage::default() };
        let out_of_disk = Outcome::OutOfDisk { status: 1, cause: None };
        assert_eq!(of_command(exit(0, 0), None, denied), out_of_disk);
    }

    #[test]
    fn a_tasks_words_count_if_it_fails_even_behind_a_status_of_0() {
        let of = |report| shortage(0, false, &report, &Usage::default());
        let cause = Some("it wrote \"MemoryError\"".to_owned());
        let out_of_memory = Some(Outcome::OutOfMemory { status: 3, cause });
        assert_eq!(of(saying("MemoryError", 3)), out_of_memory);
        let wrapped = JobReport { wrapped_status: Some(3), ..saying("MemoryError", 0) };
        assert_eq!(of(wrapped), out_of_memory);
        assert_eq!([of(saying("MemoryError", 0)), of(saying("sorry", 3))], [None, None]);
    }

    #[test]
    fn words_of_a_full_disk_count_without_a_failure_if_it_was_seen_nearly_full() {
        let of = |usage| shortage(0, false, &saying("No space left on device", 0), &usage);
        assert!(matches!(of(full()), Some(Outcome::OutOfDisk { status: 1, .. })));
        assert_eq!(of(Usage::default()), None);
    }

    #[test]
    fn a_failure_on_a_full_scratch_carries_the_cause() {
        let cause = Some("growth is off".to_owned());
        assert_eq!(of_command(exit(1, 0), None, full()), Outcome::OutOfDisk { status: 1, cause });
    }

    #[test]
    fn only_the_kernels_count_tells_out_of_memory_from_a_kill() {
        assert_eq!(of_command(exit(137, 0), None, Usage::default()), Outcome::Exited(137));
        let out_of_memory = Outcome::OutOfMemory { status: 1, cause: None };
        assert_eq!(of_command(exit(1, 1), None, Usage::default()), out_of_memory);
    }

    #[test]
    fn a_runtimes_word_stands_in_for_the_kernels_count() {
        let report = JobReport { was_out_of_memory: true, ..JobReport::default() };
        let out_of_memory = Outcome::OutOfMemory { status: 137, cause: None };
        assert_eq!(shortage(137, false, &report, &Usage::default()), Some(out_of_memory));
    }

    #[test]
    fn a_canceled_task_that_tidies_up_and_succeeds_is_still_canceled() {
        assert_eq!(of_command(told(0), Some(Ending::Canceled), full()), Outcome::Canceled);
    }

    #[test]
    fn a_task_that_had_succeeded_before_it_was_canceled_is_complete() {
        assert_eq!(of_command(exit(0, 0), Some(Ending::Canceled), full()), Outcome::Exited(0));
    }

    #[test]
    fn a_task_that_had_failed_before_it_was_canceled_has_failed() {
        let canceled = |exit| of_command(exit, Some(Ending::Canceled), Usage::default());
        assert_eq!(canceled(exit(7, 0)), Outcome::Exited(7));
        assert_eq!([told(7), exit(143, 0)].map(canceled), [Outcome::Canceled, Outcome::Canceled]);
    }

    #[test]
    fn a_task_that_goes_down_with_its_machine_is_lost_and_not_failed() {
        assert_eq!(of_command(None, None, Usage::default()), Outcome::Lost);
        assert_eq!(of_command(told(143), None, Usage::default()), Outcome::Lost);
    }

    #[test]
    fn only_a_status_that_an_executor_gave_is_put_down_to_the_task() {
        let mut report = saying("", 125);
        assert_eq!(runner_fault(125, &report, ""), None);
        let crash = "the runner ended unexpectedly with status 101: panicked";
        assert_eq!(runner_fault(101, &report, "panicked").as_deref(), Some(crash));
        report.failure = Some("no such output".to_owned());
        assert_eq!(runner_fault(125, &report, ""), report.failure);
    }
}
