//! Finding what a server has on this machine.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::Setup;

impl Setup {
    /// The local host's id, which is also the name of its cgroup.
    pub(super) fn host_id(&self) -> String {
        let record = fs::read(self.path("state/site/run.json")).expect("a host");
        let record: Value = serde_json::from_slice(&record).expect("JSON");
        record["id"].as_str().expect("an id").to_owned()
    }

    /// The processes that the server has started. Each inherits its working folder, or is given a
    /// path in it.
    pub(super) fn processes(&self) -> Vec<(Pid, String)> {
        let folder = self.path("");
        let process = |entry: PathBuf| {
            let id = Pid::from_raw(entry.file_name()?.to_str()?.parse().ok()?)?;
            let line = fs::read_to_string(entry.join("cmdline")).ok()?.replace('\0', " ");
            let is_inside =
                fs::read_link(entry.join("cwd")).is_ok_and(|it| it.starts_with(&folder));
            (is_inside || line.contains(folder.to_str()?)).then_some((id, line))
        };
        entries("/proc").filter_map(process).collect()
    }

    /// Kills the server's processes whose command line has `part`, as if all at the same moment.
    pub(super) fn kill_processes(&self, part: &str) {
        let mut chosen = self.processes();
        chosen.retain(|(_, line)| line.contains(part));
        assert!(!chosen.is_empty(), "no process has {part:?}");
        for signal in [Signal::STOP, Signal::KILL] {
            // Some processes have already ended with their parents.
            chosen.iter().for_each(|&(id, _)| _ = kill_process(id, signal));
        }
    }

    /// How many tasks have a keeper.
    pub(super) fn keepers(&self) -> usize {
        self.processes().iter().filter(|(_, line)| line.starts_with("snugfit keep")).count()
    }

    pub(super) fn has_frozen_task(&self) -> bool {
        let says = |file: PathBuf, word| fs::read_to_string(file).is_ok_and(|it| it.trim() == word);
        let mut tasks = cgroups(&format!("*/{}/n*/t*", self.host_id())).into_iter();
        tasks.any(|it| {
            says(it.join("freezer.state"), "FROZEN") || says(it.join("cgroup.freeze"), "1")
        })
    }

    /// The loop devices of the server's volumes, with their files.
    pub(super) fn devices(&self) -> Vec<String> {
        let device = |entry: PathBuf| {
            let file = fs::read_to_string(entry.join("loop/backing_file")).ok()?;
            let is_own = Path::new(&file).starts_with(self.path("state/site"));
            is_own.then(|| format!("{} {file}", entry.display()))
        };
        let mut devices: Vec<String> = entries("/sys/block").filter_map(device).collect();
        devices.sort();
        devices
    }

    /// The server's host folder, processes, mounts, loop devices and cgroups. A swap area keeps its
    /// loop device, and so shows too.
    pub(super) fn leftovers(&self, cgroup: &str) -> Vec<String> {
        let host = self.path("state/site");
        let mounts = fs::read_to_string("/proc/self/mounts").expect("the mount table");
        let mounts = mounts.lines().filter(|line| line.contains(&*host.to_string_lossy()));
        let folders =
            cgroups(&format!("*/{cgroup}")).into_iter().chain(host.exists().then(|| host.clone()));
        (folders.map(|folder| folder.display().to_string()))
            .chain(self.processes().into_iter().map(|(_, line)| line))
            .chain(mounts.map(str::to_owned))
            .chain(self.devices())
            .collect()
    }
}

pub(super) fn cgroups(pattern: &str) -> Vec<PathBuf> {
    let found =
        Command::new("find").args(["/sys/fs/cgroup", "-type", "d", "-path", pattern]).output();
    String::from_utf8_lossy(&found.expect("find").stdout).lines().map(PathBuf::from).collect()
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).expect("a folder").flatten().map(|entry| entry.path())
}
