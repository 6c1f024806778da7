//! One attempt at a TES task, from its scratch to its outcome, whichever server began it.

use std::{
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use super::{
    commands,
    commands::Submission,
    rows::{JobRow, Phase},
    shared::{ActiveAttempt, Shared},
    sharing,
    snapshot::ClusterSnapshot,
};
use crate::{
    engine::{
        outcome::{StopReason, outcome, runner_fault},
        retry::{AGENT_TIMEOUT, NO_AGENT, STOP_TIMEOUT, retry_while},
    },
    host::{Locked, keeper::Exit},
    model::{Fact, Outcome, Start, TaskScratch},
    protocol::{
        AgentError, Job,
        slurm::{RunnerExit, SlurmCommand, SlurmTaskStatus},
    },
    task::Reservation,
    units::Bytes,
};

/// How often a running attempt's log is fetched from its node.
const LOG_INTERVAL: Duration = Duration::from_secs(3);
/// How often an attempt checks whether it is canceled while Slurm does not answer.
const CANCEL_POLL: Duration = Duration::from_secs(1);

pub(super) struct AttemptContext<'a> {
    pub shared: &'a Shared,
    pub start: Start,
    pub job: Box<Job>,
}

/// How following the batch job ended.
enum End {
    /// The job is over. This is its last row, unless Slurm has forgotten it or never had it.
    Over(Option<Box<JobRow>>),
    /// No job was submitted.
    Unstarted(Outcome),
    /// The attempt has been given up, because its node failed or its job would not end.
    Abandoned,
}

impl AttemptContext<'_> {
    pub(super) fn run(&self) -> Outcome {
        let prepared =
            retry_while(self.shared.placement_deadline, || self.is_wanted(), || self.prepare());
        let end = match prepared {
            Ok(status) if status.is_finished => End::Over(None),
            Ok(status) if !status.is_claimed && self.lacks_reservation(&status) => {
                (self.shared.report)(Fact::Unusable(self.start.node));
                let reason =
                    "the node's agent is of an earlier release, which cannot right-size tasks";
                End::Unstarted(Outcome::StartFailed(reason.to_owned()))
            }
            Ok(status) => {
                // Rounding up could make the jobs of a full node more than Slurm lets onto it.
                let in_mib = |it: Reservation| Reservation {
                    memory: Bytes::mib(it.memory.get() >> 20),
                    ..it
                };
                let room = status
                    .reserved
                    .map(in_mib)
                    .unwrap_or(Reservation::in_full(&self.start.request));
                self.follow((!status.is_claimed).then_some(room))
            }
            // An earlier server may have submitted the job, which then runs without the agent.
            Err(AgentError(reason)) => match self.follow(None) {
                End::Over(None) => End::Unstarted(Outcome::StartFailed(reason)),
                end => end,
            },
        };
        let timeout = match end {
            End::Over(_) => AGENT_TIMEOUT,
            End::Unstarted(_) => Duration::ZERO,
            End::Abandoned => {
                let name = self.shared.reader.names.job(self.start.attempt);
                self.shared.state.locked().abandoned.insert(name);
                return Outcome::Lost;
            }
        };
        let status = self.finish(timeout);
        let is_canceled = self.update(|active| active.canceled_at.is_some()).unwrap_or(false);
        match (end, status) {
            (End::Unstarted(outcome), _) => outcome,
            // A task that may not run twice must not count as lost before it has run once.
            (End::Over(_), Some(status))
                if self.start.request.forbids_restart && !status.is_claimed && !is_canceled =>
            {
                Outcome::StartFailed("its job did not get the room that was kept for it".to_owned())
            }
            (End::Over(job), Some(status)) => outcome_of_job(job.as_deref(), &status, is_canceled),
            (End::Over(Some(job)), None) if job.state == "COMPLETED" => Outcome::Exited(0),
            // With no agent the task's scratch could not grow, which may be why it failed.
            _ => Outcome::Lost,
        }
    }

    /// Whether the job would have to ask Slurm for more than was kept for it.
    fn lacks_reservation(&self, status: &SlurmTaskStatus) -> bool {
        let in_full = Reservation::in_full(&self.start.request);
        status.reserved.is_none() && self.start.reserved.is_some_and(|it| it != in_full)
    }

    /// Whether the attempt and its node are still there, and it is not canceled.
    fn is_wanted(&self) -> bool {
        let has_node = self.shared.state.locked().nodes.contains_key(&self.start.node);
        has_node && self.update(|active| active.canceled_at.is_none()) == Some(true)
    }

    /// Prepares the attempt on its node, unless that has been done.
    fn prepare(&self) -> Result<SlurmTaskStatus, AgentError> {
        let Start { attempt, node, scratch, .. } = self.start;
        if let Some(status) = self.ask(SlurmCommand::Status(attempt))? {
            return Ok(status);
        }
        if let TaskScratch::Own(own) = scratch {
            self.shared.agent.make_scratch(node, own)?;
        }
        let (scratch, user) = (scratch.id(), self.shared.reader.names.user);
        let status =
            self.ask(SlurmCommand::Prepare { attempt, scratch, user, job: self.job.clone() });
        status.map(Option::unwrap_or_default)
    }

    /// Cleans up, and returns the attempt's status on its node. Returns `None` if the agent does
    /// not answer.
    fn finish(&self, timeout: Duration) -> Option<SlurmTaskStatus> {
        let Start { attempt, node, scratch, .. } = self.start;
        let mut seen = None;
        let finished = retry_while(
            timeout,
            || self.is_wanted(),
            || {
                let finished = self.ask(SlurmCommand::Finish(attempt));
                let status =
                    finished.clone().or_else(|_| self.ask(SlurmCommand::Status(attempt)))?;
                // The node records the result before it cleans up, so a failed clean-up does not
                // change the result.
                let is_final = seen.insert(status.unwrap_or_default()).is_finished;
                finished.map(|_| true).or_else(|error| is_final.then_some(false).ok_or(error))
            },
        );
        let is_clean = finished == Ok(true)
            && match scratch {
                TaskScratch::Own(own) => self.shared.agent.remove_scratch(own.id).is_ok(),
                TaskScratch::None | TaskScratch::Shared(_) => true,
            };
        if !is_clean {
            // Whatever is left is deleted with the node.
            (self.shared.report)(Fact::Unusable(node));
        }
        if seen.is_none() {
            self.update(|active| active.log.report.notes.push(NO_AGENT.to_owned()));
        }
        seen
    }

    /// Submits a batch job of the size `to_submit` unless Slurm has it already, and returns when it
    /// is over.
    fn follow(&self, mut to_submit: Option<Reservation>) -> End {
        let name = self.shared.reader.names.job(self.start.attempt);
        let (mut waiting_since, mut log_due) = (Instant::now(), Instant::now());
        let (mut refused_since, mut shared_refusal) = (None, None);
        while let Some((snapshot, is_canceled)) = self.next_snapshot() {
            let rows = snapshot.own_jobs_called(&name);
            let live: Vec<&JobRow> =
                rows.clone().filter(|job| job.phase() != Phase::Over).collect();
            let is_open =
                snapshot.nodes.get(&self.start.node).is_some_and(|node| !node.is_closed());
            to_submit.take_if(|_| rows.clone().next().is_some() || !is_open || is_canceled);
            if let Some(room) = to_submit {
                let is_shared =
                    shared_refusal.is_none() && snapshot.sharing.takes(self.start.node, room.cpus);
                let since = *refused_since.get_or_insert_with(Instant::now);
                match self.submit(&name, room, is_shared) {
                    Ok(()) => {
                        (to_submit, waiting_since) = (None, Instant::now());
                        // Only now is the partition known to be at fault, and not the task.
                        if let Some(error) = shared_refusal.take() {
                            tracing::warn!(
                                "{error}; tasks get whole cpus until the server is restarted"
                            );
                            self.shared.state.locked().may_share = false;
                        }
                    }
                    Err(error) if is_shared && commands::is_permanent_refusal(&error) => {
                        shared_refusal = Some(error);
                    }
                    Err(error) if commands::is_permanent_refusal(&error) => {
                        return End::Unstarted(Outcome::NotStarted(error.to_string()));
                    }
                    Err(error) if since.elapsed() > self.shared.placement_deadline => {
                        // A submission that timed out may have been taken.
                        self.shared.state.locked().abandoned.insert(name);
                        return End::Unstarted(Outcome::StartFailed(error.to_string()));
                    }
                    Err(error) => {
                        self.update(|active| active.log.report.notes = vec![error.to_string()]);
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
                // A failed cancel is tried again with the next snapshot.
                live.iter().for_each(|job| drop(self.shared.commands.cancel(&job.id)));
                self.shared.agent.abandon(self.start.node, self.start.attempt);
            } else if is_pending {
                let note = format!("Slurm has job {} pending: {}", job.id, job.reason);
                self.update(|active| active.log.report.notes = vec![note]);
            } else if log_due <= Instant::now() {
                self.mark_started();
                let _ = self.ask(SlurmCommand::Status(self.start.attempt));
                log_due = Instant::now() + LOG_INTERVAL;
            }
        }
        End::Abandoned
    }

    /// Waits for a snapshot that was begun after this call, and also returns whether the attempt is
    /// canceled by then. Returns `None` once the attempt has ended, or has been canceled for too
    /// long.
    fn next_snapshot(&self) -> Option<(Arc<ClusterSnapshot>, bool)> {
        let (now, mut state) = (Instant::now(), self.shared.state.locked());
        loop {
            let active = state.attempts.get(self.start.attempt)?;
            if active.canceled_at.is_some_and(|at| at.elapsed() > STOP_TIMEOUT) {
                return None;
            }
            if let Some(snapshot) = state.snapshot.as_ref().filter(|it| it.asked_at >= now) {
                return Some((Arc::clone(snapshot), active.canceled_at.is_some()));
            }
            let woken = self.shared.changed.wait_timeout(state, CANCEL_POLL);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn submit(&self, name: &str, room: Reservation, is_shared: bool) -> std::io::Result<()> {
        let (Start { attempt, node, request, .. }, reader) = (&self.start, &self.shared.reader);
        let (attempt, node, gpus) = (*attempt, &reader.names.node(*node), request.gpus);
        let partitions =
            if is_shared { &[sharing::PARTITION.to_owned()] } else { &reader.partitions[..] };
        self.shared.commands.submit(&Submission { attempt, name, node, partitions, room, gpus })
    }

    /// Sends a command to the node, and keeps the log that comes with the reply.
    fn ask(&self, command: SlurmCommand) -> Result<Option<SlurmTaskStatus>, AgentError> {
        let status = self.shared.slurm_nodes.ask(self.start.node, command)?;
        if let Some(status) = &status {
            self.update(|active| active.log = status.log.clone());
            if status.is_claimed {
                self.mark_started();
            }
        }
        Ok(status)
    }

    fn mark_started(&self) {
        self.shared.state.locked().attempts.mark_started(self.start.attempt);
    }

    /// Does nothing once the attempt has ended.
    fn update<T>(&self, change: impl FnOnce(&mut ActiveAttempt) -> T) -> Option<T> {
        self.shared.state.locked().attempts.get_mut(self.start.attempt).map(change)
    }
}

/// The runner's own exit or a preemption decides the outcome, unless Slurm caused that exit.
fn outcome_of_job(job: Option<&JobRow>, task: &SlurmTaskStatus, is_canceled: bool) -> Outcome {
    let describe = |job: &JobRow, what: &str| {
        format!("Slurm's job {} {what} {}", job.id, task.errors).trim().to_owned()
    };
    let failure = |job: &JobRow| describe(job, &format!("failed ({}).", job.reason));
    let is_own_end = task.exit.is_some_and(|exit| !exit.was_signaled);
    let usage = &task.log.usage;
    let is_slurms_end = !is_canceled && !is_own_end && !usage.was_preempted;
    match job.filter(|_| is_slurms_end).map(|job| (job, job.state.as_str())) {
        Some((job, "TIMEOUT")) => {
            Outcome::RunnerFailed(describe(job, "reached its partition's time limit."))
        }
        Some((job, "FAILED")) if task.log.report.executors.is_empty() => {
            Outcome::StartFailed(failure(job))
        }
        Some((job, "FAILED")) => Outcome::RunnerFailed(failure(job)),
        Some((_, "CANCELLED")) if task.is_claimed => Outcome::Canceled,
        Some((_, "OUT_OF_MEMORY")) => {
            Outcome::OutOfMemory { status: 137, cause: usage.out_of_swap.clone() }
        }
        _ => {
            let fault = |status| runner_fault(status, &task.log.report, &task.errors);
            let stop_reason = is_canceled.then_some(StopReason::Canceled);
            outcome(task.exit.map(Exit::from), stop_reason, (&task.log.report, usage), fault)
        }
    }
}

impl From<RunnerExit> for Exit {
    fn from(RunnerExit { status, was_signaled, oom_kills }: RunnerExit) -> Self {
        Self { status: Ok(status), was_signaled, oom_kills }
    }
}
