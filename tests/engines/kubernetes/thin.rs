//! Nodes whose scratch is a thin pool. `hosts/guest.sh` gives these a kernel that has one.

use serde_json::json;

use super::{Cluster, GIB, storage};
use crate::{
    common::wait::wait_until,
    contract::{self, only_attempt},
    support::assert_has,
};

const THIN: &str = "--set scratch.backend=thin";

/// Writes `mib` at once, and waits until it is on the disk.
fn write(mib: u32) -> String {
    format!("dd if=/dev/zero of=/tmp/data bs=1M count={mib} iflag=fullblock conv=fsync")
}

#[test]
#[ignore = "needs root, Kubernetes and the device mapper"]
fn a_plain_pod_and_a_task_outlive_a_slow_cloud() {
    let cluster = Cluster::start(&format!("{THIN} --set cloud.local.disk_delay=30s"));
    let server = &cluster.server;
    let line = write(2500) + " || exit; : > /gate/filled";
    cluster.create(&[cluster.gated_pod("plain", json!({"memory": "64Mi"}), &line)]);
    let node = cluster.node_of(&cluster.await_running("plain"));
    wait_until("the pod's writes", || cluster.machines.path("gate/filled").exists());
    assert_has(&server.log(), &["disk-grown", "task-held", "task-released"]);

    assert!(storage(&node) > 10_000 * GIB, "{}", storage(&node));
    let name = node["metadata"]["name"].as_str().expect("a name");
    assert_eq!(cluster.machines.shell(name, "stat -fc %T /var/lib/containerd"), "xfs");
    assert_has(&cluster.machines.shell(name, "pgrep -fa 'images prune'"), &["prune 60"]);

    let own = "[ $(df /tmp | grep -o '^/dev/[^ ]*') != $(df /etc/hosts | grep -o '^/dev/[^ ]*') ]";
    let id = server.create(&contract::task("writer", &[own, &write(700)]));
    only_attempt(&server.await_state(&id, "COMPLETE"));
    let volumes = || cluster.machines.shell(name, "cat /sys/block/dm-*/dm/name");
    assert!(!volumes().lines().any(|name| name.ends_with("-1")), "{}", volumes());
    cluster.open_gate();
    cluster.await_success("plain");
    contract::go_down(server);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Kubernetes and the device mapper"]
fn a_pod_that_asks_for_more_than_its_node_has_gets_it_at_once() {
    let cluster = Cluster::start(THIN);
    cluster.create(&[cluster.gated_pod("small", json!({"memory": "64Mi"}), "true")]);
    let node = cluster.await_running("small")["spec"]["nodeName"].clone();
    let requests = json!({"memory": "64Mi", "ephemeral-storage": "20Gi"});
    cluster.create(&[cluster.gated_pod("large", requests, "true")]);
    assert_eq!(cluster.await_running("large")["spec"]["nodeName"], node);
    wait_until("growth", || cluster.server.log().contains("disk-grown"));
    assert_has(&cluster.server.log(), &["to 23."]);
    cluster.open_gate();
    contract::go_down(&cluster.server);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Kubernetes and the device mapper"]
fn with_no_growth_a_task_runs_out_and_a_plain_pod_is_refused_or_evicted() {
    let cluster = Cluster::start(&format!("{THIN} --set cluster.instance.hdd.scale.enabled=false"));
    let server = &cluster.server;
    let mut task = contract::task("greedy", &[&format!("{} || true", write(2200))]);
    task["resources"]["disk_gb"] = json!(0.75);
    let id = server.create(&task);
    // On an emulated cpu, each attempt with its node's boot takes most of one wait's time.
    wait_until("a retry", || server.log().contains("task-retried"));
    crate::shortage::completes_at_retry(server, &id, "ran out of disk");

    let line =
        "while dd if=/dev/zero of=/tmp/$((i += 1)) bs=1M count=64 conv=fsync; do :; done; exit 9";
    cluster.create(&[cluster.gated_pod("plain", json!({"memory": "64Mi"}), line)]);
    cluster.await_that("pod/plain", |pod| pod["status"]["phase"] == "Failed");
    contract::go_down(server);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Kubernetes and the device mapper"]
fn down_removes_a_node_whose_plain_pod_waits_for_space() {
    let cluster = Cluster::start(&format!("{THIN} --set cloud.local.disk_delay=150s"));
    let line = "dd if=/dev/zero of=/tmp/data bs=32M count=200 iflag=fullblock oflag=direct";
    cluster.create(&[cluster.gated_pod("plain", json!({"memory": "64Mi"}), line)]);
    // The cloud is as slow to make a node's first volume.
    wait_until("a node", || cluster.server.log().contains("node-launched"));
    cluster.await_running("plain");
    wait_until("a hold", || cluster.server.log().contains("task-held"));
    cluster.server.post("/api/v1/down?now=true", &json!({})).ok();
    contract::await_empty_fleet(&cluster.server);
    assert!(!cluster.server.log().contains("disk-grown"), "{}", cluster.server.log());
}
