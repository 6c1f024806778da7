//! Right-sized tasks on one real node, and the figures of work that is submitted directly.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    common::{
        load,
        wait::{poll, shell_until},
    },
    contract::{self, only_attempt},
    support::{Server, assert_has},
};

/// The node must have 1 or 2 cpus, and between 1.25 and 2 GiB of memory.
pub(crate) const OPTIONS: &str =
    "--set sizing.enabled=true --node-types small --max-nodes 1 --set task.default.cpus=0.5";
const MIB: u64 = 1 << 20;
/// So many tasks ask for more cpus and memory than the node has.
pub(crate) const TASKS: usize = 5;
/// A task asks for half a cpu and this much memory, and can take all but what its runner needs.
pub(crate) const ASKED_MIB: u64 = 512;
const TAKEN_MIB: u64 = 450;

/// Tasks of one kind that wait for the test to open their gates.
pub(crate) struct Crowd<'a> {
    server: &'a Server,
    folder: PathBuf,
    ids: Vec<String>,
}

fn task(server: &Server, line: &str) -> Value {
    let folder = server.setup.path("data/crowd");
    let mut task = contract::task("crowd", &[&format!("cd {}; {line}", folder.display())]);
    task["resources"] = json!({"ram_gb": ASKED_MIB as f64 / 1024.0, "disk_gb": 0.01});
    task["inputs"] = json!([{"path": folder, "url": folder, "type": "DIRECTORY"}]);
    task
}

impl<'a> Crowd<'a> {
    /// Teaches the server that the kind uses little, and returns once all the tasks run at once.
    pub(crate) fn gather(server: &'a Server) -> Self {
        let folder = server.setup.path("data/crowd");
        fs::create_dir(&folder).expect("a folder");
        let teachers = [(); 3].map(|()| server.create(&task(server, load::SLEEP)));
        teachers.iter().for_each(|id| drop(only_attempt(&server.await_state(id, "COMPLETE"))));
        let create = |index| {
            // `dd` keeps its buffer until the pipe has been read. Time is the input of the sleep:
            // the memory is held for longer than the pause between two readings.
            let line = format!(
                "echo $OMP_NUM_THREADS $(grep -c ^processor /proc/cpuinfo) \
                 $(grep Cpus_allowed_list /proc/self/status | cut -f2) $SLURM_MEM_PER_NODE; : > {index}.started; {}; \
                 dd if=/dev/zero bs={TAKEN_MIB}M count=1 iflag=fullblock | \
                 {{ dd bs=1 count=1 of=/dev/null; sleep 2; {}; wc -c; }}",
                shell_until(&format!("[ -e {index}.take ]")),
                shell_until(&format!("[ -e {index}.release ]")),
            );
            server.create(&task(server, &line))
        };
        let crowd = Self { server, folder, ids: (0..TASKS).map(create).collect() };
        (0..TASKS).for_each(|index| crowd.await_file(&format!("{index}.started")));
        assert_eq!(crowd.events("node-launched"), 1, "{}", server.log());
        crowd
    }

    /// One task takes all that it asked for, and keeps its attempt. Then the others do at once, which
    /// is more than the node has.
    pub(crate) fn take_all(self) {
        self.open(0, "take");
        self.open(0, "release");
        only_attempt(&self.await_output(0));

        (1..TASKS).for_each(|index| self.open(index, "take"));
        let restarted = poll(|| (self.events("task-restarted") > 0).then_some(()));
        assert!(restarted.is_some(), "{}", self.server.log());
        (1..TASKS).for_each(|index| self.open(index, "release"));
        (1..TASKS).for_each(|index| drop(self.await_output(index)));
        assert_eq!(self.events("task-retried"), 0, "{}", self.server.log());
    }

    #[track_caller]
    fn await_output(&self, index: usize) -> Value {
        let task = self.server.await_state(&self.ids[index], "COMPLETE");
        let all_cpus = fs::read_to_string("/sys/devices/system/cpu/online").expect("a list");
        let expected = format!("1 1 {all_cpus}{}\n", TAKEN_MIB * MIB - 1);
        assert_eq!(task["logs"].as_array().map(Vec::len), Some(1), "{task:#}");
        assert_eq!(task["logs"][0]["logs"][0]["stdout"], expected, "{task:#}");
        assert_peak(&task["logs"][0]["metadata"], TAKEN_MIB);
        task
    }

    fn open(&self, index: usize, gate: &str) {
        fs::write(self.folder.join(format!("{index}.{gate}")), "").expect("a file");
    }

    #[track_caller]
    fn await_file(&self, name: &str) {
        let found = poll(|| self.folder.join(name).exists().then_some(()));
        assert!(found.is_some(), "{name} was never written\n{}", self.server.log());
    }

    fn events(&self, kind: &str) -> usize {
        let events = self.server.get(&format!("/api/v1/events?kind={kind}")).ok();
        events["events"].as_array().expect("a list").len()
    }
}

/// A task that needs more than it asked for is killed, although its node has room.
pub(crate) fn the_request_is_the_limit(server: &Server) {
    let id = server.create(&contract::task("over", &[crate::shortage::KILL_IN_A_PIPE]));
    let task = server.await_state(&id, "COMPLETE");
    assert_has(&task["logs"][0]["system_logs"].to_string(), &["ran out of memory"]);
}

/// For a pod or job, in a folder on a disk. It holds 100 MiB, and leaves more in the page cache.
pub(crate) fn direct_load() -> String {
    // Time is the input here: the node reads the figures once a second at worst.
    format!(
        "{}; {}; dd if=/dev/zero of=cached bs=1M count=80 iflag=fullblock; \
         dd if=/dev/zero bs=100M count=1 iflag=fullblock | {{ dd bs=1 count=1 of=/dev/null; sleep 3; }}; true",
        load::COMPUTE,
        load::WRITE_AND_READ
    )
}

/// Waits for the direct task called `name`, which has run [`direct_load`].
#[track_caller]
pub(crate) fn assert_direct_is_measured(server: &Server, name: &str) {
    let listed = || server.get(&format!("/api/v1/tasks?name={name}")).ok()["tasks"][0].clone();
    let task = poll(|| Some(listed()).filter(|it| it["state"] == "COMPLETE"));
    let task = task.unwrap_or_else(|| panic!("{:#}\n{}", listed(), server.log()));
    let id = task["id"].as_str().expect("an id");
    let figures = &server.get(&format!("/api/v1/tasks/{id}/why")).ok()["history"][0];
    assert!(task["cpus_used"].as_f64() > Some(0.0), "{task:#}");
    assert_eq!(task["memory_used_bytes"], figures["peak_memory_bytes"]);
    load::assert_consumed(figures, 1.0, 16.0, 112.0);
    assert_peak(figures, 100);
}

#[track_caller]
fn assert_peak(figures: &Value, mib: u64) {
    let peak = &figures["peak_memory_bytes"];
    let peak = peak.as_u64().or_else(|| peak.as_str()?.parse().ok());
    assert!(peak.is_some_and(|it| (mib..mib + 60).contains(&(it / MIB))), "{figures:#}");
}
