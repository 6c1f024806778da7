//! The folder through which the steward and a TES task's batch job hand each other work and news.

use std::{
    env, fs,
    fs::File,
    io,
    io::Write,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGTERM;
use uuid::Uuid;

use crate::{
    host::{
        at,
        cgroup::Cgroup,
        file::{entries, read_json},
        folder, keeper, write_whole,
    },
    model::{Attempt, ScratchId},
    protocol::{
        AttemptLog, Job, JobReport, ScratchAllocation, Usage,
        node::LONGEST_TEXT,
        slurm,
        slurm::{RunnerExit, SlurmTaskStatus},
    },
    units::Bytes,
};

/// Written last, so a folder without it is made again.
const LODGING: &str = "lodging.json";
/// Made by the first batch job to come, with the folder of its cgroup.
const CLAIM: &str = "claim.json";
const DEPARTURE: &str = "departure.json";
/// Written when the attempt is concluded.
const USAGE: &str = "usage.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Lodging {
    attempt: Attempt,
    scratch: Option<ScratchId>,
    temp: PathBuf,
    #[serde(default)]
    disk: Bytes,
}

/// An attempt that has begun and is not concluded.
pub(super) struct Claim {
    pub attempt: Attempt,
    pub scratch: Option<ScratchId>,
    pub cgroup: PathBuf,
    pub allocation: ScratchAllocation,
}

impl Lodging {
    pub(super) fn make(
        attempt: Attempt,
        mount: Option<(ScratchId, PathBuf)>,
        user: u32,
        job: &Job,
    ) -> io::Result<()> {
        if Self::of(attempt).is_some() {
            return Ok(());
        }
        let (scratch, mount) = mount.unzip();
        // Other users may write to a new scratch, so they must not foresee the name.
        let name = format!("{}-{:08x}", slurm::attempt_name(attempt), Uuid::new_v4().as_fields().0);
        let temp = mount.unwrap_or(slurm::TMP.into()).join(name);
        let lodging = Self { attempt, scratch, temp, disk: job.request.disk };
        let own = slurm::attempt_folder(attempt);
        fs::create_dir_all(slurm::ATTEMPTS)?;
        folder::ensure_private(&own)?;
        folder::make_private(&lodging.temp)?;
        let images = images_folder(user);
        fs::create_dir_all(&images).map_err(at(&images))?;
        for folder in [&own, &lodging.temp, &images] {
            chown(folder, Some(user), None).map_err(at(folder))?;
        }
        write_whole(&Job::file(&own), &serde_json::to_vec(job)?)?;
        write_whole(&own.join(LODGING), &serde_json::to_vec(&lodging)?)
    }

    pub(super) fn of(attempt: Attempt) -> Option<Self> {
        read_json(&slurm::attempt_folder(attempt).join(LODGING))
    }

    pub(super) fn claims() -> Vec<Claim> {
        let claim = |folder: PathBuf| {
            let cgroup = read_json(&folder.join(CLAIM)).filter(|_| !folder.join(USAGE).exists())?;
            let Self { attempt, scratch, temp, disk } = read_json(&folder.join(LODGING))?;
            let allocation =
                ScratchAllocation { disk, folder: temp.file_name()?.into(), has_runner: true };
            Some(Claim { attempt, scratch, cgroup, allocation })
        };
        entries(Path::new(slurm::ATTEMPTS)).filter_map(claim).collect()
    }

    pub(super) fn task_status(&self, usage_now: impl FnOnce() -> Usage) -> SlurmTaskStatus {
        let mut errors = fs::read_to_string(self.file(slurm::ERRORS_FILE)).unwrap_or_default();
        errors.truncate(errors.floor_char_boundary(LONGEST_TEXT));
        let (exit, usage) = (read_json(&self.file(DEPARTURE)), self.final_usage());
        let report = read_json(&JobReport::file(&slurm::attempt_folder(self.attempt)));
        SlurmTaskStatus {
            is_claimed: self.file(CLAIM).exists(),
            exit,
            is_finished: usage.is_some(),
            errors: errors.trim().to_owned(),
            log: AttemptLog {
                report: report.unwrap_or_default(),
                usage: usage.unwrap_or_else(usage_now),
            },
        }
    }

    pub(super) fn final_usage(&self) -> Option<Usage> {
        read_json(&self.file(USAGE))
    }

    pub(super) fn keep_usage(&self, usage: &Usage) -> io::Result<()> {
        write_whole(&self.file(USAGE), &serde_json::to_vec(usage)?)
    }

    pub(super) fn clear_scratch(&self) -> io::Result<()> {
        if self.temp.exists() { folder::remove(&self.temp) } else { Ok(()) }
    }

    fn file(&self, name: &str) -> PathBuf {
        slurm::attempt_folder(self.attempt).join(name)
    }
}

fn images_folder(user: u32) -> PathBuf {
    Path::new(slurm::IMAGES).join(user.to_string())
}

/// Has the runner keep images on the scratch, and remove those that are no longer used.
fn direct_images(runner: &mut Command) {
    let images = images_folder(rustix::process::geteuid().as_raw());
    // Without root, podman's store is below this, unless the user has one already.
    if !env::home_dir().is_some_and(|home| home.join(".local/share/containers").exists()) {
        runner.env("XDG_DATA_HOME", &images);
    }
    runner.env(Job::IMAGES_VARIABLE, images);
}

pub(super) fn discard(attempt: Attempt) -> io::Result<()> {
    let own = slurm::attempt_folder(attempt);
    if own.exists() { folder::remove(&own) } else { Ok(()) }
}

/// Unless Slurm confines memory, a job is in `slurmd`'s memory cgroup, whose kills may be anyone's.
fn is_a_steps(cgroup: &Cgroup) -> bool {
    let (Cgroup::V1 { memory, .. } | Cgroup::V2(memory)) = cgroup;
    memory.iter().any(|name| name.to_string_lossy().starts_with("step_"))
}

/// The whole of a TES task's batch job. Gives the status to end with.
///
/// A job that was submitted twice, because the first reply was lost, finds the attempt claimed.
pub(crate) fn run_slurm_task(folder: &Path) -> io::Result<u8> {
    let missing = || at(folder)(io::Error::other("no task is lodged here"));
    let lodging: Lodging = read_json(&folder.join(LODGING)).ok_or_else(missing)?;
    let was_signaled = Arc::new(AtomicBool::new(false));
    // Slurm tells every process of the job, and the runner then ends by itself.
    signal_hook::flag::register(SIGTERM, Arc::clone(&was_signaled))?;
    let cgroup = Cgroup::own()?;
    let (Cgroup::V1 { freezer, .. } | Cgroup::V2(freezer)) = &cgroup;
    match File::create_new(folder.join(CLAIM)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(0),
        claim => claim?.write_all(&serde_json::to_vec(freezer)?)?,
    }
    let mut runner = Command::new(keeper::THIS_PROGRAM);
    runner.arg0("snugfit").arg(Job::SUBCOMMAND).arg(folder).env("TMPDIR", &lodging.temp);
    direct_images(&mut runner);
    Cgroup::pass_to_runner(Some(&cgroup).filter(|_| is_a_steps(&cgroup)), &mut runner)?;
    let status = keeper::shell_status(runner.status()?);
    // Failing this, a retry takes back what a killed runner had stored.
    let _ = crate::runner::undo_unfinished(folder);
    let oom_kills = if is_a_steps(&cgroup) { cgroup.oom_kills().unwrap_or(0) } else { 0 };
    let exit = RunnerExit { status, was_signaled: was_signaled.load(Relaxed), oom_kills };
    write_whole(&folder.join(DEPARTURE), &serde_json::to_vec(&exit)?)?;
    Ok(status as u8)
}
