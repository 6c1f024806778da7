//! A simulated cloud machine: namespaces that share the test's network, with disks of their own.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::disks::{Disks, output_of};

/// The machine's fake `shutdown` comes first, and only creates the file `/run/shut-down`.
const PATH: &str = "/run/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Dropping a machine ends its processes, which releases its mounts and devices.
pub(super) struct Machine {
    holder: Child,
    programs: Vec<Child>,
    pub disks: Disks,
}

impl Machine {
    /// `agent_settings` point the agent at the mock, in place of the metadata service.
    pub(super) fn new(agent_settings: &str) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]);
        command.arg(include_str!("machine.sh")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = command.spawn().expect("unshare");
        let mut line = String::new();
        BufReader::new(holder.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("up");
        assert_eq!(line, "up\n", "could not make a machine, which takes root and btrfs");
        let machine = Self { disks: Disks::of(holder.id()), holder, programs: Vec::new() };
        fs::write(machine.path("/var/lib/snugfit/agent.toml"), agent_settings).expect("settings");
        machine
    }

    /// The path by which the test reaches one of the machine's files.
    pub(super) fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.holder.id()).into()
    }

    /// Returns an empty string if there is no such file.
    pub(super) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    fn bash(&self, script: &str) -> Command {
        let (mut command, id) = (Command::new("nsenter"), self.holder.id());
        command.arg(format!("--mount=/proc/{id}/ns/mnt"));
        command.arg(format!("--pid=/proc/{id}/ns/pid_for_children"));
        command.args(["bash", "-ec", script]).env_clear().env("PATH", PATH).stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub(super) fn run(&self, script: &str) -> String {
        output_of(&mut self.bash(script))
    }

    /// Starts a script in the background, with its output in `/run/console`.
    pub(super) fn start(&mut self, script: &str) {
        fs::write(self.path("/run/script"), script).expect("a script");
        let program = self.bash("exec bash /run/script >> /run/console 2>&1").spawn();
        self.programs.push(program.expect("nsenter"));
    }

    pub(super) fn capacity(&self, mount: &str) -> u64 {
        let found = statvfs(self.path(mount)).expect("a filesystem");
        found.f_blocks * found.f_frsize
    }

    /// Extends one file in the filesystem to `bytes`. No data is written, so any size is quick.
    #[track_caller]
    pub(super) fn fill(&self, mount: &str, bytes: u64) {
        let file = self.path(mount).join("filling");
        let file = File::options().create(true).append(true).open(file).expect("a file");
        let had = file.metadata().expect("a file").len();
        fallocate(&file, FallocateFlags::empty(), had, bytes - had).expect("room");
        file.sync_all().expect("a file");
    }

    /// The id, within the machine, of the agent that the boot script started.
    pub(super) fn agent(&self) -> Option<String> {
        let is_agent = |folder: &Path| {
            let line = fs::read(folder.join("cmdline")).unwrap_or_default();
            line.starts_with(b"/var/lib/snugfit/snugfit\0agent\0")
        };
        let mut processes = fs::read_dir(self.path("/proc")).expect("processes").flatten();
        processes.find(|it| is_agent(&it.path()))?.file_name().into_string().ok()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs =
                ["/run/console", "/var/lib/snugfit/agent.log", "/var/lib/snugfit/orphan.log"]
                    .map(|log| self.read(log));
            eprintln!("a machine's logs:\n{}", logs.concat());
        }
        // `wait` closes the holder's standard input, which ends the machine.
        let _ = self.holder.wait();
        self.programs.iter_mut().for_each(|program| _ = program.wait());
    }
}
