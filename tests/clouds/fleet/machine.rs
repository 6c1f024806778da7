//! A simulated cloud machine: namespaces, with a loop device for each volume. Devices have the
//! names that the cloud's images give them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
};

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use tempfile::NamedTempFile;

use crate::{adapter::GIB, mock::Volume};

/// The machine's fake `shutdown` comes first, and only creates the file `/run/shut-down`.
const PATH: &str = "/run/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Dropping a machine ends its processes, which releases its mounts and devices.
pub(super) struct Machine {
    holder: Child,
    programs: Vec<Child>,
    disks: BTreeMap<String, Disk>,
}

struct Disk {
    file: NamedTempFile,
    device: String,
    /// The kernel detaches the device when this is closed, however the test ends.
    _user: File,
    link: PathBuf,
    size_gib: u64,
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
        let machine = Self { holder, programs: Vec::new(), disks: BTreeMap::new() };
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

    /// Adds, enlarges and removes disks until they match `volumes`.
    pub(super) fn plug(&mut self, volumes: &[&Volume]) {
        let is_gone = |name: &String, _: &mut Disk| volumes.iter().all(|it| it.name != *name);
        for (_, disk) in self.disks.extract_if(.., is_gone).collect::<Vec<_>>() {
            fs::remove_file(&disk.link).expect("a link");
            // Another test may be given the device's number next.
            fs::remove_file(self.path(&disk.device)).expect("a device file");
        }
        for volume in volumes {
            match self.disks.get_mut(&volume.name) {
                Some(disk) => disk.enlarge(volume.size_gib),
                None => _ = self.disks.insert(volume.name.clone(), self.add_disk(volume)),
            }
        }
    }

    fn add_disk(&self, volume: &Volume) -> Disk {
        // Unlike /tmp, /var/tmp is never a tmpfs.
        let file = NamedTempFile::new_in("/var/tmp").expect("a file");
        file.as_file().set_len(volume.size_gib * GIB).expect("a sparse file");
        let device = output_of(Command::new("losetup").args(["--find", "--show"]).arg(file.path()));
        let user = File::open(&device).expect("the device");
        output_of(Command::new("losetup").args(["--detach", &device]));
        output_of(Command::new("cp").arg("-a").arg(&device).arg(self.path("/dev")));
        let link = self.path(&link_of(volume));
        fs::create_dir_all(link.parent().expect("a folder")).expect("a folder");
        symlink(&device, &link).expect("a link");
        Disk { file, device, _user: user, link, size_gib: volume.size_gib }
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

impl Disk {
    fn enlarge(&mut self, size_gib: u64) {
        if std::mem::replace(&mut self.size_gib, size_gib) < size_gib {
            self.file.as_file().set_len(size_gib * GIB).expect("a sparse file");
            output_of(Command::new("losetup").args(["--set-capacity", &self.device]));
        }
    }
}

/// The link that udev makes on each cloud's images.
pub(super) fn link_of(Volume { device, .. }: &Volume) -> String {
    match (device["Ebs"].as_str(), device["Google"].as_str(), device["AzureLun"].as_u64()) {
        (Some(id), ..) => {
            format!("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{}", id.replace('-', ""))
        }
        (_, Some(name), _) => format!("/dev/disk/by-id/google-{name}"),
        (.., Some(lun)) => format!("/dev/disk/azure/scsi1/lun{lun}"),
        _ => panic!("no guest knows {device}"),
    }
}

#[track_caller]
pub(super) fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
