//! Following this server's pods through one watch of their namespace.
//!
//! An attempt's Job is its record, and stays until the attempt's end is stored.

use std::{
    collections::BTreeMap,
    mem::{Discriminant, discriminant},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use kube::{
    Api,
    api::{DeleteParams, ListParams, Preconditions},
    runtime::watcher,
};

use super::{
    manifest::{FixedNodeSetup, attempt_of},
    seen::{TaskPod, is_larger_than_every_node},
};
use crate::{
    engine::{
        EngineError,
        cluster::{ActiveJob, Driver, JobTable, Pause, Stop},
        kubernetes::{
            cluster::{CallError, Cluster, POLL, RETRY, create, watch},
            jobs::read_report,
            manifest,
            objects::{BatchJob, Event, Pod, Secret},
            progress::{self, End, Progress},
            snapshot::Watched,
        },
        retry::STOP_TIMEOUT,
    },
    host::Locked,
    model::{Attempt, ClusterLimits, NodeSize, Outcome},
    protocol::{AttemptLog, Job, JobReport, Usage},
};

/// How long to wait for the executors' containers to end after the runner's, and then again for the
/// runner's log.
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for a log is short, because every other task waits meanwhile.
const LOG_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_mins(1);
const UNPLACED: &str = "the scheduler has not placed its pod yet";
const UNWATCHED: &str = "the namespace's pods cannot be watched; the server's log says why";
/// How long a first listing of the pods may take before tasks are told of it.
const LISTING_TIME: Duration = Duration::from_secs(10);

pub(crate) struct KubernetesDriver {
    setup: FixedNodeSetup,
    cluster: Cluster,
    namespace: String,
    pods: Arc<Mutex<Watched<TaskPod>>>,
    /// This is locked for the whole of a poll.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_reported_limits: bool,
    waits: BTreeMap<Attempt, Wait>,
    /// The attempts whose Jobs are still to be deleted, once they are forgotten.
    leftovers: Vec<Attempt>,
    has_listed_jobs: bool,
    /// Why the latest Job could not be made, and when. No other is tried for a while.
    refusal: Option<(String, Instant)>,
}

/// How long an attempt has been at its present stage.
struct Wait {
    stage: Option<Discriminant<Progress>>,
    since: Instant,
    job_checked_at: Instant,
    /// Set once the Job is deleted, with the log that its pod had by then.
    stopping: Option<(Outcome, AttemptLog, Instant)>,
}

impl Wait {
    fn new() -> Self {
        Self { stage: None, since: Instant::now(), job_checked_at: Instant::now(), stopping: None }
    }
}

type Ending = Option<(Outcome, AttemptLog)>;

fn unlogged(outcome: Outcome) -> Ending {
    Some((outcome, AttemptLog::default()))
}

impl KubernetesDriver {
    /// If the cluster cannot be reached, the driver keeps trying and ends nothing meanwhile.
    pub(crate) fn open(setup: FixedNodeSetup) -> Result<Self, EngineError> {
        let cluster = Cluster::connect(setup.settings.context.as_deref())?;
        let namespace = setup.settings.namespace.as_deref();
        let namespace = namespace.unwrap_or(cluster.client.default_namespace()).to_owned();
        let pods = Arc::<Mutex<Watched<TaskPod>>>::default();
        let (own, watched) =
            (watcher::Config::default().labels(&setup.selector()), Arc::clone(&pods));
        let updater =
            move |change: &mut dyn FnMut(&mut Watched<TaskPod>)| change(&mut watched.locked());
        cluster.runtime.spawn(watch(cluster.api::<Pod>(&namespace), own, TaskPod::new, updater));
        Ok(Self { setup, cluster, namespace, pods, state: Mutex::default() })
    }

    fn jobs(&self) -> Api<BatchJob> {
        self.cluster.api(&self.namespace)
    }

    fn pod_of(&self, attempt: Attempt) -> Option<TaskPod> {
        self.pods.locked().objects.values().find(|pod| pod.attempt == Some(attempt)).cloned()
    }

    /// Makes whichever of the Job and its Secret an earlier call or server has not.
    fn submit(&self, attempt: Attempt, work: &Job) -> Result<Ending, CallError> {
        let both = manifest::document(work).and_then(|it| Ok((it, self.setup.job(attempt, work)?)));
        let (document, manifest) = match both {
            Ok(both) => both,
            Err(fault) => return Ok(unlogged(Outcome::NotStarted(fault))),
        };
        // A quota is checked before the name is, so a second `create` can be refused for it.
        let job = match self.cluster.call(self.jobs().get_opt(&self.setup.job_name(attempt)))? {
            Some(job) => job,
            None => self.cluster.call(create(self.jobs(), &manifest))?,
        };
        let is_running = self.pod_of(attempt).is_some_and(|pod| {
            matches!(pod.progress, Progress::Starting | Progress::Running(_) | Progress::Over(_))
        });
        let secrets = self.cluster.api::<Secret>(&self.namespace);
        match self.cluster.call(create(secrets, &manifest::secret(&job, document))) {
            Err(error) if error.code != CallError::CONFLICT && !is_running => Err(error),
            _ => Ok(None),
        }
    }

    fn submit_if_new(&self, job: &ActiveJob, jobs: &JobTable, state: &mut State) -> Ending {
        let (attempt, work) = (job.wanted.attempt, job.work.as_ref()?);
        state.refusal.take_if(|(_, at)| at.elapsed() > RETRY);
        if state.refusal.is_none() {
            match self.submit(attempt, work) {
                Ok(ending) => {
                    jobs.mark_submitted(attempt);
                    return ending;
                }
                Err(error) => {
                    let reason = format!("Kubernetes did not take its Job: {error}");
                    if error.is_invalid() {
                        return unlogged(Outcome::NotStarted(reason));
                    }
                    state.refusal = Some((reason, Instant::now()));
                }
            }
        }
        state.refusal.iter().for_each(|(reason, _)| jobs.mark_pending(attempt, reason));
        None
    }

    fn follow(
        &self,
        job: &ActiveJob,
        pod: Option<&TaskPod>,
        jobs: &JobTable,
        wait: &mut Wait,
    ) -> Result<Ending, CallError> {
        let (attempt, stage) = (job.wanted.attempt, pod.map(|pod| discriminant(&pod.progress)));
        if std::mem::replace(&mut wait.stage, stage) != stage {
            wait.since = Instant::now();
        }
        // A retry must not run beside this attempt.
        if let Some((.., since)) = &wait.stopping {
            let is_over = pod.is_none_or(|pod| pod.has_stopped) || since.elapsed() > STOP_TIMEOUT;
            return Ok(wait.stopping.take_if(|_| is_over).map(|(outcome, log, _)| (outcome, log)));
        }
        let Some(pod) = pod else { return self.follow_without_pod(job, jobs, wait) };
        if pod.node.is_some() {
            jobs.mark_started(attempt);
        }
        let waited = wait.since.elapsed();
        let outcome = match (&pod.progress, pod.progress.end_after(waited, self.setup.deadline)) {
            (_, Some(end @ End::Exited { container, .. })) => {
                return Ok(self.conclude(pod, end, container, waited));
            }
            _ if job.stop == Some(Stop::Always) => Outcome::Canceled,
            (Progress::Over(_), _) if pod.node.is_none() && job.stop.is_some() => Outcome::Canceled,
            (Progress::Unplaced(_), _) if job.stop.is_some() => {
                // The deletion is refused if the pod has been given a node since it was seen.
                let unchanged = Preconditions { resource_version: pod.version.clone(), uid: None };
                let options = DeleteParams::default().preconditions(unchanged);
                self.cluster
                    .call(self.cluster.api::<Pod>(&self.namespace).delete(&pod.name, &options))?;
                Outcome::Canceled
            }
            (Progress::Unplaced(Some(reason)), Some(_)) if is_larger_than_every_node(reason) => {
                let size = NodeSize::of(&job.wanted.request);
                Outcome::NotStarted(format!(
                    "with {size}, and {} of disk, it is larger than every node of the cluster: {reason}",
                    job.wanted.request.disk
                ))
            }
            (Progress::Unplaced(reason), _) => {
                jobs.mark_pending(attempt, reason.as_deref().unwrap_or(UNPLACED));
                return Ok(None);
            }
            (_, Some(end)) => progress::outcome(end, &JobReport::default(), "", &Usage::default()),
            (_, None) => return Ok(None),
        };
        let log = pod.node.as_ref().map(|_| self.log_of(pod)).unwrap_or_default();
        self.delete_job(attempt)?;
        wait.stopping = Some((outcome, log, Instant::now()));
        Ok(None)
    }

    /// An executor's kill for memory shows only once all the pod's containers have ended.
    fn conclude(&self, pod: &TaskPod, end: End, container: &str, waited: Duration) -> Ending {
        if !pod.has_stopped && !pod.is_deleted && waited < WIND_DOWN_TIMEOUT {
            return None;
        }
        let (report, errors) =
            match read_report(&self.cluster, &self.namespace, &pod.name, container, LOG_LIMIT) {
                Ok(read) => read,
                Err(error) if !error.is_refusal() && waited < WIND_DOWN_TIMEOUT * 2 => return None,
                Err(error) => {
                    let note =
                        format!("the runner's report cannot be read from its pod's log: {error}");
                    (JobReport { notes: vec![note.clone()], ..JobReport::default() }, note)
                }
            };
        let log = with_measurements(pod, report);
        Some((progress::outcome(end, &log.report, &errors, &log.usage), log))
    }

    /// The pod has gone, or has not come. Its Job is asked about ever more seldom.
    fn follow_without_pod(
        &self,
        job: &ActiveJob,
        jobs: &JobTable,
        wait: &mut Wait,
    ) -> Result<Ending, CallError> {
        let attempt = job.wanted.attempt;
        let interval = (wait.since.elapsed() / 2).clamp(RETRY, LONGEST_CHECK_INTERVAL);
        if job.stop.is_none() && (job.work.is_some() || wait.job_checked_at.elapsed() < interval) {
            return Ok(None);
        }
        wait.job_checked_at = Instant::now();
        let name = self.setup.job_name(attempt);
        let status =
            self.cluster.call(self.jobs().get_opt(&name))?.map(|it| it.status.unwrap_or_default());
        // The watch may only be behind.
        if self.pod_of(attempt).is_some() {
            return Ok(None);
        }
        Ok(match status {
            Some(status) if status.succeeded > Some(0) => {
                let notes = vec!["its pod was removed before its report could be read".to_owned()];
                let report = JobReport { notes, ..JobReport::default() };
                Some((Outcome::Exited(0), AttemptLog { report, ..AttemptLog::default() }))
            }
            _ if job.stop.is_some() => {
                self.delete_job(attempt).map(|()| unlogged(Outcome::Canceled))?
            }
            Some(status) if status.failed <= Some(0) => match self.why_no_pod(&name) {
                Some(why) if why.contains("is forbidden") && !why.contains("exceeded quota") => {
                    unlogged(Outcome::NotStarted(why))
                }
                why => {
                    jobs.mark_pending(attempt, why.as_deref().unwrap_or("its Job has no pod yet"));
                    None
                }
            },
            _ => unlogged(Outcome::Lost),
        })
    }

    /// The Job controller's words, less the name of the pod, which differs at each of its tries.
    fn why_no_pod(&self, job: &str) -> Option<String> {
        let own =
            ListParams::default().fields(&format!("involvedObject.name={job},reason=FailedCreate"));
        let events =
            self.cluster.call(self.cluster.api::<Event>(&self.namespace).list(&own)).ok()?;
        let message = events.items.into_iter().next_back()?.message?;
        Some(
            message
                .split_once("\" is ")
                .map_or(message.clone(), |(_, why)| format!("its pod is {why}")),
        )
    }

    /// The pod's log so far.
    fn log_of(&self, pod: &TaskPod) -> AttemptLog {
        let read = |container| {
            read_report(&self.cluster, &self.namespace, &pod.name, container, LOG_LIMIT).ok()
        };
        with_measurements(pod, pod.progress.live_report(|container| Some(read(container)?.0)))
    }

    /// The Job's pod and its Secret go with it.
    fn delete_job(&self, attempt: Attempt) -> Result<(), CallError> {
        let name = self.setup.job_name(attempt);
        match self.cluster.call(self.jobs().delete(&name, &DeleteParams::background())) {
            Err(error) if error.code != CallError::NOT_FOUND => Err(error),
            _ => Ok(()),
        }
    }

    fn remove_leftovers(&self, jobs: &JobTable, state: &mut State) -> Result<(), CallError> {
        if !state.has_listed_jobs {
            let own = ListParams::default().labels(&self.setup.selector());
            let listed = self.cluster.call(self.jobs().list_metadata(&own))?;
            state.leftovers.extend(listed.iter().filter_map(attempt_of));
            state.has_listed_jobs = true;
        }
        while let Some(at) = state.leftovers.iter().position(|&it| jobs.is_forgotten(it)) {
            self.delete_job(state.leftovers[at])?;
            state.leftovers.swap_remove(at);
        }
        Ok(())
    }
}

fn with_measurements(pod: &TaskPod, mut report: JobReport) -> AttemptLog {
    let place = |node| format!("Kubernetes ran it as the pod {} on {node}", pod.name);
    report.place = pod.node.as_ref().map(place);
    let usage =
        Usage { peak_memory: report.executor_memory, excludes_cache: true, ..Usage::default() };
    AttemptLog { report, usage }
}

impl Driver for KubernetesDriver {
    fn poll(&self, jobs: &JobTable) -> Pause {
        let state = &mut *self.state.locked();
        // A user of one namespace may not list the nodes.
        if !std::mem::replace(&mut state.has_reported_limits, true) {
            jobs.report_limits(Ok(ClusterLimits::default()));
        }
        let watched = self.pods.locked();
        let by_attempt =
            watched.objects.values().filter_map(|pod| Some((pod.attempt?, pod.clone())));
        let pods: Option<BTreeMap<_, _>> = watched.is_fresh.then(|| by_attempt.collect());
        drop(watched);
        let mut failure = pods.as_ref().and_then(|_| self.remove_leftovers(jobs, state).err());
        for job in jobs.active() {
            let attempt = job.wanted.attempt;
            let mut wait = state.waits.remove(&attempt).unwrap_or_else(Wait::new);
            let ending = match &pods {
                None => {
                    if wait.since.elapsed() > LISTING_TIME {
                        jobs.mark_pending(attempt, UNWATCHED);
                    }
                    None
                }
                Some(pods) => {
                    let refused = job.stop.is_none().then(|| self.submit_if_new(&job, jobs, state));
                    refused.flatten().or_else(|| {
                        let followed = self.follow(&job, pods.get(&attempt), jobs, &mut wait);
                        followed.map_err(|error| failure = Some(error)).ok()?
                    })
                }
            };
            match ending {
                Some((outcome, log)) => {
                    jobs.end(attempt, outcome, log);
                    state.leftovers.push(attempt);
                }
                None => drop(state.waits.insert(attempt, wait)),
            }
        }
        let failure = failure.filter(|error| error.code != CallError::CONFLICT);
        let pause = failure.inspect(|error| tracing::warn!("Kubernetes: {error}"));
        let pause = pause.map_or(POLL, |_| LISTING_TIME);
        Pause { least: pause, most: pause }
    }

    fn live_log(&self, attempt: Attempt) -> AttemptLog {
        self.pod_of(attempt).map(|pod| self.log_of(&pod)).unwrap_or_default()
    }

    fn clean_up(&self, jobs: &JobTable) {
        let state = &mut *self.state.locked();
        if !state.leftovers.is_empty()
            && let Err(error) = self.remove_leftovers(jobs, state)
        {
            tracing::warn!("cannot delete the Jobs that have ended: {error}");
        }
    }
}
