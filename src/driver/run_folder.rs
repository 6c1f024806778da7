//! A run's private folder: the lock that shows it to be alive, and the record of what it made.
//!
//! A run ends by clearing its own folder in the same way that it sweeps those of killed runs.

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    agent,
    engine::local::RUN_ID_VARIABLE,
    host::{at, cgroup::Cgroup, folder, headroom, loop_device, process, unless_gone},
    units::Bytes,
};

const PREFIX: &str = "snugfit-run-";
const RECORD: &str = "run.json";
const AGENT: &str = "agent";
const TASKS: &str = "tasks";
const VOLUMES: &str = "volumes";

/// Written before anything that it names is made.
#[derive(Debug, Serialize, Deserialize)]
struct Record {
    /// Also the name of the folder, so that a copy of it is not taken for the run.
    id: String,
    cgroup: Option<Cgroup>,
}

#[derive(Debug)]
pub(super) struct RunFolder {
    path: PathBuf,
    record: Record,
    /// The kernel releases it however the process ends.
    _lock: File,
}

/// Where run folders go: `TMPDIR`, or else `/tmp` unless that is memory and `/var/tmp` is a disk.
pub(super) fn parent() -> io::Result<PathBuf> {
    let is_disk = |folder: &&Path| {
        !headroom::is_in_memory(folder)
            && rustix::fs::access(*folder, rustix::fs::Access::WRITE_OK).is_ok()
    };
    let chosen = env::var_os("TMPDIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = chosen.unwrap_or_else(|| {
        let usual = ["/tmp", "/var/tmp"].map(Path::new);
        usual.into_iter().find(is_disk).unwrap_or(usual[0]).to_owned()
    });
    // The kernel's lists of mounts and loop devices give real paths.
    folder.canonicalize().map_err(at(&folder))
}

impl RunFolder {
    /// Makes a folder in `parent`. The run's cgroup is to be below `own_cgroup`.
    pub(super) fn create(parent: &Path, own_cgroup: Option<&Cgroup>) -> io::Result<Self> {
        let suffix: String = std::iter::repeat_with(fastrand::alphanumeric).take(8).collect();
        let id = format!("{PREFIX}{suffix}");
        let path = parent.join(&id);
        folder::make_private(&path)?;
        let made =
            Self::furnish(&path, Record { cgroup: own_cgroup.map(|own| own.child(&id)), id });
        made.inspect_err(|_| drop(folder::remove(&path)))
    }

    fn furnish(path: &Path, record: Record) -> io::Result<Self> {
        let not_private = || at(path)(io::Error::other("it is not private to this user"));
        let lock = folder::try_lock_private(path)?.ok_or_else(not_private)?;
        fs::write(path.join(RECORD), serde_json::to_vec(&record)?).map_err(at(path))?;
        [AGENT, TASKS, VOLUMES]
            .iter()
            .try_for_each(|name| folder::make_private(&path.join(name)))?;
        Ok(Self { path: path.to_owned(), record, _lock: lock })
    }

    /// The folders in `parent` of this user's runs that are no longer alive.
    pub(super) fn abandoned(parent: &Path) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            let name = entry.file_name().into_string().ok().filter(|n| n.starts_with(PREFIX))?;
            let path = entry.path();
            // A run takes its lock before it writes its record, so one that is starting is safe.
            fs::symlink_metadata(path.join(RECORD)).ok()?;
            let lock = folder::try_lock_private(&path).ok()??;
            let record = folder::read_locked(&lock, RECORD).ok()?;
            let record: Record = serde_json::from_str(&record).ok()?;
            (record.id == name).then_some(Self { path, record, _lock: lock })
        })
    }

    pub(super) fn id(&self) -> &str {
        &self.record.id
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the run's cgroup, and tries a limit below it.
    pub(super) fn make_cgroup(&self) -> io::Result<Cgroup> {
        let cgroup = self.record.cgroup.clone().ok_or(io::ErrorKind::Unsupported)?;
        let trial = cgroup.child("trial");
        cgroup.create()?;
        trial.create()?;
        trial.limit_memory(Bytes::gib(1), false)?;
        trial.remove().map(|()| cgroup)
    }

    pub(super) fn agent(&self) -> PathBuf {
        self.path.join(AGENT)
    }

    pub(super) fn tasks(&self) -> PathBuf {
        self.path.join(TASKS)
    }

    pub(super) fn volumes(&self) -> PathBuf {
        self.path.join(VOLUMES)
    }

    /// Removes all that the run made. After an error the record remains, for the next run.
    pub(super) fn clear(&self) -> io::Result<()> {
        self.record.cgroup.as_ref().map(Cgroup::remove).transpose()?;
        process::kill_marked(RUN_ID_VARIABLE, self.id());
        if self.agent().exists() {
            agent::sweep(&self.agent()).map_err(io::Error::other)?;
        }
        folder::remove(&self.agent())?;
        folder::remove(&self.tasks())?;
        let mut volumes = fs::read_dir(self.volumes()).into_iter().flatten();
        volumes.try_for_each(|volume| loop_device::delete(&volume?.path()))?;
        unless_gone(fs::remove_dir(self.volumes())).map_err(at(&self.volumes()))?;
        folder::remove(&self.path)
    }
}
