//! TES tasks on a cluster's own node: with only the manual's Role, and beside a cloud.

use serde_json::{Value, json};

use super::{Cluster, script, start_control_plane};
use crate::{
    contract::{self, Gated, await_reason},
    machines::output,
    shortage,
    support::{Setup, assert_has},
};

fn metadata(task: &Value, key: &str) -> String {
    task["logs"][0]["metadata"][key].as_str().unwrap_or_else(|| panic!("{task:#}")).to_owned()
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_role_in_one_namespace_gets_the_contract_retries_and_reasons() {
    let machines = start_control_plane();
    let mut setup = Setup::new(
        "--engine kubernetes --allow-path data --set engine.kubernetes.image=localhost/snugfit:1 \
         --set task.default.cpus=0.15 --set runner.image_allowance=64MiB --set scale.placement_deadline=5s",
    )
    .env("KUBECONFIG", machines.path("lab.conf"));
    let data = setup.path("data").display().to_string();
    setup.arguments.push(format!("--set=engine.kubernetes.claims={data}=lab-data"));
    script(&machines, &["fixed_node"]);
    script(&machines, &["own_namespace", &data]);
    let doctor =
        output(setup.snugfit().args(["doctor", "--state-dir", "state"]).args(&setup.arguments));
    assert_has(&doctor, &["may run tasks in its namespace"]);
    let mut cluster = Cluster { server: setup.start(), machines };
    let server = &cluster.server;

    let asking = |name, cpus: u32| {
        Gated::asking(server, name, &json!({"cpu_cores": cpus, "ram_gb": 0.125, "disk_gb": 0.125}))
    };
    let evicted = asking("evicted", 1);
    evicted.await_file("starts");
    let [pending, huge] = [("pending", 2), ("huge", 3)].map(|(name, cpus)| asking(name, cpus));
    await_reason(server, &pending.id, "Insufficient cpu");
    assert_has(
        &server.await_state(&huge.id, "SYSTEM_ERROR").to_string(),
        &["larger than every node"],
    );
    assert_eq!(server.task(&pending.id, "MINIMAL")["state"], "QUEUED");
    let over_quota = asking("over-quota", 100);
    await_reason(server, &over_quota.id, "exceeded quota");
    for task in [pending, over_quota] {
        server.cancel(&task.id);
        server.await_state(&task.id, "CANCELED");
    }
    cluster.kubectl("delete pods -n lab -l snugfit/attempt=t1-1");
    evicted.open();

    let assert_retried = shortage::kills_for_memory(server);
    let holds = "dd if=/dev/zero of=/dev/null bs=60M count=1 iflag=fullblock";
    let measured =
        server.await_state(&server.create(&contract::task("holds", &[holds])), "COMPLETE");
    let peak: u64 = metadata(&measured, "peak_memory_bytes").parse().expect("a number");
    assert!((55..90).contains(&(peak >> 20)), "{measured:#}");
    assert_retried(server);
    shortage::completes_at_retry(server, &evicted.id, "lost its node");
    cluster.kubectl("delete resourcequota -n lab lab");
    contract::check(&mut cluster.server);
    cluster.await_that("jobs,pods,secrets -n lab", |left| left["items"] == json!([]));
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn with_a_cloud_only_what_the_own_node_has_no_room_for_is_bought() {
    let cluster = Cluster::start("--set engine.fixed_nodes=true --set scale.cluster_wait=5s");
    script(&cluster.machines, &["fixed_node"]);
    script(&cluster.machines, &["grant_role", "snugfit", "snugfit-server"]);
    let server = &cluster.server;
    let resources = json!({"cpu_cores": 1, "ram_gb": 0.125, "disk_gb": 0.125});
    let tasks = ["a", "b", "c"].map(|name| Gated::asking(server, name, &resources));
    tasks.iter().for_each(|task| drop(task.await_file("starts")));
    tasks.iter().for_each(Gated::open);
    let mut nodes = tasks.map(|task| metadata(&server.await_state(&task.id, "COMPLETE"), "node"));
    nodes.sort();
    assert_eq!(nodes, ["cluster", "cluster", "n1"]);
    assert_eq!(server.get("/api/v1/tasks").ok()["count"], 3, "a pod was taken for a direct task");
    contract::go_down(server);
    cluster.await_that("jobs -n snugfit", |jobs| jobs["items"] == json!([]));
}
