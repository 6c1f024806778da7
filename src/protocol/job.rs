//! What an engine gives the runner, and what the runner says back.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::{Resource, Retries, ShortageMessage, Stored, Usage};
use crate::{
    growth,
    model::{Measurements, Start},
    task::{Consumption, Request, Reservation},
    tes,
    units::Bytes,
};

/// One attempt's work. It holds inline content, so it is a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub document: tes::Document,
    pub request: Request,
    /// With a reservation, the job's cpus are a weight: it gets no quota and is bound to no cpu.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Reservation>,
    pub settings: RunnerSettings,
    /// A folder of this machine that is mounted, writable, at its own path and is the workdir.
    /// Such a job also uses the runner's own stdin, stdout and stderr, and reports no tails.
    #[serde(default)]
    pub attached_to: Option<PathBuf>,
    /// Without this, the job keeps no record of its outputs, and a retry cannot remove them.
    #[serde(default)]
    pub retries: Option<Retries>,
}

impl Job {
    pub(crate) fn new(document: tes::Document, start: &Start, settings: RunnerSettings) -> Self {
        Self {
            reserved: start.reserved,
            ..Self::in_full(document, start.request.clone(), settings)
        }
    }

    /// A job for which all of `request` is kept.
    pub(crate) fn in_full(
        document: tes::Document,
        request: Request,
        settings: RunnerSettings,
    ) -> Self {
        Self { document, request, reserved: None, settings, attached_to: None, retries: None }
    }

    pub(crate) fn has_outputs(&self) -> bool {
        self.document.outputs.as_ref().is_some_and(|outputs| !outputs.is_empty())
    }

    /// The hidden subcommand that runs a job: `snugfit runner FOLDER`, with `TMPDIR` set to an empty
    /// folder on the task's scratch. It ends with the status of the executor that decided the task,
    /// with 125 after a [`JobReport::failure`], or with 143 within 5 seconds of SIGTERM.
    pub(crate) const SUBCOMMAND: &str = "runner";

    /// With this signal the agent tells a runner that its task has run out of disk.
    pub(crate) const OUT_OF_DISK: Signal = Signal::USR2;
    /// How long a task that has run out of disk has to say so and fail by itself.
    pub(crate) const TIME_TO_FAIL: Duration = growth::TIME_TO_FAIL;

    /// Names a folder in which the runner records the images that it pulls, so that it can remove
    /// them again. It is set on nodes that snugfit has bought, and never on a user's own machine.
    pub(crate) const IMAGES_VARIABLE: &str = "SNUGFIT_IMAGES";
    /// How many unused images such a node keeps for later tasks.
    pub(crate) const SPARE_IMAGES: usize = 3;

    /// Where the runner finds its job. The folder is the attempt's own, and no task can reach it.
    pub(crate) fn file(folder: &Path) -> PathBuf {
        folder.join("job.json")
    }

    /// This file names the runner's container while there may be one. If it outlasts the runner,
    /// `snugfit runner --stage clean-up FOLDER` removes both.
    pub(crate) fn container_file(folder: &Path) -> PathBuf {
        folder.join("container.json")
    }

    /// This file exists while the runner stores outputs. If it outlasts the runner, the same
    /// command removes the outputs.
    pub(crate) fn stage_out_file(folder: &Path) -> PathBuf {
        folder.join("stage-out.json")
    }
}

/// What a pod must have for the runner to run a job in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodLayout {
    /// The image and workdir of each executor.
    pub executors: Vec<(String, Option<PathBuf>)>,
    /// Pairs of a path in the runner's `TMPDIR` and the place where the executors see it.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// Folders of the node that the executors have at their own paths.
    pub in_place: Vec<PathBuf>,
}

impl PodLayout {
    /// Where an executor has its [`Self::step_folder`], read-only.
    pub(crate) const STEP_MOUNT: &str = "/.snugfit";
    /// The command of every executor's container.
    pub(crate) const WAITER: [&str; 3] = ["/.snugfit/busybox", "sh", "/.snugfit/wait"];

    /// The path is relative to the job's folder.
    pub(crate) fn step_folder(index: usize) -> PathBuf {
        format!("executor-{index}").into()
    }
}

/// What the operator lets tasks do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunnerSettings {
    /// If this is not set, the first container runtime that works is used.
    pub runtime: Option<Runtime>,
    /// The only folders of the machine in which inputs and outputs may be.
    pub allowed_paths: Vec<PathBuf>,
    /// Further folders that the runtime `host` shows, read-only.
    pub host_paths: Vec<PathBuf>,
    /// What no task may reach, even inside the folders above. The server adds its state folder,
    /// its settings file and its TLS key. All three lists hold absolute paths.
    pub hidden_paths: Vec<PathBuf>,
    /// Whether to remove unused images on a machine that snugfit has not bought, too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prunes_images: bool,
}

/// What runs an executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Runtime {
    Podman,
    Docker,
    Apptainer,
    /// Bubblewrap over the machine's own programs, whatever the image.
    Host,
}

impl Runtime {
    pub(crate) fn name(self) -> &'static str {
        self.into()
    }
}

/// How far the runner has got. The server stores it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct JobReport {
    /// One for each executor that has started.
    pub executors: Vec<tes::ExecutorLog>,
    pub outputs: Vec<tes::OutputLog>,
    /// What a retry must remove, unless the list is too long for a report.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stored: Vec<Stored>,
    pub types: tes::FoundTypes,
    /// The machine's uptime when the first stage began.
    pub began_at: Option<Duration>,
    /// The time from then to the end of the latest stage, once that has ended.
    pub ran_for: Option<Duration>,
    /// What the runner, its runtime and the executors consumed in `ran_for`.
    #[serde(skip_serializing_if = "Consumption::is_unknown")]
    pub consumption: Consumption,
    #[serde(skip_serializing_if = "OutsideMemory::is_none")]
    pub outside_memory: OutsideMemory,
    /// The most memory that an executor in a pod needed, by its container's own account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executor_memory: Option<Bytes>,
    /// What the task's user should know, in lines for `system_logs`.
    pub notes: Vec<String>,
    /// Which job and node of the cluster's own it was, in a line for `system_logs`. The engine adds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// Why the job failed through no executor's fault: staging, an image, or the runtime.
    pub failure: Option<String>,
    /// The kernel has killed one of the task's processes for lack of memory.
    pub was_out_of_memory: bool,
    /// The agent has sent [`Job::OUT_OF_DISK`].
    pub was_out_of_disk: bool,
    /// The runner ended an executor at the task's time limit.
    pub was_out_of_time: bool,
    /// Found at the end of the last executor's output, or that of a failed executor before it.
    #[serde(rename = "complaint")]
    pub shortage_message: Option<ShortageMessage>,
    /// The status of a command that failed inside Cromwell's script, which exits with 0.
    pub wrapped_status: Option<i32>,
}

/// The memory that executors had outside the task's cgroup, which the agent's figure lacks. The
/// variants are in the order in which one overrides another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OutsideMemory {
    #[default]
    None,
    /// The most that a container had in a cgroup of its runtime's.
    Peak(Bytes),
    Unknown,
}

impl OutsideMemory {
    fn is_none(&self) -> bool {
        *self == Self::None
    }
}

impl JobReport {
    /// The runner replaces this file whole whenever the report changes.
    pub(crate) fn file(folder: &Path) -> PathBuf {
        folder.join("report.json")
    }

    /// The status with which the last command failed, even if a script or `ignore_error` hid it.
    pub(crate) fn failing_status(&self) -> Option<i32> {
        let own = self.executors.last()?.exit_code.filter(|&status| status != 0);
        own.or(self.wrapped_status)
    }

    /// What the attempt has run out of, if the runner can tell without the engine.
    pub(crate) fn sure_shortage(&self) -> Option<Resource> {
        match &self.shortage_message {
            _ if self.was_out_of_memory => Some(Resource::Memory),
            _ if self.was_out_of_disk => Some(Resource::Disk),
            _ if self.was_out_of_time => None,
            shortage_message => {
                self.failing_status().and(shortage_message.as_ref()).map(|it| it.resource)
            }
        }
    }

    /// Whether the attempt has run out of memory, disk or time, so that no executor can save it.
    pub(crate) fn has_run_out(&self) -> bool {
        self.was_out_of_memory || self.was_out_of_disk || self.was_out_of_time
    }
}

/// All that an engine knows of an attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AttemptLog {
    pub report: JobReport,
    pub usage: Usage,
}

/// Cpu times are rounded down to hundredths of a second, so a zero shows that a task waited only
/// if it ran this long.
const SHORTEST_IDLE_RUN: Duration = Duration::from_secs(1);

impl AttemptLog {
    /// Makes the peak that of the task's cgroup and its containers together. It is unknown if
    /// either is, because too low a figure would get the task's kind too small a reservation.
    pub(crate) fn count_outside_memory(&mut self) {
        let inside = self.usage.peak_memory;
        self.usage.peak_memory = match std::mem::take(&mut self.report.outside_memory) {
            OutsideMemory::None => inside,
            OutsideMemory::Peak(outside) => inside.map(|inside| inside + outside),
            OutsideMemory::Unknown => None,
        };
    }

    pub(crate) fn measured(&self) -> Measurements {
        let is_brief = self.report.ran_for.is_none_or(|time| time < SHORTEST_IDLE_RUN);
        let Consumption { cpu_time, bytes_read, bytes_written } = self.report.consumption;
        Measurements {
            ran_for: self.report.ran_for,
            held_for: self.usage.held_for,
            peak_scratch: self.usage.peak_scratch,
            peak_memory: self.usage.peak_need(),
            cpu_time: cpu_time.filter(|time| !(time.is_zero() && is_brief)),
            bytes_read,
            bytes_written,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_outside_the_tasks_cgroup_is_added_or_makes_the_peak_unknown() {
        let peak = |outside_memory| {
            let report = JobReport { outside_memory, ..JobReport::default() };
            let usage = Usage {
                peak_memory: Some(Bytes::mib(5)),
                excludes_cache: true,
                ..Usage::default()
            };
            let mut log = AttemptLog { report, usage };
            log.count_outside_memory();
            log.measured().peak_memory
        };
        let outside = OutsideMemory::Peak(Bytes::mib(100));
        assert_eq!(
            [OutsideMemory::None, outside, outside.max(OutsideMemory::Unknown)].map(peak),
            [Some(Bytes::mib(5)), Some(Bytes::mib(105)), None]
        );
    }

    #[test]
    fn a_peak_that_counts_the_page_cache_teaches_nothing() {
        let log: AttemptLog = serde_json::from_str(r#"{"usage": {"peak_memory": 9}}"#).unwrap();
        assert_eq!(
            (log.usage.peak_memory, log.measured().peak_memory),
            (Some(Bytes::new(9)), None)
        );
    }

    #[test]
    fn the_step_is_told_of_holds_and_of_a_cpu_time_of_zero_unless_the_run_was_brief() {
        let held_for = Duration::from_secs(9);
        let measured = |cpu_time, millis| {
            let consumption = Consumption { cpu_time: Some(cpu_time), ..Consumption::ZERO };
            let ran_for = Some(Duration::from_millis(millis));
            let report = JobReport { consumption, ran_for, ..JobReport::default() };
            AttemptLog { report, usage: Usage { held_for, ..Usage::default() } }.measured()
        };
        let (busy, brief) = (measured(Duration::from_secs(2), 3000), measured(Duration::ZERO, 40));
        assert_eq!((busy.cpu_time, busy.held_for), (Some(Duration::from_secs(2)), held_for));
        assert_eq!((brief.cpu_time, brief.bytes_read), (None, Some(Bytes::ZERO)));
        assert_eq!(measured(Duration::ZERO, 3000).cpu_time, Some(Duration::ZERO));
    }
}
