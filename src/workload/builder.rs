//! Turning what a file says of each task into a workload, the same way for every format.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use rustc_hash::FxHashSet;

use super::{Requests, TaskDefaults, Use, Workload, defaults::Defaulted, details::Details};
use crate::{
    task::{Ending, Program, Request, Task, TimeLimit, kind_of},
    tes::FileTask,
    units::{Arch, Bytes, Elapsed, Gpus, Millicores, excerpt},
};

const MAX_TASKS: u64 = 100_000_000;
const MAX_TIME: Duration = Duration::from_secs(3650 * 24 * 3600);
/// Models that stand for any model; the second is how Kubernetes asks for a GPU.
const ANY_GPU: [&str; 2] = ["any", "nvidia.com/gpu"];
/// A file with more kinds than this gains little from sharing their text.
const MAX_SHARED_TEXTS: usize = 4096;
/// Notices that many tasks may cause are left out once there are this many.
const MAX_NOTICES: usize = 20;

/// What a file says of one or more identical tasks.
#[derive(Debug, Default)]
pub(super) struct Entry<'a> {
    pub name: &'a str,
    /// The engine's own label for the kind.
    pub label: Option<&'a str>,
    pub workflow: Option<&'a str>,
    /// The number of tasks, which defaults to 1.
    pub count: Option<u64>,
    pub cpus: Option<Millicores>,
    pub memory: Option<Bytes>,
    /// The file records no cpus. The reader fills them in, and says so itself.
    pub estimates_cpus: bool,
    pub estimates_memory: bool,
    pub disk: Option<Bytes>,
    pub gpus: Option<Gpus>,
    pub gpu_model: Option<&'a str>,
    pub gpu_memory: Option<Bytes>,
    pub node_type: Option<&'a str>,
    /// TES's `backend_parameters_strict`.
    pub is_strict: bool,
    pub arch: Option<Arch>,
    pub spot: Option<bool>,
    pub time_limit: Option<TimeLimit>,
    pub forbids_restart: bool,
    pub submit: Duration,
    pub duration: Option<Duration>,
    pub ending: Ending,
    pub used: Use,
    pub disk_used: Option<Bytes>,
    pub parents: Box<[usize]>,
    pub has_image: bool,
    pub program: Option<Program>,
    pub tes: Option<Arc<FileTask>>,
}

/// An entry that is past a limit.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Refusal {
    /// The task table's name for the value at fault.
    pub column: &'static str,
    message: String,
}

pub(super) struct Builder<'a> {
    defaults: &'a TaskDefaults,
    texts: FxHashSet<Arc<str>>,
    task_count: u64,
    defaulted: Defaulted,
    /// Tasks that a run took from its cache are kept, and nothing is said of what stands in for a
    /// request.
    pub is_for_measurements: bool,
    pub assumptions: Vec<String>,
    pub requests: Requests,
    /// Details are kept only if the caller wants them, and then replace the kinds in `requests`.
    pub details: Option<Vec<Details>>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(defaults: &'a TaskDefaults, details: Option<Vec<Details>>) -> Self {
        let (texts, defaulted, assumptions, requests) = Default::default();
        Self {
            defaults,
            texts,
            task_count: 0,
            defaulted,
            is_for_measurements: false,
            assumptions,
            requests,
            details,
        }
    }

    pub(super) fn into_workload(self) -> Workload {
        let Requests { tasks, notices, .. } = self.requests;
        let mut assumptions = self.assumptions;
        assumptions.extend(self.defaulted.describe(self.task_count, self.defaults));
        Workload { tasks, details: self.details.unwrap_or_default(), notices, assumptions }
    }

    pub(super) fn notice(&mut self, notices: impl IntoIterator<Item = String>) {
        self.requests.notices.extend(notices);
    }

    /// Adds a notice such as "3 cached tasks `what`", unless there are none.
    pub(super) fn notice_count(&mut self, count: usize, noun: &str, what: &str) {
        self.notice((count > 0).then(|| format!("{} {what}", counted(count, noun))));
    }

    /// Adds a notice that many tasks may cause, unless it is there already.
    pub(super) fn notice_once(&mut self, notice: &str) {
        let notices = &mut self.requests.notices;
        if notices.len() < MAX_NOTICES && !notices.iter().any(|known| known == notice) {
            notices.push(notice.to_owned());
        }
    }

    pub(super) fn push(&mut self, entry: Entry<'_>) -> Result<(), Refusal> {
        let count = entry.count.unwrap_or(1);
        check_limits(&entry)?;
        self.count_tasks(count)?;
        self.count_defaults(&entry, count);
        let kind = self.shared(&entry.label.map_or_else(|| kind_of(entry.name), Cow::from));
        let request = self.request(&entry, &kind);
        self.requests.tasks.push(Task::new(entry.name, count, request));
        self.requests.has_durations |= entry.duration.is_some();
        let workflow = entry.workflow.map(|workflow| self.shared(workflow));
        match &mut self.details {
            None => self.requests.kinds.push(kind),
            Some(details) => details.push(Details {
                kind,
                workflow,
                declares_cpus: entry.cpus.is_some() && !entry.estimates_cpus,
                declares_memory: entry.memory.is_some() && !entry.estimates_memory,
                declares_disk: entry.disk.is_some(),
                submit: entry.submit,
                duration: entry.duration,
                traced_end: None,
                ending: entry.ending,
                used: entry.used,
                disk_used: entry.disk_used,
                parents: entry.parents,
                program: entry.program.map(Arc::new),
                tes: entry.tes,
            }),
        }
        Ok(())
    }

    fn count_tasks(&mut self, count: u64) -> Result<(), Refusal> {
        let total = self.task_count.saturating_add(count);
        if total > MAX_TASKS {
            let message =
                format!("more tasks in all than the limit of {MAX_TASKS}; split the work");
            return Err(Refusal { column: "count", message });
        }
        self.task_count = total;
        Ok(())
    }

    fn count_defaults(&mut self, entry: &Entry<'_>, count: u64) {
        let tasks = |is_missing: bool| if is_missing { count } else { 0 };
        self.defaulted.cpus += tasks(entry.cpus.is_none() && !entry.estimates_cpus);
        self.defaulted.memory += tasks(entry.memory.is_none() && !entry.estimates_memory);
        self.defaulted.disk += tasks(entry.disk.is_none());
    }

    fn request(&mut self, entry: &Entry<'_>, kind: &str) -> Request {
        let default = self.defaults.request_for(kind);
        let model = entry.gpu_model.filter(|model| !model.eq_ignore_ascii_case("none"));
        let gpu_memory = entry.gpu_memory.filter(|&size| size > Bytes::ZERO);
        let describes_gpu = model.is_some() || gpu_memory.is_some();
        let gpus = entry.gpus.unwrap_or(Gpus::whole(describes_gpu.into()));
        if describes_gpu && gpus == Gpus::ZERO {
            self.notice_once("gpu_model and gpu_memory are ignored for a task with 0 GPUs");
        }
        let is_any = |model: &str| ANY_GPU.iter().any(|any| model.eq_ignore_ascii_case(any));
        let gpu_model = model.filter(|model| gpus > Gpus::ZERO && !is_any(model));
        let request = Request {
            direct: None,
            headroom: Bytes::ZERO,
            cpus: entry.cpus.unwrap_or(default.cpus),
            memory: entry.memory.unwrap_or(default.memory),
            disk: entry.disk.unwrap_or(default.disk),
            gpus,
            gpu_model: gpu_model.map(|model| self.shared(model)),
            gpu_memory: gpu_memory.filter(|_| gpus > Gpus::ZERO),
            node_type: self.node_type(entry),
            arch: entry.arch,
            spot: entry.spot,
            time_limit: entry.time_limit.or(default.time_limit),
            forbids_restart: entry.forbids_restart,
        };
        if entry.has_image { self.defaults.with_image(request) } else { request }
    }

    fn node_type(&mut self, entry: &Entry<'_>) -> Option<Arc<str>> {
        let name = entry.node_type.filter(|name| !name.eq_ignore_ascii_case("any"))?;
        if self.defaults.ignores_node_types && !entry.is_strict {
            let name = excerpt(name);
            self.notice_once(&format!(
                "the node type `{name}` is ignored: tasks run on this machine"
            ));
            return None;
        }
        Some(self.shared(name))
    }

    fn shared(&mut self, text: &str) -> Arc<str> {
        if let Some(shared) = self.texts.get(text) {
            return Arc::clone(shared);
        }
        let text = Arc::from(text);
        if self.texts.len() < MAX_SHARED_TEXTS {
            self.texts.insert(Arc::clone(&text));
        }
        text
    }
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn check_limits(entry: &Entry<'_>) -> Result<(), Refusal> {
    not_zero("cpus", entry.cpus == Some(Millicores::ZERO))?;
    not_zero("memory", entry.memory == Some(Bytes::ZERO))?;
    at_most("cpus", entry.cpus, Millicores::MAX_STATED)?;
    at_most("memory", entry.memory, Bytes::MAX_STATED)?;
    at_most("disk", entry.disk, Bytes::MAX_STATED)?;
    at_most("disk_used", entry.disk_used, Bytes::MAX_STATED)?;
    at_most("gpus", entry.gpus, Gpus::MAX_STATED)?;
    at_most("gpu_memory", entry.gpu_memory, Bytes::MAX_STATED)?;
    at_most("cpus_used", entry.used.cpus, Millicores::MAX_STATED)?;
    at_most("memory_used", entry.used.memory, Bytes::MAX_STATED)?;
    at_most("bytes_read", entry.used.bytes_read, Bytes::MAX_STATED)?;
    at_most("bytes_written", entry.used.bytes_written, Bytes::MAX_STATED)?;
    at_most("duration", entry.duration.map(Elapsed), Elapsed(MAX_TIME))?;
    at_most("submit", Some(Elapsed(entry.submit)), Elapsed(MAX_TIME))
}

fn not_zero(column: &'static str, is_zero: bool) -> Result<(), Refusal> {
    if !is_zero {
        return Ok(());
    }
    let message = format!("{column} must be more than 0; leave it empty for the default");
    Err(Refusal { column, message })
}

fn at_most<T: PartialOrd + fmt::Display>(
    column: &'static str,
    value: Option<T>,
    limit: T,
) -> Result<(), Refusal> {
    let Some(value) = value.filter(|value| *value > limit) else { return Ok(()) };
    let message = format!("{column} of {value} is over the limit of {limit}; check its unit");
    Err(Refusal { column, message })
}
