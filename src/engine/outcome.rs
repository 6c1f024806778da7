//! What an attempt's end means.

use serde::{Deserialize, Serialize};

use crate::{
    host::keeper::Exit,
    model::Outcome,
    protocol::{JobReport, Resource, Usage},
};

/// Why snugfit stopped an attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum StopReason {
    Canceled,
    /// The host's own disk is nearly full, as this message explains.
    HostIsFull(String),
    /// A plain command ran out of time. A runner enforces its time limit itself.
    TimedOut,
}

/// An attempt's outcome. `exit` is `None` if nobody saw the task end. `fault` wraps
/// [`runner_fault`].
pub(super) fn outcome(
    exit: Option<Exit>,
    stop_reason: Option<StopReason>,
    (report, usage): (&JobReport, &Usage),
    fault: impl FnOnce(i32) -> Option<String>,
) -> Outcome {
    let is_canceled = stop_reason == Some(StopReason::Canceled);
    let Some(Exit { status, was_signaled, oom_kills }) = exit else {
        let unseen = if usage.was_preempted { Outcome::Preempted } else { Outcome::Lost };
        return if is_canceled { Outcome::Canceled } else { unseen };
    };
    // A status of 128 or more may come from the cancel's signal, which can reach the task before it
    // reaches the keeper.
    let ended_first = !was_signaled && matches!(status, Ok(..128));
    let shortage = |status| match shortage(status, oom_kills > 0, report, usage) {
        Some(Outcome::Preempted) if is_canceled => Some(Outcome::Canceled),
        other => other,
    };
    match (status, stop_reason.filter(|_| !(is_canceled && ended_first))) {
        (_, Some(StopReason::TimedOut)) => Outcome::TimedOut,
        (Err(_), None) if usage.was_preempted => Outcome::Preempted,
        (Ok(_), None) if was_signaled && usage.was_preempted => Outcome::Preempted,
        (Ok(0), _) if !(was_signaled && is_canceled) => shortage(0).unwrap_or(Outcome::Exited(0)),
        (_, Some(StopReason::Canceled)) => Outcome::Canceled,
        (Ok(status), Some(StopReason::HostIsFull(reason))) => Outcome::Evicted { status, reason },
        (Err(error), _) => Outcome::NotStarted(error),
        // The signal was not snugfit's, so the machine was shutting down.
        (Ok(_), None) if was_signaled => Outcome::Lost,
        (Ok(status), None) => shortage(status)
            .or_else(|| fault(status).map(Outcome::RunnerFailed))
            .unwrap_or(Outcome::Exited(status)),
    }
}

/// The outcome of a task that ended with `status`, if it ran out of memory, disk or time, or was
/// preempted. A preemption counts unless the task had already succeeded with all its processes.
///
/// An OOM kill and a refused write count whatever the status. A message in the task's output and a
/// nearly full scratch count only if the task failed, or if they confirm each other.
pub(super) fn shortage(
    status: i32,
    has_oom_kills: bool,
    report: &JobReport,
    usage: &Usage,
) -> Option<Outcome> {
    let failure = (status != 0).then_some(status).or_else(|| report.failing_status());
    let was_killed = has_oom_kills || report.was_out_of_memory;
    if usage.was_preempted && (failure.is_some() || was_killed) {
        return Some(Outcome::Preempted);
    }
    let was_nearly_full = usage.out_of_disk.is_some();
    let shortage_message = report.shortage_message.as_ref();
    let resource = match shortage_message.map(|it| it.resource) {
        _ if was_killed => Resource::Memory,
        _ if usage.was_denied_disk || report.was_out_of_disk => Resource::Disk,
        _ if report.was_out_of_time => return Some(Outcome::TimedOut),
        Some(resource) if failure.is_some() => resource,
        Some(Resource::Disk) if was_nearly_full => Resource::Disk,
        None if was_nearly_full && failure.is_some() => Resource::Disk,
        _ => return None,
    };
    let status = failure.unwrap_or(resource.status());
    let words = shortage_message.filter(|it| it.resource == resource);
    let words = words.map(|it| format!("it wrote \"{}\"", it.words));
    Some(match resource {
        Resource::Memory => {
            Outcome::OutOfMemory { status, cause: usage.out_of_swap.clone().or(words) }
        }
        Resource::Disk => Outcome::OutOfDisk { status, cause: usage.out_of_disk.clone().or(words) },
    })
}

/// Why a runner ended with a `status` other than 0, unless that status is an executor's.
pub(super) fn runner_fault(status: i32, report: &JobReport, errors: &str) -> Option<String> {
    let is_an_executors = report.executors.iter().any(|it| it.exit_code == Some(status));
    let colon = if errors.is_empty() { "" } else { ": " };
    let crash = || format!("the runner ended unexpectedly with status {status}{colon}{errors}");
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

    fn signaled(status: i32) -> Option<Exit> {
        Some(Exit { status: Ok(status), was_signaled: true, oom_kills: 0 })
    }

    fn of_command(exit: Option<Exit>, stop_reason: Option<StopReason>, usage: Usage) -> Outcome {
        outcome(exit, stop_reason, (&JobReport::default(), &usage), |_| None)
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
        let shortage_message = ShortageMessage::find(output.as_bytes());
        JobReport { shortage_message, executors: vec![executor(exit_code)], ..JobReport::default() }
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
    fn a_preempted_task_is_not_blamed_unless_it_had_succeeded_or_was_canceled() {
        let of = |exit, stop_reason| {
            of_command(exit, stop_reason, Usage { was_preempted: true, ..full() })
        };
        let ends = || [exit(137, 0), exit(1, 0), exit(137, 1), exit(0, 1), signaled(0), None];
        for end in ends() {
            assert_eq!(of(end, None), Outcome::Preempted);
        }
        for end in ends() {
            assert_eq!(of(end, Some(StopReason::Canceled)), Outcome::Canceled);
        }
        assert_eq!(of(exit(0, 0), None), Outcome::Exited(0));
    }

    #[test]
    fn a_canceled_task_that_tidies_up_and_succeeds_is_still_canceled() {
        assert_eq!(of_command(signaled(0), Some(StopReason::Canceled), full()), Outcome::Canceled);
    }

    #[test]
    fn a_task_that_had_succeeded_before_it_was_canceled_is_complete() {
        assert_eq!(of_command(exit(0, 0), Some(StopReason::Canceled), full()), Outcome::Exited(0));
    }

    #[test]
    fn a_task_that_had_failed_before_it_was_canceled_has_failed() {
        let canceled = |exit| of_command(exit, Some(StopReason::Canceled), Usage::default());
        assert_eq!(canceled(exit(7, 0)), Outcome::Exited(7));
        assert_eq!(
            [signaled(7), exit(143, 0)].map(canceled),
            [Outcome::Canceled, Outcome::Canceled]
        );
    }

    #[test]
    fn a_task_that_goes_down_with_its_machine_is_lost_and_not_failed() {
        assert_eq!(of_command(None, None, Usage::default()), Outcome::Lost);
        assert_eq!(of_command(signaled(143), None, Usage::default()), Outcome::Lost);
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
