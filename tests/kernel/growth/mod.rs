//! Scratch and swap that grow under a running task.

mod bounds;
mod crash;
mod full;
mod race;
mod standalone;
mod swap;

use std::{fs, path::PathBuf};

use crate::support::{Outcome, Rig, cgroups_named};

const SLOW_CLOUD: &str = "--set cloud.local.disk_delay=3s";
const BY_ATTACHING: &str = "--set cloud.local.live_resize=false";
const GROWTH_OFF: &str = "--set cluster.instance.hdd.scale.enabled=false";

/// A shell line that runs `load.sh`.
fn load(arguments: &str) -> String {
    format!("'{}/tests/kernel/growth/load.sh' {arguments}", env!("CARGO_MANIFEST_DIR"))
}

impl Outcome {
    /// The messages of the events of one kind, from the JSON document.
    fn events(&self, kind: &str) -> Vec<String> {
        let document = self.json();
        let events = document["events"].as_array().expect("a list of events");
        let of_kind = events.iter().filter(|event| event["kind"] == kind);
        of_kind.map(|event| event["message"].as_str().expect("a message").to_owned()).collect()
    }

    /// Asserts that the one task read back what it wrote, at its first attempt.
    #[track_caller]
    fn keeps_its_data(self) -> Self {
        let outcome = self.exits(0).says(&["intact"]);
        assert_eq!(outcome.json()["tasks"][0]["attempts"], 1);
        outcome
    }
}

impl Rig {
    /// The folder of the one run that is in progress.
    fn run_folder(&self) -> PathBuf {
        let mut entries = fs::read_dir(self.temp()).expect("a folder").flatten();
        entries.next().expect("a run folder").path()
    }

    /// The cgroup of the run that is in progress, in each hierarchy.
    fn run_cgroups(&self) -> Vec<PathBuf> {
        cgroups_named(&self.run_folder().file_name().expect("a name").to_string_lossy())
    }
}

/// Whether the first attempt of the run's task with this number, on its first node, is frozen.
fn is_frozen(run_cgroups: &[PathBuf], task: u32) -> bool {
    let reads = |file: &str, frozen: &str| {
        let files = run_cgroups.iter().map(|run| run.join(format!("n1/t{task}-1/{file}")));
        files.flat_map(fs::read_to_string).any(|state| state.starts_with(frozen))
    };
    reads("freezer.state", "FR") || reads("cgroup.freeze", "1")
}
