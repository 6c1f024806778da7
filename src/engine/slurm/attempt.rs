//! One attempt at a TES task, from its scratch to its outcome, whichever server began it.

use std::{
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use super::{
    Entry, Shared, commands,
    commands::Batch,
    rows::{JobRow, Phase},
    watch::Picture,
};
use crate::{
    engine::{
        outcome::{Ending, outcome, runner_fault},
        patience::{AGENT_PATIENCE, LONGEST_ENDING, NO_AGENT, persist},
    },
    host::{Locked, keeper::Exit},
    model::{Fact, Outcome, Start, TaskScratch},
    protocol::{
        AgentError, Job,
        slurm::{RunnerExit, SlurmCommand, SlurmTaskStatus},
    },
};

/// How often a running attempt's log is fetched from its node.
const LOG_INTERVAL: Duration = Duration::from_secs(3);
/// How often an attempt looks whether it is canceled while Slurm does not answer.
const CANCEL_POLL: Duration = Duration::from_secs(1);

pub(super) struct Errand<'a> {
    pub shared: &'a Shared,
    pub start: Start,
    pub job: Box<Job>,
}

/// How following the batch job ended.
enum End {
    /// With its last row, unless Slurm has forgotten it or never had it.
    Over(Option<Box<JobRow>>),
    /// No job was submitted.
    Unstarted(Outcome),
    /// The attempt has been given up, with its node or because it would not end.
    Abandoned,
}

impl Errand<'_> {
    pub(super) fn run(&self) {
        self.shared.end(self.start.attempt, self.see_through());
    }

    fn see_through(&self) -> Outcome {
        let lodged = persist(self.shared.placement_deadline, || self.is_wanted(), || self.lodge());
        let end = match lodged {
            Ok(task_status) if task_status.is_finished => End::Over(None),
            Ok(task_status) => self.follow(!task_status.is_claimed),
            // An earlier server may have submitted it, and then it runs without the agent.
            Err(AgentError(reason)) => match self.follow(false) {
                End::Over(None) => End::Unstarted(Outcome::StartFailed(reason)),
                end => end,
            },
        };
        let patience = match end {
            End::Over(_) => AGENT_PATIENCE,
            End::Unstarted(_) => Duration::ZERO,
            End::Abandoned => {
                let name = self.shared.reader.names.job(self.start.attempt);
                self.shared.books.locked().abandoned.insert(name);
                return Outcome::Lost;
            }
        };
        let task_status = self.conclude(patience);
        let is_canceled = self.note(|entry| entry.canceled_at.is_some()).unwrap_or(false);
        match (end, task_status) {
            (End::Unstarted(outcome), _) => outcome,
            (End::Over(job), Some(task_status)) => {
                verdict(job.as_deref(), &task_status, is_canceled)
            }
            (End::Over(Some(job)), None) if job.state == "COMPLETED" => Outcome::Exited(0),
            // With no agent its scratch did not grow, which may be why it failed.
            _ => Outcome::Lost,
        }
    }

    /// Whether the attempt and its node are still there, and it is not canceled.
    fn is_wanted(&self) -> bool {
        let has_node = self.shared.books.locked().nodes.contains_key(&self.start.node);
        has_node && self.note(|entry| entry.canceled_at.is_none()) == Some(true)
    }

    /// Gives the node the attempt, unless it has it already.
    fn lodge(&self) -> Result<SlurmTaskStatus, AgentError> {
        let Start { attempt, node, scratch, .. } = self.start;
        if let Some(task_status) = self.ask(SlurmCommand::Status(attempt))? {
            return Ok(task_status);
        }
        if let TaskScratch::Own(own) = scratch {
            self.shared.agent.make_scratch(node, own)?;
        }
        let (scratch, user) = (scratch.id(), self.shared.reader.names.user);
        let task_status =
            self.ask(SlurmCommand::Prepare { attempt, scratch, user, job: self.job.clone() });
        task_status.map(Option::unwrap_or_default)
    }

    /// Cleans up, and gives what the node has of the attempt. Nothing, if its agent does not answer.
    fn conclude(&self, patience: Duration) -> Option<SlurmTaskStatus> {
        let Start { attempt, node, scratch, .. } = self.start;
        let mut seen = None;
        let concluded = persist(
            patience,
            || self.is_wanted(),
            || {
                let concluded = self.ask(SlurmCommand::Finish(attempt));
                let task_status =
                    concluded.clone().or_else(|_| self.ask(SlurmCommand::Status(attempt)))?;
                // The result is kept before the clean-up, whose failure does not change it.
                let is_final = seen.insert(task_status.unwrap_or_default()).is_finished;
                concluded.map(|_| true).or_else(|error| is_final.then_some(false).ok_or(error))
            },
        );
        let is_tidy = concluded == Ok(true)
            && match scratch {
                TaskScratch::Own(own) => self.shared.agent.remove_scratch(own.id).is_ok(),
                TaskScratch::None | TaskScratch::Shared(_) => true,
            };
        if !is_tidy {
            // What is left goes with the node.
            (self.shared.report)(Fact::Unusable(node));
        }
        if seen.is_none() {
            self.note(|entry| entry.log.report.notes.push(NO_AGENT.to_owned()));
        }
        seen
    }

    /// Submits the batch job unless Slurm has it already, and returns when it is over.
    fn follow(&self, mut may_submit: bool) -> End {
        let name = self.shared.reader.names.job(self.start.attempt);
        let (mut waiting_since, mut log_due) = (Instant::now(), Instant::now());
        let mut refused_since = None;
        while let Some((picture, is_canceled)) = self.next_picture() {
            let rows = picture.own_jobs_called(&name);
            let live: Vec<&JobRow> =
                rows.clone().filter(|job| job.phase() != Phase::Over).collect();
            let is_open = picture.nodes.get(&self.start.node).is_some_and(|node| !node.is_closed());
            may_submit &= rows.clone().next().is_none() && is_open && !is_canceled;
            if may_submit {
                let since = *refused_since.get_or_insert_with(Instant::now);
                match self.submit(&name) {
                    Ok(()) => (may_submit, waiting_since) = (false, Instant::now()),
                    Err(error) if commands::is_lasting_refusal(&error) => {
                        return End::Unstarted(Outcome::NotStarted(error.to_string()));
                    }
                    Err(error) if since.elapsed() > self.shared.placement_deadline => {
                        // A submission that timed out may have been taken.
                        self.shared.books.locked().abandoned.insert(name);
                        return End::Unstarted(Outcome::StartFailed(error.to_string()));
                    }
                    Err(error) => {
                        self.note(|entry| entry.log.report.notes = vec![error.to_string()]);
                    }
                }
                continue;
            }
            let Some(job) = live.first() else {
                // A job that was submitted twice completes at once the second time.
                let worst = rows.max_by_key(|it| (it.state != "COMPLETED", it.status()));
                return End::Over(worst.cloned().map(Box::new));
            };
            let is_pending = live.iter().all(|job| job.phase() == Phase::Pending);
            if !is_pending || !job.lacks_only_nodes() {
                waiting_since = Instant::now();
            }
            // A direct job has taken its room, or its node is closed.
            let is_stranded = waiting_since.elapsed() > self.shared.placement_deadline
                || (is_pending && !is_open);
            if is_canceled || is_stranded {
                // It is tried again with the next picture.
                live.iter().for_each(|job| drop(commands::cancel(&job.id)));
            } else if is_pending {
                let note = format!("Slurm has job {} pending: {}", job.id, job.reason);
                self.note(|entry| entry.log.report.notes = vec![note]);
            } else if log_due <= Instant::now() {
                self.note_start();
                let _ = self.ask(SlurmCommand::Status(self.start.attempt));
                log_due = Instant::now() + LOG_INTERVAL;
            }
        }
        End::Abandoned
    }

    /// One that was asked for after this call, with whether the attempt is canceled by then.
    /// Nothing once the attempt has ended, or has been canceled for too long.
    fn next_picture(&self) -> Option<(Arc<Picture>, bool)> {
        let (now, mut books) = (Instant::now(), self.shared.books.locked());
        loop {
            let entry =
                books.attempts.get(&self.start.attempt).filter(|it| it.outcome.is_none())?;
            if entry.canceled_at.is_some_and(|at| at.elapsed() > LONGEST_ENDING) {
                return None;
            }
            if let Some(picture) = books.picture.as_ref().filter(|it| it.asked_at >= now) {
                return Some((Arc::clone(picture), entry.canceled_at.is_some()));
            }
            let woken = self.shared.changed.wait_timeout(books, CANCEL_POLL);
            books = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn submit(&self, name: &str) -> std::io::Result<()> {
        let (Start { attempt, node, request, .. }, reader) = (&self.start, &self.shared.reader);
        let (node, partitions) = (&reader.names.node(*node), &reader.partitions);
        commands::submit(&Batch { attempt: *attempt, name, node, partitions, request })
    }

    /// Keeps the log that comes with the answer.
    fn ask(&self, command: SlurmCommand) -> Result<Option<SlurmTaskStatus>, AgentError> {
        let task_status = self.shared.slurm_nodes.ask(self.start.node, command)?;
        if let Some(task_status) = &task_status {
            self.note(|entry| entry.log = task_status.log.clone());
            if task_status.is_claimed {
                self.note_start();
            }
        }
        Ok(task_status)
    }

    fn note_start(&self) {
        self.note(|entry| {
            if !std::mem::replace(&mut entry.has_started, true) {
                self.shared.report_again(self.start.attempt, entry);
            }
        });
    }

    /// Does nothing once the attempt has its outcome.
    fn note<T>(&self, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let mut books = self.shared.books.locked();
        books.attempts.get_mut(&self.start.attempt).filter(|it| it.outcome.is_none()).map(change)
    }
}

/// The runner's own end counts, unless it was Slurm that brought that about.
fn verdict(job: Option<&JobRow>, task_status: &SlurmTaskStatus, is_canceled: bool) -> Outcome {
    let told = |job: &JobRow, what: &str| {
        format!("Slurm's job {} {what} {}", job.id, task_status.errors).trim().to_owned()
    };
    let failure = |job: &JobRow| told(job, &format!("failed ({}).", job.reason));
    let is_own_end = task_status.exit.is_some_and(|exit| !exit.was_signaled);
    let usage = &task_status.log.usage;
    match job.filter(|_| !is_canceled && !is_own_end).map(|job| (job, job.state.as_str())) {
        Some((job, "TIMEOUT")) => {
            Outcome::RunnerFailed(told(job, "reached its partition's time limit."))
        }
        Some((job, "FAILED")) if task_status.log.report.executors.is_empty() => {
            Outcome::StartFailed(failure(job))
        }
        Some((job, "FAILED")) => Outcome::RunnerFailed(failure(job)),
        Some((_, "CANCELLED")) if task_status.is_claimed => Outcome::Canceled,
        Some((_, "OUT_OF_MEMORY")) => {
            Outcome::OutOfMemory { status: 137, cause: usage.out_of_swap.clone() }
        }
        _ => {
            let as_exit = |RunnerExit { status, was_signaled, oom_kills }| Exit {
                status: Ok(status),
                was_signaled,
                oom_kills,
            };
            let fault = |status| runner_fault(status, &task_status.log.report, &task_status.errors);
            let ending = is_canceled.then_some(Ending::Canceled);
            outcome(task_status.exit.map(as_exit), ending, (&task_status.log.report, usage), fault)
        }
    }
}
