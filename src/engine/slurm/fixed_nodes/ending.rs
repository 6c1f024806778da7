//! What the end of a batch job means for its attempt.

use super::folder::{Claimant, Records};
use crate::{
    engine::{
        outcome::{StopReason, outcome, runner_fault},
        slurm::rows::JobRow,
    },
    host::keeper::Exit,
    model::Outcome,
    protocol::AttemptLog,
};

/// What Slurm writes as it kills a job for its memory, where no cgroup does.
const OVER_MEMORY: [&str; 2] = ["Exceeded job memory limit", "exceeded memory limit"];

/// Whether the runner ended by itself. Slurm's signal can reach the runner before its parent, so a
/// status that a signal could have caused does not count if Slurm ended the job.
pub(super) fn is_own_end(job: Option<&JobRow>, records: &Records) -> bool {
    let was_ended = job.is_some_and(|job| !["COMPLETED", "FAILED"].contains(&job.state.as_str()));
    records.exit.is_some_and(|exit| !(exit.was_signaled || (was_ended && exit.status >= 128)))
}

/// Whether a pending job asks for more than a QOS or an account allows any one job, such as
/// `QOSMaxWallDurationPerJobLimit`. Slurm leaves such a job in the queue for ever.
pub(super) fn is_never_allowed(job: &JobRow) -> bool {
    job.reason.contains("Max") && job.reason.contains("PerJob")
}

/// `job` is missing if Slurm has forgotten it.
pub(super) fn outcome_of(job: Option<&JobRow>, records: &Records, is_canceled: bool) -> Outcome {
    let Records { claimant, exit, errors, log, .. } = records;
    // Slurm writes this line to the job's errors, and adds `DUE TO` unless a user canceled it.
    let was_canceled = errors.contains(" CANCELLED AT ") && !errors.contains(" DUE TO ");
    let state = job.map(|it| &*it.state).or(was_canceled.then_some("CANCELLED"));
    let state = state.filter(|_| !is_canceled && !is_own_end(job, records));
    let is_over_memory = state == Some("OUT_OF_MEMORY")
        || (state.is_some() && OVER_MEMORY.iter().any(|words| errors.contains(words)));
    match (claimant, state) {
        (Some(Claimant::Server), _) => Outcome::Canceled,
        (None, _) if is_canceled => Outcome::Canceled,
        _ if is_over_memory => Outcome::OutOfMemory { status: 137, cause: None },
        (_, Some("CANCELLED")) => Outcome::Canceled,
        (None, _) => Outcome::StartFailed(why_unstarted(job, errors)),
        (_, Some("TIMEOUT" | "DEADLINE")) => {
            job.and_then(|job| job.ran_for).map_or(Outcome::Lost, Outcome::OutOfJobTime)
        }
        (_, Some("FAILED")) if exit.is_none() && log.report.executors.is_empty() => {
            Outcome::StartFailed(format!("its job failed before the task began: {errors}"))
        }
        (_, Some("NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL")) => Outcome::Lost,
        _ => {
            let fault = |status| runner_fault(status, &log.report, errors);
            let stop_reason = is_canceled.then_some(StopReason::Canceled);
            outcome(exit.map(Exit::from), stop_reason, (&log.report, &log.usage), fault)
        }
    }
}

fn why_unstarted(job: Option<&JobRow>, errors: &str) -> String {
    let end = job.map_or("its job ended".to_owned(), |job| {
        format!("Slurm's job {} ended as {} on {}", job.id, job.state, job.node_list)
    });
    match errors {
        "" => format!("{end} and wrote nothing; check that the node has engine.slurm.shared_dir"),
        errors => format!("{end}: {errors}"),
    }
}

/// The attempt's log, with notes that lead to its job and give what Slurm and the job's script said.
pub(super) fn log_of(job: Option<&JobRow>, records: Records) -> AttemptLog {
    let mut log = records.log;
    if let Some(Claimant::Job { id, node }) = records.claimant {
        let end = job.map(|job| format!(", where it ended as {}", job.state)).unwrap_or_default();
        log.report.place = Some(format!("Slurm ran it as job {id} on {node}{end}"));
    }
    if !records.errors.is_empty() {
        log.report.notes.push(format!("its job wrote: {}", records.errors));
    }
    log
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{protocol::slurm::RunnerExit, tes::ExecutorLog};

    const HOUR: Duration = Duration::from_hours(1);

    fn started(exit: Option<(i32, bool)>) -> Records {
        let exit =
            exit.map(|(status, was_signaled)| RunnerExit { status, was_signaled, oom_kills: 0 });
        let claimant = Some(Claimant::Job { id: "7".to_owned(), node: "n1".to_owned() });
        let mut records = Records { claimant, exit, ..Records::default() };
        records.log.report.executors.push(ExecutorLog {
            start_time: jiff::Timestamp::UNIX_EPOCH,
            end_time: None,
            stdout: String::new(),
            stderr: String::new(),
            exit_code: exit.map(|exit| exit.status),
        });
        records
    }

    fn of(state: &str, records: &Records) -> Outcome {
        let job = JobRow { state: state.to_owned(), ran_for: Some(HOUR), ..JobRow::default() };
        outcome_of(Some(&job).filter(|_| !state.is_empty()), records, false)
    }

    #[test]
    fn the_runners_own_end_stands_whatever_slurm_says_or_has_forgotten() {
        for state in ["COMPLETED", "FAILED", "TIMEOUT", "NODE_FAIL", ""] {
            assert_eq!(of(state, &started(Some((3, false)))), Outcome::Exited(3), "{state}");
        }
    }

    #[test]
    fn slurms_own_ends_are_told_apart_even_if_its_signal_reached_only_the_runner() {
        for exit in [None, Some((143, true)), Some((143, false))] {
            let ends = ["TIMEOUT", "CANCELLED", "PREEMPTED", "NODE_FAIL", "OUT_OF_MEMORY"];
            let out_of_memory = Outcome::OutOfMemory { status: 137, cause: None };
            assert_eq!(
                ends.map(|state| of(state, &started(exit))),
                [
                    Outcome::OutOfJobTime(HOUR),
                    Outcome::Canceled,
                    Outcome::Lost,
                    Outcome::Lost,
                    out_of_memory
                ]
            );
        }
    }

    #[test]
    fn a_job_that_slurm_calls_complete_is_no_success_without_the_runners_record() {
        assert_eq!(of("COMPLETED", &started(None)), Outcome::Lost);
        assert!(matches!(of("COMPLETED", &Records::default()), Outcome::StartFailed(_)));
    }

    #[test]
    fn a_cancel_stands_after_slurm_has_forgotten_the_job() {
        let forgotten = |cause: &str| {
            let errors =
                format!("error: *** JOB 7 ON n1 CANCELLED AT 2027-01-04T15:12:56{cause} ***");
            of("", &Records { errors, ..started(Some((143, true))) })
        };
        assert_eq!(["", " DUE TO PREEMPTION"].map(forgotten), [Outcome::Canceled, Outcome::Lost]);
    }

    #[test]
    fn only_a_limit_on_a_single_job_is_final() {
        let reasons =
            ["QOSMaxWallDurationPerJobLimit", "AssocMaxMemPerJob", "QOSMaxJobsPerUserLimit"];
        let is_final =
            |it: &str| is_never_allowed(&JobRow { reason: it.into(), ..JobRow::default() });
        assert_eq!(reasons.map(is_final), [true, true, false]);
    }

    #[test]
    fn a_kill_for_memory_without_a_cgroup_is_no_cancel() {
        let errors = "slurmstepd: error: Exceeded job memory limit".to_owned();
        let records = Records { errors, ..started(Some((143, true))) };
        assert!(matches!(of("CANCELLED", &records), Outcome::OutOfMemory { .. }));
    }
}
