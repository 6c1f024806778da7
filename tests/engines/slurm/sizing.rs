//! Right-sized tasks on a real Slurm, and the jobs that users submit beside them.

use std::fs;

use super::{Cluster, IMAGE, manual};
use crate::{
    common::wait::wait_until,
    contract::{self, only_attempt},
    sizing::{self, Crowd},
    support::assert_has,
};

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn sized_tasks_outnumber_a_nodes_cpus_and_all_complete_though_they_overfill_its_memory() {
    let cluster = Cluster::configured(0, sizing::OPTIONS, |machines| {
        // A machine's cgroup is its root, so this gives each node the memory of its type.
        let limit = "[ -z \"$SNUGFIT_MEMORY_BYTES\" ] || echo 1500M > /sys/fs/cgroup/memory/memory.limit_in_bytes";
        machines.program("image", &format!("{IMAGE}{limit}\n"));
        fs::write(
            machines.path("cgroup.conf"),
            "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\nConstrainCores=yes\n",
        )
        .expect("a file");
    });
    let crowd = Crowd::gather(&cluster.server);
    let jobs = cluster.running_jobs();
    assert_eq!(jobs.len(), sizing::TASKS);
    assert!(
        jobs.iter().all(|it| it.0 == 1 && it.1 < sizing::ASKED_MIB && it.2 == "snugfit-shared"),
        "{jobs:?}"
    );
    let weights = || {
        cluster
            .machines
            .shell("n1", "find /sys/fs/cgroup/cpu/ -path '*/snugfit-t*/cpu.shares' | xargs -r cat")
    };
    let is_fraction = |shares: &&str| shares.parse::<u32>().is_ok_and(|it| it < 1024);
    assert_eq!(weights().lines().filter(is_fraction).count(), sizing::TASKS, "{}", weights());
    crowd.take_all();
    sizing::the_request_is_the_limit(&cluster.server);
    assert_eq!(weights(), "");
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn a_direct_job_stays_off_shared_cpus_gets_a_node_of_its_own_and_is_measured() {
    let cluster = Cluster::start("--set sizing.enabled=true --node-types small");
    let task = contract::Gated::create(&cluster.server, "sized");
    task.await_file("starts");
    assert_eq!(cluster.running_jobs()[0].2, "snugfit-shared");
    // The job's id differs from the array's for all but its last task.
    let job = cluster.sbatch(
        "--array=1-2 --mem=400 --tmp=1G",
        &format!("cd $TMPDIR; {}", sizing::direct_load()),
    );
    for index in 1..=2 {
        sizing::assert_direct_is_measured(&cluster.server, &format!("{job}_{index}"));
    }
    let nodes = cluster.machines.shell("hub", &format!("squeue -h -t all -j {job} -o %N"));
    assert!(nodes.lines().all(|it| it.ends_with("n2")), "{nodes}");
    assert!(cluster.events("task-waiting").is_empty(), "{}", cluster.server.log());
    task.open();
    only_attempt(&cluster.server.await_state(&task.id, "COMPLETE"));
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn without_the_shared_partition_a_sized_task_has_whole_cpus_beside_a_direct_job() {
    let cluster = Cluster::configured(0, sizing::OPTIONS, |machines| {
        let settings = fs::read_to_string(machines.path("slurm.conf")).expect("a file");
        let (older, _) = settings.split_once("PartitionName=snugfit-shared").expect("the line");
        fs::write(machines.path("slurm.conf"), older).expect("a file");
    });
    let resources = serde_json::json!({"cpu_cores": 1, "ram_gb": 1, "disk_gb": 0.01});
    let mut tasks =
        ["a", "b", "c"].map(|name| contract::Gated::asking(&cluster.server, name, &resources));
    // The three are equally good for the node, so any two may get it.
    wait_until("two tasks start", || tasks.iter().filter(|task| task.has_started()).count() >= 2);
    tasks.sort_by_key(|task| !task.has_started());
    let all = cluster.machines.shell("hub", "squeue -h -a -o %T");
    assert_eq!(all, "RUNNING\nRUNNING");
    assert!(cluster.running_jobs().iter().all(|it| it.1 < 1024 && it.2 == "main"));
    tasks[..2].iter().for_each(contract::Gated::open);
    tasks[2].await_file("starts");
    cluster.await_field(&cluster.sbatch("--mem=100 --tmp=1", "true"), "State", "COMPLETED");
    tasks[2].open();
    tasks
        .iter()
        .for_each(|task| drop(only_attempt(&cluster.server.await_state(&task.id, "COMPLETE"))));

    let mut doctor = cluster.server.setup.snugfit();
    let line = "doctor --engine slurm --catalog types.csv --set cloud.local.launcher=true --set sizing.enabled=true --json";
    let said = String::from_utf8(doctor.args(line.split(' ')).output().unwrap().stdout).unwrap();
    assert_has(&said, &[manual("slurm.conf").lines().last().expect("the partition's line")]);
    cluster.go_down();
}
