//! What a killed server, a reboot and a full disk do to tasks.

mod clock;
mod faults;
mod format;
mod full_disk;
mod growth;
mod kills;
mod machine;
mod pick_up;

use std::fs;

use rustix::process::{Signal, geteuid};
use serde_json::{Value, json};

use crate::{
    common::wait::{poll, wait_until},
    support::{Server, Setup},
};

/// Cpus are nominal, so these tests run the same on a machine with one cpu.
const NODES: &str =
    "name,vcpus,memory_mib,usable_memory_mib,price_on_demand\nsmall,3,500,400,0.5\n";
const OPTIONS: &str =
    "--runtime host --allow-path data --catalog nodes.csv --set scale.batch_window=0s";

/// A server as it runs without root: no cgroups, and plain folders for scratch.
fn plain(options: &str) -> Setup {
    Setup::new(&format!("{OPTIONS} --set cloud.local.isolate=false {options}"))
        .file("nodes.csv", NODES)
}

/// A server with cgroups and volumes.
fn isolated(options: &str) -> Setup {
    assert!(geteuid().is_root(), "this test needs root");
    Setup::new(&format!("{OPTIONS} {options}")).file("nodes.csv", NODES)
}

/// A task that works in the server's folder `data` itself, and first adds its name to `ran` there.
/// The line can call `await FILE`.
fn counted(setup: &Setup, name: &str, line: &str) -> Value {
    let data = setup.path("data");
    let await_file = r#"await() { until test -e "$1"; do sleep 0.05; done; }"#;
    let script = format!("{await_file}; echo {name} >> ran; {line}");
    json!({
        "name": name,
        "resources": {"cpu_cores": 1, "ram_gb": 0.125, "disk_gb": 0.5},
        "inputs": [{"url": data, "path": data, "type": "DIRECTORY"}],
        "executors": [{"image": "any", "workdir": data, "command": ["bash", "-ec", script]}],
    })
}

impl Setup {
    /// The name of each task, once for each time that it really began to run, sorted.
    fn executions(&self) -> Vec<String> {
        let ran = fs::read_to_string(self.path("data/ran")).unwrap_or_default();
        let mut names: Vec<String> = ran.lines().map(str::to_owned).collect();
        names.sort();
        names
    }

    fn touch(&self, name: &str) {
        fs::write(self.path("data").join(name), "").expect("a file for tasks to see");
    }

    #[track_caller]
    fn await_file(&self, name: &str) {
        wait_until(name, || self.path("data").join(name).exists());
    }
}

impl Server {
    /// Creates a [`counted`] task, and waits until it runs.
    #[track_caller]
    fn begin(&self, name: &str, line: &str) -> String {
        let id = self.create(&counted(&self.setup, name, line));
        wait_until(name, || self.setup.executions().iter().any(|one| one == name));
        id
    }

    fn kill(&mut self) {
        self.end(Signal::KILL);
    }

    /// What `snugfit why` knows of each attempt.
    #[track_caller]
    fn history(&self, id: &str) -> Vec<Value> {
        let story = self.get(&format!("/api/v1/tasks/{id}/why")).ok();
        story["history"].as_array().expect("a list of attempts").clone()
    }

    /// Stops a server that has no task left, which must leave nothing on the machine.
    #[track_caller]
    fn stop_and_assert_nothing_is_left(&mut self) {
        let cgroup = self.setup.host_id();
        assert!(self.end(Signal::TERM).is_some_and(|status| status.success()));
        // A loop device is detached a moment after its last user, which may be udev, closes it.
        poll(|| self.setup.leftovers(&cgroup).is_empty().then_some(()));
        assert_eq!(self.setup.leftovers(&cgroup), [""; 0]);
    }
}
