//! Throwaway machines on a network with no route out, which the local cloud's launcher adds to.

use std::{
    cell::OnceCell,
    ffi::OsStr,
    fs::{self, File},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use reqwest::{Certificate, blocking::Client};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

use crate::{
    common::{
        programs::write_script,
        wait::{TIMEOUT, poll},
    },
    support::{Server, Setup},
};

pub(crate) const HOSTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engines/hosts");
/// The address of the machine `hub`, which is for an engine's controller, and of the server.
pub(crate) const HUB: &str = "10.77.0.1";
const LINES_SHOWN: usize = 25;

/// Dropping this removes every machine, so it must outlive the server. See `hosts/machine.sh`.
pub(crate) struct Machines {
    folder: TempDir,
    own_network: File,
    /// The server's folder, which holds the files behind the nodes' loop devices.
    server_folder: OnceCell<PathBuf>,
}

impl Machines {
    /// Creates the hub. Until the drop, this thread and all that it starts are on the hub's
    /// network.
    pub(crate) fn start() -> Self {
        let folder = TempDir::with_prefix("snugfit-").expect("a temporary folder");
        let own_network = File::open("/proc/thread-self/ns/net").expect("a network");
        let machines = Self { folder, own_network, server_folder: OnceCell::new() };
        output(&mut machines.script(["create", "hub"]));
        let pid = fs::read_to_string(machines.path("hub/pid")).expect("the hub's process");
        enter(&File::open(format!("/proc/{}/ns/net", pid.trim())).expect("the hub's network"));
        machines
    }

    /// A path in `$MACHINES`, which every machine sees. `hub.pem` and `hub.key` are valid for
    /// [`HUB`].
    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a program in `$MACHINES`. One called `image` runs on each node before its boot
    /// script.
    pub(crate) fn program(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        write_script(&path, text);
        path
    }

    pub(crate) fn script(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(format!("{HOSTS}/machine.sh"));
        command.env("MACHINES", self.folder.path()).args(arguments).stdin(Stdio::null());
        command
    }

    /// Runs a shell line on a machine, and returns what it printed.
    #[track_caller]
    pub(crate) fn shell(&self, machine: &str, line: &str) -> String {
        output(&mut self.script(["run", machine, "bash", "-ec", line]))
    }

    pub(crate) fn has_shut_down(&self, machine: &str) -> bool {
        self.shell(machine, "ls /run").lines().any(|file| file == "shut-down")
    }

    #[track_caller]
    pub(crate) fn await_shutdown(&self, machine: &str) {
        let came = poll(|| self.has_shut_down(machine).then_some(()));
        assert!(came.is_some(), "{}", self.shell(machine, "cat /var/lib/snugfit/orphan.log"));
    }

    /// The machines that exist, including the hub.
    pub(crate) fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.path()).into_iter().flatten().flatten();
        let machines = entries.filter(|entry| entry.path().join("cgroups").exists());
        machines.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }

    /// Starts a server whose nodes are machines. `setup` must name the engine, its join script and
    /// a catalog, and may name another launcher with `--set`.
    pub(crate) fn serve(&self, mut setup: Setup) -> Server {
        // Nodes download this in place of a debug build, which is large.
        let binary = format!("#!/bin/sh\nexec {} \"$@\"\n", env!("CARGO_BIN_EXE_snugfit"));
        let binary = self.program("snugfit", &binary);
        let (certificate, key) = (self.path("hub.pem"), self.path("hub.key"));
        let arguments = [
            format!("--tls-cert={}", certificate.display()),
            format!("--tls-key={}", key.display()),
            format!("--set=server.url=https://{HUB}:8443"),
            format!("--set=server.ca_file={}", certificate.display()),
            format!("--set=node.binaries={}={}", std::env::consts::ARCH, binary.display()),
            format!("--set=cloud.local.launcher={HOSTS}/machine.sh"),
        ];
        self.server_folder.set(setup.path("")).expect("one server");
        setup.arguments.splice(..0, arguments);
        setup.listen = format!("{HUB}:8443");
        let mut server = setup.env("MACHINES", self.folder.path()).start();
        let authority = Certificate::from_pem(&fs::read(certificate).expect("a certificate"));
        let client = Client::builder().tls_certs_only([authority.expect("PEM")]);
        server.http = client.no_proxy().timeout(TIMEOUT).build().expect("a client");
        server
    }

    /// A launcher can outlive its server. One that is running has a lock file, and `remove` waits
    /// for it. One that starts later finds the file `closed`, and creates nothing.
    fn remove_all(&self) {
        let _ = fs::write(self.path("closed"), "");
        for entry in fs::read_dir(self.folder.path()).into_iter().flatten().flatten() {
            if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".lock") {
                let _ = self.script(["remove", name]).status();
            }
        }
    }

    fn show_logs(&self) {
        let files = walkdir::WalkDir::new(self.folder.path()).max_depth(2).sort_by_file_name();
        let files = files.into_iter().flatten().map(walkdir::DirEntry::into_path);
        for log in files.filter(|path| path.extension().is_some_and(|it| it == "log")) {
            let text = fs::read_to_string(&log).unwrap_or_default();
            let passed_over = text.lines().count().saturating_sub(LINES_SHOWN);
            text.lines().skip(passed_over).enumerate().for_each(|(index, line)| match index {
                0 => eprintln!("\n{}:\n{line:.400}", log.display()),
                _ => eprintln!("{line:.400}"),
            });
        }
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        enter(&self.own_network);
        self.remove_all();
        self.server_folder.get().inspect(|folder| detach_loop_devices_in(folder));
        if thread::panicking() {
            self.show_logs();
        }
    }
}

/// Only a server deletes volumes, so a test that fails while its server is down leaves them behind.
fn detach_loop_devices_in(folder: &Path) {
    for block in fs::read_dir("/sys/block").into_iter().flatten().flatten() {
        let backing_file = || fs::read_to_string(block.path().join("loop/backing_file"));
        let is_ours = || backing_file().is_ok_and(|file| Path::new(&file).starts_with(folder));
        if !is_ours() {
            continue;
        }
        // While the device is open, its number cannot pass to another test.
        let device = Path::new("/dev").join(block.file_name());
        if let Some(_open) = File::open(&device).ok().filter(|_| is_ours()) {
            let _ = Command::new("swapoff").arg(&device).output();
            let _ = Command::new("losetup").arg("--detach").arg(&device).output();
        }
    }
}

fn enter(network: &File) {
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).expect("root");
}

/// Asserts that the command succeeds, and returns what it printed.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [said, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}: {}\n{said}{complaint}", output.status);
    said.trim().to_owned()
}
