//! Nodes whose scratch is a thin pool. `hosts/guest.sh` gives these a kernel that has one.

use serde_json::json;

use super::{Cluster, IMAGE};
use crate::{
    common::wait::{shell_until, wait_until},
    contract::{self, only_attempt},
    support::assert_has,
};

const THIN: &str = "--set scratch.backend=thin";
/// No freezer stops a write that has begun.
const OVERFILLING_WRITE: &str = "dd if=/dev/zero bs=900M count=1 iflag=fullblock oflag=direct";
/// Gives a node an image for podman. The store is made beside the machine's /var, which is an overlay.
const PODMAN: &str = r#"
printf '%s\n' '[containers]' "netns = 'none'" 'default_ulimits = []' \
    '[engine]' "cgroup_manager = 'cgroupfs'" "events_logger = 'none'" > /etc/containers/containers.conf
mkdir -p lib/snugfit busybox/bin
mount --bind lib /var/lib
cp /bin/busybox busybox/bin
for name in sh dd; do ln -s busybox busybox/bin/$name; done
tar -C busybox -c . | podman import --quiet - localhost/busybox:1
"#;

#[test]
#[ignore = "needs root, Slurm, munge, bubblewrap and the device mapper"]
fn a_job_and_a_task_allocate_more_than_there_is_and_fill_it() {
    let cluster = Cluster::start(&format!("{THIN} --set cloud.local.disk_delay=5s"));
    let fill = |folder: &str| {
        format!(
            "fallocate -l 50G {folder}/a && \
             dd if=/dev/zero of={folder}/a bs=1M count=700 iflag=fullblock conv=notrunc,fsync"
        )
    };
    let id = cluster.server.create(&contract::task("task", &[&fill("/tmp")]));
    only_attempt(&cluster.server.await_state(&id, "COMPLETE"));
    let job = cluster.sbatch("--mem=256M", &fill("$TMPDIR"));
    cluster.await_field(&job, "State", "COMPLETED");
    assert!(!cluster.events("disk-grown").is_empty());
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm, munge, bubblewrap and the device mapper"]
fn no_output_leaves_a_task_whose_data_stayed_in_the_page_cache() {
    let fixed = "--set cluster.instance.hdd.scale.enabled=false --set task.retries=0";
    let cluster = Cluster::start(&format!("{THIN} {fixed}"));
    let stored = cluster.server.setup.path("data/result");
    let line = "echo done > /out/result; head -c 400M /dev/zero > /tmp/a";
    let mut task = contract::task("cached", &[line]);
    task["resources"]["ram_gb"] = json!(1.8);
    task["outputs"] = json!([{"path": "/out/result", "url": stored}]);
    let task = cluster.server.await_state(&cluster.server.create(&task), "EXECUTOR_ERROR");
    assert_has(&task.to_string(), &["ran out of disk"]);
    assert!(!stored.exists());
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm, munge, bubblewrap and the device mapper"]
fn a_task_is_canceled_and_its_node_removed_while_the_pool_is_full() {
    let cluster = Cluster::start(&format!("{THIN} --set cloud.local.disk_delay=100s"));
    let mut task = contract::task("blocked", &[&format!("{OVERFILLING_WRITE} of=/tmp/a")]);
    task["resources"]["ram_gb"] = json!(1.2);
    let id = cluster.server.create(&task);
    wait_until("a hold", || !cluster.events("task-held").is_empty());
    cluster.server.cancel(&id);
    cluster.server.await_state(&id, "CANCELED");
    assert!(cluster.events("disk-grown").is_empty());
    cluster.go_down();
}

fn await_blocked_dd(cluster: &Cluster) {
    // The cloud is as slow to make a node's first volume.
    wait_until("a node", || cluster.launches() > 0);
    wait_until("a hold", || !cluster.events("task-held").is_empty());
    cluster.machines.shell("n1", &shell_until("pgrep -r D -x dd"));
}

#[test]
#[ignore = "needs root, Slurm, munge and the device mapper"]
fn a_canceled_job_that_waits_on_the_shared_volume_ends_with_the_growth_and_drains_no_node() {
    let cluster = Cluster::start(&format!("{THIN} --set cloud.local.disk_delay=75s"));
    let other = cluster.sbatch(
        "--mem=100M",
        "echo kept > $TMPDIR/a; until [ -e /run/go ]; do sleep 1; done; grep kept $TMPDIR/a",
    );
    cluster.await_field(&other, "State", "RUNNING");
    // One step of growth has room for this much.
    let job = cluster.sbatch("--mem=1200M", &format!("{OVERFILLING_WRITE} bs=450M of=$TMPDIR/a"));
    await_blocked_dd(&cluster);
    cluster.machines.shell("hub", &format!("scancel {job}"));
    cluster.await_field(&job, "State", "CANCELLED");
    cluster.machines.shell("n1", "touch /run/go");
    cluster.await_field(&other, "State", "COMPLETED");
    assert_eq!(cluster.machines.shell("hub", "sinfo -h -R"), "");
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm, munge and the device mapper"]
fn down_ends_a_job_that_waits_on_the_shared_volume() {
    let cluster = Cluster::start(&format!("{THIN} --set cloud.local.disk_delay=100s"));
    cluster
        .sbatch("--mem=1200M --array=3 --no-requeue", &format!("{OVERFILLING_WRITE} of=$TMPDIR/a"));
    await_blocked_dd(&cluster);
    cluster.server.post("/api/v1/down?now=true", &json!({})).ok();
    cluster.await_nothing_left();
    assert!(cluster.events("disk-grown").is_empty());
}

#[test]
#[ignore = "needs root, Slurm, munge, podman and the device mapper"]
fn a_task_that_waits_on_its_containers_layer_is_canceled_while_the_pool_is_full() {
    let options = "--set runner.runtime=podman --set runner.image_allowance=128MiB";
    let options = format!("{THIN} {options} --set cloud.local.disk_delay=180s");
    let cluster = Cluster::configured(0, &options, |machines| {
        machines.program("image", &format!("{IMAGE}{PODMAN}"));
    });
    let mut task = contract::task("blocked", &[&format!("{OVERFILLING_WRITE} of=/a")]);
    task["resources"]["ram_gb"] = json!(1.2);
    let id = cluster.server.create(&task);
    await_blocked_dd(&cluster);
    cluster.server.cancel(&id);
    cluster.server.await_state(&id, "CANCELED");
    cluster.go_down();
    assert!(cluster.events("disk-grown").is_empty());
}
