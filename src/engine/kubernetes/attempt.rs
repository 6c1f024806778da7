//! One attempt at a TES task, from making its scratch to removing it.
//!
//! The attempt's Job is its record, and stays until the attempt's end is stored. A server that
//! restarts therefore finds the attempt where it is, and never runs it twice.

use std::{
    mem::{discriminant, replace},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    cluster::{CallError, RETRY, create},
    handle::{Handle, Observation, OwnPod},
    manifest,
    manifest::Placement,
    objects::{BatchJob, Secret},
    progress,
    progress::{End, Progress},
    shared::Shared,
};
use crate::{
    engine::{
        Work,
        retry::{AGENT_TIMEOUT, NO_AGENT, STOP_TIMEOUT, retry_while},
    },
    host::Locked,
    model::{Fact, Outcome, Start, TaskScratch},
    protocol::{
        AgentError, AttemptLog, Job, JobReport, MemoryAllocation, RunningTask, ScratchAllocation,
        Usage,
    },
};

/// How long to wait for the executors' containers to end after the runner's, and for the runner's
/// log.
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(30);
/// Where on a node's shared scratch the boot script has put the kubelet's folder for each pod.
const PODS_ON_SCRATCH: &str = "var/lib/kubelet/pods";
/// The timeout for a running task's log is short, because a user is waiting for it.
const LIVE_LIMIT: Duration = Duration::from_secs(2);

/// Returns once nothing is left of the attempt but its Job.
pub(super) fn run(
    shared: &Shared,
    handle: &Handle,
    start: &Start,
    work: &Work,
) -> (Outcome, AttemptLog) {
    let Work::Job(job) = work else {
        return (
            Outcome::NotStarted("Kubernetes runs only tasks with images".to_owned()),
            Default::default(),
        );
    };
    let context = AttemptContext { shared, handle, start, job };
    let followed = context.submit().and_then(|()| context.follow());
    // A held task must be released before it can end.
    let has_exited = matches!(followed, Ok(End::Exited { .. }));
    if !has_exited {
        shared.agent.abandon(start.node, start.attempt);
    }
    let usage = context.leave(if has_exited { AGENT_TIMEOUT } else { Duration::ZERO });
    let (has_agent, mut usage) = (usage.is_some(), usage.unwrap_or_default());
    let (mut report, errors) = context.final_report();
    let followed = match followed {
        Ok(end @ End::Exited { .. }) => Ok(context.await_last_status().unwrap_or(end)),
        // The pod has gone already, and the Job is the only record of the success.
        Err(Outcome::Exited(_)) => followed,
        _ => {
            context.remove_pod();
            followed
        }
    };
    let is_clean = match start.scratch {
        TaskScratch::Own(scratch) if has_agent => shared.agent.remove_scratch(scratch.id).is_ok(),
        TaskScratch::Shared(_) if has_agent => {
            shared.agent.remove_task_volume(start.node, start.attempt).is_ok()
        }
        _ => has_agent,
    };
    if !is_clean {
        // Whatever is left is deleted with the node.
        (shared.report)(Fact::Unusable(start.node));
    }
    let is_kubelets_disk = matches!(followed, Ok(End::EvictedForDisk(_)))
        || !matches!(start.scratch, TaskScratch::Own(_));
    usage.was_preempted |= followed
        .as_ref()
        .is_ok_and(|end| progress::was_ended_for_node(end, start, &report, &usage));
    let outcome =
        followed.map_or_else(|it| it, |end| progress::outcome(end, &report, &errors, &usage));
    if is_kubelets_disk && matches!(outcome, Outcome::OutOfDisk { .. }) {
        // The kubelet will reject every pod for minutes, but its taint may appear only after the
        // retry is placed.
        (shared.report)(Fact::Unusable(start.node));
    }
    let is_unwatched = has_exited && !has_agent;
    report.notes.extend(is_unwatched.then(|| NO_AGENT.to_owned()));
    let outcome = match outcome {
        // With no agent the task's scratch could not grow, which may be why it failed.
        Outcome::Exited(1..) | Outcome::RunnerFailed(_) if is_unwatched => Outcome::Lost,
        outcome => outcome,
    };
    (outcome, AttemptLog { report, usage })
}

pub(super) fn live_log(shared: &Shared, handle: &Handle) -> AttemptLog {
    let report = handle.last_pod().map(|pod| {
        let read = |container| Some(shared.read_report(&pod.name, container, LIVE_LIMIT).ok()?.0);
        pod.progress.live_report(read)
    });
    let report = report.unwrap_or_default();
    AttemptLog { report, ..AttemptLog::default() }
}

struct AttemptContext<'a> {
    shared: &'a Shared,
    handle: &'a Handle,
    start: &'a Start,
    job: &'a Job,
}

impl AttemptContext<'_> {
    fn check_not_stopped(&self) -> Result<(), Outcome> {
        self.handle.forced_outcome().map_or(Ok(()), Err)
    }

    fn placement_deadline(&self) -> Duration {
        self.shared.config.setup.placement_deadline
    }

    /// Repeats a call until it succeeds, it has been refused for too long, or the attempt is
    /// stopped.
    fn call_with_retries<T>(&self, call: impl Fn() -> Result<T, CallError>) -> Result<T, Outcome> {
        let (began, refused) = (Instant::now(), |it| format!("Kubernetes refused its Job: {it}"));
        let mut is_logged = false;
        loop {
            let reply = call();
            if let Some(error) = reply.as_ref().err().filter(|_| !replace(&mut is_logged, true)) {
                tracing::warn!("a call about the Job {} failed: {error}", self.handle.job());
            }
            match reply {
                Ok(reply) => return Ok(reply),
                Err(error) if error.is_invalid() => {
                    return Err(Outcome::NotStarted(refused(error)));
                }
                // A pod that an earlier server started must not get a retry beside it.
                Err(error)
                    if error.is_refusal()
                        && began.elapsed() > self.placement_deadline()
                        && self.handle.last_pod().is_none() =>
                {
                    return Err(Outcome::StartFailed(refused(error)));
                }
                Err(_) => self.check_not_stopped().map(|()| thread::sleep(RETRY))?,
            }
        }
    }

    fn find_job(&self) -> Result<Option<BatchJob>, Outcome> {
        self.call_with_retries(|| {
            self.shared.cluster.call(self.shared.jobs().get_opt(self.handle.job()))
        })
    }

    fn submit(&self) -> Result<(), Outcome> {
        let cluster = &self.shared.cluster;
        let document = manifest::document(self.job).map_err(Outcome::NotStarted)?;
        let job = match self.find_job()? {
            Some(job) => job,
            None => {
                let (manifest, jobs) = (self.prepare()?, self.shared.jobs());
                self.call_with_retries(|| match cluster.call(create(jobs.clone(), &manifest)) {
                    Err(error) if error.code == CallError::CONFLICT => {
                        cluster.call(jobs.get(self.handle.job()))
                    }
                    created => created,
                })?
            }
        };
        let secrets = cluster.api::<Secret>(&self.shared.config.namespace);
        let secret = manifest::secret(&job, document);
        self.call_with_retries(|| match cluster.call(create(secrets.clone(), &secret)) {
            Err(error) if error.code != CallError::CONFLICT => Err(error),
            _ => Ok(()),
        })
    }

    fn prepare(&self) -> Result<Value, Outcome> {
        let Self { shared, start, job, .. } = self;
        self.handle.observe();
        self.check_not_stopped()?;
        let name = shared.snapshot.locked().node(start.node).map(|node| node.name.clone());
        let name = name.ok_or_else(|| self.lose_node())?;
        let is_wanted = || self.handle.is_wanted();
        let folder = retry_while(self.placement_deadline(), is_wanted, || self.make_folder());
        self.check_not_stopped()?;
        let folder = folder.map_err(|error| Outcome::StartFailed(error.0))?;
        let placement = Placement { node_name: &name, folder: folder.as_deref() };
        manifest::job(start, job, &placement, &shared.config).map_err(Outcome::NotStarted)
    }

    /// Makes the attempt's volume or its own scratch, if it is to have either.
    fn make_folder(&self) -> Result<Option<PathBuf>, AgentError> {
        let Start { attempt, node, scratch, .. } = *self.start;
        let agent = &self.shared.agent;
        let own = match scratch {
            TaskScratch::Own(own) => Some(agent.make_scratch(node, own)?),
            TaskScratch::None | TaskScratch::Shared(_) => None,
        };
        let volume = scratch.id().map(|id| agent.make_task_volume(node, id, attempt));
        Ok(volume.transpose()?.flatten().or(own))
    }

    fn lose_node(&self) -> Outcome {
        (self.shared.report)(Fact::Unusable(self.start.node));
        Outcome::Lost
    }

    fn follow(&self) -> Result<End, Outcome> {
        let deadline = self.placement_deadline();
        let (mut stage, mut since, mut last_job_check) = (None, Instant::now(), Instant::now());
        let mut is_entered = false;
        let mut enter = |uid: &str| is_entered = is_entered || self.enter(uid).is_ok();
        loop {
            let Observation { has_node, node_rejects_pods, is_scheduler_behind, pod } =
                self.handle.observe();
            let present = pod.as_ref().map(|pod| discriminant(&pod.progress));
            let is_queued = is_scheduler_behind
                && matches!(pod, Some(OwnPod { progress: Progress::Unplaced(_), .. }));
            if replace(&mut stage, present) != present || is_queued {
                since = Instant::now();
            }
            let end = pod.as_ref().and_then(|it| it.progress.end_after(since.elapsed(), deadline));
            match (end, pod) {
                (Some(end @ End::Exited { .. }), _) => return Ok(end),
                _ if !self.handle.is_wanted() => self.check_not_stopped()?,
                // A task that may not run twice must not count as lost before it has run once.
                (Some(_), Some(OwnPod { progress: Progress::Unplaced(_), .. }))
                    if self.start.request.forbids_restart =>
                {
                    return Err(Outcome::StartFailed("other pods took its room".to_owned()));
                }
                (Some(end), _) => return Ok(end),
                (_, Some(_)) if !has_node => return Err(self.lose_node()),
                (_, Some(OwnPod { progress: Progress::Unplaced(Some(_)), .. }))
                    if node_rejects_pods =>
                {
                    return Err(self.lose_node());
                }
                // The kubelet reports a running container a second or more late, and a task can
                // fill its disk in less. The pod's cgroup exists before any container.
                (
                    _,
                    Some(OwnPod {
                        uid, progress: Progress::Preparing | Progress::Starting, ..
                    }),
                ) => enter(&uid),
                (_, Some(OwnPod { uid, progress: Progress::Running(_), .. })) => {
                    self.mark_started();
                    enter(&uid);
                }
                // The pod may have succeeded, and gone with its node, while no server was running.
                (_, None) if !has_node || last_job_check.elapsed() > RETRY => {
                    last_job_check = Instant::now();
                    match self.without_pod(since.elapsed() > deadline)? {
                        Some(outcome @ Outcome::Exited(_)) => return Err(outcome),
                        _ if !has_node => return Err(self.lose_node()),
                        Some(outcome) => return Err(outcome),
                        None => {}
                    }
                }
                _ => {}
            }
        }
    }

    /// Enters the pod with the node's agent. This is safe to repeat.
    fn enter(&self, uid: &str) -> Result<(), AgentError> {
        let Start { attempt, node, scratch, .. } = *self.start;
        let folder = match scratch {
            TaskScratch::Own(_) => PathBuf::new(),
            TaskScratch::None | TaskScratch::Shared(_) => Path::new(PODS_ON_SCRATCH).join(uid),
        };
        let allocation =
            Some(ScratchAllocation { disk: self.start.request.disk, folder, has_runner: true });
        let task = RunningTask {
            attempt,
            node,
            scratch: scratch.id(),
            cgroup: None,
            allocation,
            memory: MemoryAllocation::of(self.start),
        };
        self.shared.agent.enter_pod(task, uid)
    }

    /// What the agent measured of the attempt, unless it does not answer within `timeout`.
    fn leave(&self, timeout: Duration) -> Option<Usage> {
        let (agent, attempt) = (&self.shared.agent, self.start.attempt);
        if !self.shared.is_ready(self.start.node) {
            return None;
        }
        // The agent forgets the attempt as it answers `leave`, so that answer cannot be had twice.
        let seen = retry_while(timeout, || self.handle.is_wanted(), || agent.usage(attempt));
        agent.leave(attempt).or(seen).ok()
    }

    fn mark_started(&self) {
        self.shared.state.locked().attempts.mark_started(self.start.attempt);
    }

    /// The outcome, if the Job's pod has gone or is not coming.
    fn without_pod(&self, is_overdue: bool) -> Result<Option<Outcome>, Outcome> {
        let Some(job) = self.find_job()? else { return Ok(Some(Outcome::Lost)) };
        let status = job.status.unwrap_or_default();
        // The watch may only be behind.
        if self.handle.observe().pod.is_some() {
            return Ok(None);
        }
        let (name, namespace) = (self.handle.job(), &self.shared.config.namespace);
        Ok(match status {
            _ if status.succeeded > Some(0) => Some(Outcome::Exited(0)),
            _ if status.failed > Some(0) => Some(Outcome::Lost),
            _ => is_overdue.then(|| {
                Outcome::StartFailed(format!(
                    "Kubernetes made no pod for the Job {name}, as when a quota or a policy forbids \
                     it; `kubectl events -n {namespace} --for job/{name}` says why"
                ))
            }),
        })
    }

    /// The runner's report, and the last other line in its log.
    fn final_report(&self) -> (JobReport, String) {
        let deadline = Instant::now() + WIND_DOWN_TIMEOUT;
        loop {
            let pod = self.handle.last_pod();
            let (name, container, is_final) = match pod.map(|pod| (pod.name, pod.progress)) {
                Some((name, Progress::Over(End::Exited { container, .. }))) => {
                    (name, container, true)
                }
                Some((name, Progress::Running(container))) => (name, container, false),
                _ => return Default::default(),
            };
            match self.shared.read_report(
                &name,
                container,
                if is_final { WIND_DOWN_TIMEOUT } else { LIVE_LIMIT },
            ) {
                Ok(report_and_errors) => return report_and_errors,
                Err(_) if is_final && Instant::now() < deadline => thread::sleep(RETRY),
                Err(error) => {
                    let note =
                        format!("the runner's report cannot be read from its pod's log: {error}");
                    return (JobReport { notes: vec![note.clone()], ..JobReport::default() }, note);
                }
            }
        }
    }

    /// An executor's OOM kill shows only after the runner's end, and an eviction only once all
    /// containers have ended. A pod that does not get that far in time is removed.
    fn await_last_status(&self) -> Option<End> {
        let deadline = Instant::now() + WIND_DOWN_TIMEOUT;
        while Instant::now() < deadline {
            match self.handle.observe().pod? {
                OwnPod { is_alive: false, progress: Progress::Over(end), .. } => return Some(end),
                OwnPod { is_alive: false, .. } => return None,
                _ => {}
            }
        }
        self.remove_pod();
        None
    }

    /// Deletes the Job too, because a pod that has not been seen yet may still come.
    fn remove_pod(&self) {
        // What a canceled attempt leaves is deleted once its end is stored.
        self.shared.delete_job(self.handle.job(), || self.handle.is_wanted());
        let began = Instant::now();
        while self.handle.observe().pod.is_some_and(|pod| pod.is_alive) {
            if began.elapsed() > STOP_TIMEOUT {
                return (self.shared.report)(Fact::Unusable(self.start.node));
            }
        }
    }
}
