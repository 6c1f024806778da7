//! Kubernetes: a real control plane, and a real kubelet on each node. snugfit has only the
//! permissions of its chart. `hosts/install-kubernetes.sh` installs what these need.

mod fixed_nodes;
mod thin;

use std::{env, fs, process::Command, thread, time::Duration};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    common::wait::{let_time_pass, poll, poll_every, wait_until},
    contract::{self, Gated, IMAGE, only_attempt},
    machines::{HOSTS, HUB, Machines, output},
    sizing::{self, Crowd},
    support::{Reply, Server, Setup, assert_has},
};

/// The server corrects these sizes from what the kubelets report.
const CATALOG: &str = "\
name,vcpus,memory_mib,price_on_demand,usable_cpus,usable_memory_mib
small,1,1536,0.10,1,1500
large,2,4096,0.30,2,4000
";
const SETTINGS: &str = r#"
fleet.catalog = "catalog.csv"
task.default = {cpus = 0.15, disk = "256MiB"}
runner.image_allowance = "64MiB"
runner.allow_paths = ["data"]
scratch.dedicated_from = "1GiB"
scale.batch_window = "3s"
limits.nodes = 4

[engine]
kind = "kubernetes"
selector = "!other-autoscaler"

[engine.kubernetes]
image = "localhost/snugfit:1"
served_namespaces = ["default"]
task_account = "snugfit-task"
"#;
const GIB: u64 = 1 << 30;
/// Each `kubectl` takes much cpu time.
const KUBECTL_INTERVAL: Duration = Duration::from_millis(500);

/// The server is declared first, so that it is dropped before the machines.
struct Cluster {
    server: Server,
    machines: Machines,
}

/// See `hosts/kubernetes.sh` for the arguments.
fn script(machines: &Machines, arguments: &[&str]) {
    let mut command = Command::new(format!("{HOSTS}/kubernetes.sh"));
    output(command.args(arguments).env("MACHINES", machines.path("")).env("PATH", path()));
}

fn start_control_plane() -> Machines {
    let machines = Machines::start();
    script(&machines, &["images", env!("CARGO_BIN_EXE_snugfit")]);
    script(&machines, &["start"]);
    machines
}

impl Cluster {
    fn start(options: &str) -> Self {
        let machines = start_control_plane();
        let mut setup = Setup::new(&format!("--config snugfit.toml {options}"))
            .file("catalog.csv", CATALOG)
            .file("snugfit.toml", SETTINGS)
            .env("KUBECONFIG", machines.path("server.conf"))
            .env("PATH", path());
        setup.arguments.push(format!("--set=engine.join_script={HOSTS}/kubernetes.sh join"));
        Self { server: machines.serve(setup), machines }
    }

    /// `kubectl` with the kubeconfig of `user`. `line` is split at spaces.
    fn kubectl_as(&self, user: &str, line: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.env("PATH", path()).env("HOME", self.machines.path(""));
        command.env("KUBECONFIG", self.machines.path(format!("{user}.conf"))).args(line.split(' '));
        command
    }

    #[track_caller]
    fn kubectl(&self, line: &str) -> String {
        output(&mut self.kubectl_as("admin", line))
    }

    #[track_caller]
    fn get(&self, line: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {line} -o json"))).expect("JSON")
    }

    fn create(&self, things: &[Value]) {
        let file = self.machines.path("things.json");
        let list = json!({"apiVersion": "v1", "kind": "List", "items": things});
        fs::write(&file, list.to_string()).expect("a file");
        self.kubectl(&format!("create -f {}", file.display()));
    }

    /// Polls `kubectl get` until `is_so` accepts its output, and returns that.
    #[track_caller]
    fn await_that(&self, line: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let found = poll_every(KUBECTL_INTERVAL, || Some(self.get(line)).filter(&is_so));
        found.unwrap_or_else(|| panic!("{:#}", self.get(line)))
    }

    #[track_caller]
    fn await_success(&self, pod: &str) {
        let has_ended =
            |pod: &Value| ["Succeeded", "Failed"].iter().any(|it| pod["status"]["phase"] == *it);
        let pod = self.await_that(&format!("pod/{pod}"), has_ended);
        assert_eq!(pod["status"]["phase"], "Succeeded", "{pod:#}");
    }

    #[track_caller]
    fn await_running(&self, pod: &str) -> Value {
        self.await_that(&format!("pod/{pod}"), |pod| pod["status"]["phase"] == "Running")
    }

    /// A pod that runs `line` and waits for [`Self::open_gate`], since its node may go as soon as it ends.
    fn gated_pod(&self, name: &str, requests: Value, line: &str) -> Value {
        let gate = self.machines.path("gate");
        fs::create_dir_all(&gate).expect("a folder");
        let line = format!("{line}; until [ -e /gate/open ]; do sleep 0.2; done");
        let mut pod = pod(name, requests, &line);
        pod["spec"]["volumes"] =
            json!([{"name": "work", "emptyDir": {}}, {"name": "gate", "hostPath": {"path": gate}}]);
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "work", "mountPath": "/tmp"}, {"name": "gate", "mountPath": "/gate"}]);
        pod
    }

    fn open_gate(&self) {
        fs::write(self.machines.path("gate/open"), "").expect("a file");
    }

    #[track_caller]
    fn await_event(&self, pod: &str, reason: &str) -> String {
        let line = format!("events --field-selector involvedObject.name={pod},reason={reason}");
        let events = self.await_that(&line, |events| events["items"] != json!([]));
        events["items"][0]["message"].as_str().expect("a message").to_owned()
    }

    fn node_of(&self, pod: &Value) -> Value {
        self.get(&format!("node/{}", pod["spec"]["nodeName"].as_str().expect("a node")))
    }

    fn assert_nothing_is_left(&self) {
        self.await_that("nodes", |nodes| nodes["items"] == json!([]));
        self.await_that("jobs -n snugfit", |jobs| jobs["items"] == json!([]));
        assert_eq!(self.machines.names(), ["hub"]);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            for line in [
                "get pods,nodes -A -o wide",
                "events -A --types Warning",
                "logs -n snugfit ds/snugfit-agent",
            ] {
                let said = self.kubectl_as("admin", line).output().map(|it| it.stdout);
                eprintln!("{line}:\n{}", String::from_utf8_lossy(&said.unwrap_or_default()));
            }
        }
    }
}

fn path() -> String {
    let own = env::var("SNUGFIT_TEST_KUBERNETES").expect("SNUGFIT_TEST_KUBERNETES names a folder");
    format!("{own}:{}", env::var("PATH").unwrap_or_default())
}

fn pod(name: &str, requests: Value, line: &str) -> Value {
    let container = json!({
        "name": "main",
        "image": IMAGE,
        "command": ["sh", "-c", line],
        "resources": {"requests": requests},
    });
    let spec = json!({"restartPolicy": "Never", "containers": [container]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn storage(node: &Value) -> u64 {
    let text = node["status"]["allocatable"]["ephemeral-storage"].as_str();
    text.and_then(|text| text.parse().ok()).expect("a number of bytes")
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn keeps_the_contract() {
    let mut cluster = Cluster::start("");
    let mut absent = contract::task("absent", &["true"]);
    absent["executors"][0]["command"] = json!(["no-such-program"]);
    let absent = cluster.server.create(&absent);
    // A stream's file outside the task's folders gets a mount of its own, which later executors
    // share.
    let mut relay = contract::task("relay", &["echo passed", "cat /baton"]);
    relay["executors"][0]["stdout"] = json!("/baton");
    let relay = cluster.server.create(&relay);
    // `fullblock` is needed because a hold, as when the agent is replaced, cuts a single read
    // short.
    let mut greedy =
        contract::task("greedy", &["dd if=/dev/zero of=/dev/null bs=180M count=1 iflag=fullblock"]);
    greedy["executors"][0]["ignore_error"] = json!(true);
    let greedy = cluster.server.create(&greedy);
    let kills = crate::shortage::kills_for_memory(&cluster.server);

    let server = &cluster.server;
    assert_eq!(
        only_attempt(&server.await_state(&absent, "EXECUTOR_ERROR"))["logs"][0]["exit_code"],
        127
    );
    assert_eq!(
        only_attempt(&server.await_state(&relay, "COMPLETE"))["logs"][1]["stdout"],
        "passed\n"
    );
    assert_has(&server.await_state(&greedy, "COMPLETE").to_string(), &["ran out of memory"]);
    kills(server);

    // A new agent takes over beside a running task, and a pod that is taken away costs an attempt.
    let moved = Gated::create(server, "moved");
    moved.await_file("starts");
    cluster.kubectl("delete pods -n snugfit -l app.kubernetes.io/component=agent");
    cluster.kubectl("delete pods -n snugfit -l snugfit/store");
    moved.open();
    assert_eq!(server.await_state(&moved.id, "COMPLETE")["logs"][0]["metadata"]["attempts"], "2");
    assert_eq!([moved.await_file("starts"), moved.await_file("ends")], ["once\nonce\n", "once\n"]);

    contract::check(&mut cluster.server);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn tasks_outlast_a_full_quota_and_end_though_the_agents_pod_stays_down() {
    let cluster = Cluster::start("");
    let server = &cluster.server;
    cluster.kubectl("create quota jobs -n snugfit --hard count/jobs.batch=0");
    cluster.await_that("quota/jobs -n snugfit", |quota| !quota["status"]["hard"].is_null());
    let [first, second] = ["first", "second"].map(|name| Gated::create(server, name));
    assert!(poll(|| server.log().contains("exceeded quota").then_some(())).is_some());
    cluster.kubectl("delete quota/jobs -n snugfit");
    for task in [&first, &second] {
        task.await_file("starts");
    }

    let has_taken_over = || {
        let logs = cluster.kubectl_as("admin", "logs -n snugfit ds/snugfit-agent").output().ok()?;
        String::from_utf8_lossy(&logs.stdout).contains("has taken the node over").then_some(())
    };
    poll_every(KUBECTL_INTERVAL, has_taken_over).expect("an agent in a pod");
    cluster.kubectl("delete daemonset/snugfit-agent -n snugfit --cascade=foreground");
    contract::end_without_an_agent(server, &first, &second);
    contract::await_empty_fleet(server);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn pods_get_the_nodes_that_they_need_and_no_others() {
    let mut cluster = Cluster::start("");
    let little = json!({"cpu": "100m", "memory": "64Mi"});
    // Only this pod's init container needs the larger type, and a disk.
    let mut heavy = cluster.gated_pod("heavy", little.clone(), "true");
    let first = json!({"memory": "3Gi", "ephemeral-storage": "6Gi"});
    heavy["spec"]["initContainers"] = pod("", first, "true")["spec"]["containers"].clone();
    heavy["spec"]["initContainers"][0]["name"] = json!("first");
    let mut picky = cluster.gated_pod("picky", json!({"cpu": "600m"}), "true");
    picky["spec"]["nodeSelector"] = json!({"node.kubernetes.io/instance-type": "small"});
    let huge = pod("huge", json!({"memory": "64Gi"}), "true");
    let mut zoned = pod("zoned", little.clone(), "true");
    zoned["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": "far"});
    let mut foreign = pod(
        "foreign",
        json!({"cpu": "1800m", "memory": "3Gi", "ephemeral-storage": "50Gi"}),
        "true",
    );
    foreign["metadata"]["labels"] = json!({"other-autoscaler": "yes"});

    cluster.create(&[huge, zoned, foreign]);
    assert_has(&cluster.await_event("huge", "NoNodeFits"), &["not enough memory", "64 GiB"]);
    assert_has(&cluster.await_event("zoned", "NoNodeFits"), &["topology.kubernetes.io/zone"]);
    assert_eq!(cluster.machines.names(), ["hub"]);

    // Another state folder has left a Node with the id that this one gives out next.
    let labels =
        json!({"snugfit/cluster": "default", "snugfit/store": "old", "snugfit/node": "n1"});
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let metadata = json!({"name": "old", "labels": labels});
    let old = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": ready});
    cluster.create(&[old, heavy, picky]);
    cluster.await_event("heavy", "NodeComing");
    cluster.server.end(Signal::KILL);
    cluster.server.restart();
    let [large, small] =
        ["heavy", "picky"].map(|name| cluster.node_of(&cluster.await_running(name)));
    for (node, name) in [(&large, "large"), (&small, "small")] {
        assert_eq!(node["metadata"]["labels"]["node.kubernetes.io/instance-type"], name);
    }
    assert!((6 * GIB..9 * GIB).contains(&storage(&large)), "{}", storage(&large));
    assert!(storage(&small) < 3 * GIB, "{}", storage(&small));
    // The usable size leaves out the kubelet's margin, and the agent's own request.
    assert_has(&cluster.server.log(), &["small offers 0.95 cpus and 1.3"]);

    let endless = "trap exit TERM; sleep 999 & wait";
    cluster.create(&[pod("endless", little, endless)]);
    cluster.await_running("endless");
    cluster.open_gate();
    ["heavy", "picky"].into_iter().for_each(|name| cluster.await_success(name));
    let cancel = || cluster.server.post("/api/v1/cancel", &json!({"tasks": ["endless"]}));
    assert!(poll(|| (cancel().status == 200).then_some(())).is_some());
    cluster
        .await_that("pods --field-selector metadata.name=endless", |it| it["items"] == json!([]));

    the_server_may_do_no_more_than_it_must(&cluster);
    contract::await_empty_fleet(&cluster.server);
    cluster.kubectl("delete node/old");
    cluster.assert_nothing_is_left();
    assert!(!cluster.machines.path("n3").exists(), "a third node was launched");
}

fn the_server_may_do_no_more_than_it_must(cluster: &Cluster) {
    let doctor = |extra: &[&str]| {
        let mut command = cluster.server.setup.snugfit();
        let settings = cluster.server.setup.arguments.iter().filter(|it| !it.starts_with("--tls"));
        command.args(["doctor", "--state-dir", "state"]).args(settings).args(extra);
        String::from_utf8(command.output().expect("snugfit runs").stdout).expect("text")
    };
    assert_has(
        &doctor(&[]),
        &["it has all that it needs", "a DaemonSet runs as snugfit-agent", " 0 failed"],
    );
    let further = doctor(&["--set=engine.kubernetes.served_namespaces=kube-system"]);
    assert_has(&further, &["it may not patch pods in kube-system"]);

    cluster.create(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "others"}})]);
    let image = r#"{"spec":{"containers":[{"name":"main","image":"other"}]}}"#;
    let patch = |path: &str, body: &str| {
        let kubeconfig = fs::read(cluster.machines.path("server.conf")).expect("a kubeconfig");
        let kubeconfig: Value = serde_json::from_slice(&kubeconfig).expect("JSON");
        let request = cluster.server.http.patch(format!("https://{HUB}:6443/api/v1/{path}"));
        let request =
            request.bearer_auth(kubeconfig["users"][0]["user"]["token"].as_str().expect("a token"));
        Reply::to(
            request
                .header("content-type", "application/strategic-merge-patch+json")
                .body(body.to_owned()),
        )
    };
    patch("nodes/others", r#"{"spec":{"unschedulable":true}}"#)
        .is_refused(422, &["only its own nodes"]);
    patch("namespaces/default/pods/huge", image).is_refused(422, &["only the tolerations"]);
    cluster.kubectl("delete node/others");
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_task_and_a_plain_pod_outgrow_their_disks_and_finish() {
    let cluster = Cluster::start("--set cloud.local.disk_delay=6s");
    let server = &cluster.server;
    // Time is the input here: `pause` sets the rate of writing, against the cloud's delay.
    let fill = |pause: &str| {
        format!("for i in $(seq 40); do fallocate -l 64M /tmp/$i || exit; sleep {pause}; done")
    };
    let mut task = contract::task("writer", &[&fill("0.05")]);
    task["resources"] = json!({"ram_gb": 0.5, "disk_gb": 1});
    let id = server.create(&task);
    // A plain pod is never held, so it must write slowly enough for the cloud to keep up.
    let requests = json!({"memory": "64Mi", "ephemeral-storage": "512Mi"});
    cluster.create(&[cluster.gated_pod("plain", requests, &(fill("1") + "; : > /gate/filled"))]);

    only_attempt(&server.await_state(&id, "COMPLETE"));
    let filled = cluster.machines.path("gate/filled");
    poll(|| filled.exists().then_some(())).expect("the pod's writes");
    let node = cluster.node_of(&cluster.get("pod/plain"));
    assert!(storage(&node) < 40 * (64 << 20), "{}", storage(&node));
    assert_has(&server.log(), &["disk-grown", "task-held", "task-released"]);

    // The DaemonSet's agent grew the disk, and the server accepts only the token of one of its
    // pods.
    let name = node["metadata"]["name"].as_str().expect("a name");
    let on_it = format!("get pods -n snugfit -o name --field-selector spec.nodeName={name}");
    let on_it = cluster.kubectl(&on_it);
    let agent = on_it.lines().find(|pod| pod.contains("agent")).expect("an agent");
    assert_has(&cluster.kubectl(&format!("logs -n snugfit {agent}")), &["has taken the node over"]);
    let bound = format!("--bound-object-kind Node --bound-object-name {name}");
    for token in [
        "snugfit-agent --audience snugfit".to_owned(),
        format!("snugfit-agent {bound}"),
        format!("snugfit-task --audience snugfit {bound}"),
    ] {
        let token = cluster.kubectl(&format!("create token -n snugfit {token}"));
        let request =
            server.anonymous(reqwest::Method::POST, "/nodes/v1/relief").bearer_auth(token);
        Reply::to(request).is_refused(401, &[]);
    }
    cluster.open_gate();
    cluster.await_success("plain");
    contract::go_down(server);
    cluster.assert_nothing_is_left();

    // A kubelet can register after its node was given up, while its machine is stopping.
    let metadata = json!({"name": name, "labels": node["metadata"]["labels"]});
    cluster.create(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_task_that_is_evicted_or_fails_on_the_kubelets_full_disk_is_retried_on_another_node() {
    let cluster = Cluster::start("--set cluster.instance.hdd.scale.enabled=false");
    let write = "fallocate -l 32M /tmp/$((i += 1))";
    // The task leaves less of its first disk, of 2 GiB, free than the tenth that the kubelet
    // requires, and then runs until it is evicted. A block is 4 KiB.
    let evicted =
        format!("while [ $(stat -fc %a /tmp) -gt 46000 ]; do {write} || exit; done; sleep 600");
    let failing = format!("while {write}; do :; done");
    // The tasks run one at a time, so that each has its node's disk to itself.
    for (name, fill) in [("evicted", evicted), ("failing", failing)] {
        let line = format!("[ $(stat -fc %b /tmp) -lt 640000 ] || exit 0; {fill}; exit 9");
        let mut task = contract::task(name, &[&line]);
        task["resources"]["disk_gb"] = json!(0.75);
        let task = cluster.server.await_state(&cluster.server.create(&task), "COMPLETE");
        assert_eq!(task["logs"][0]["metadata"]["attempts"], "2");
        assert_has(&task.to_string(), &["ran out of disk"]);
        contract::go_down(&cluster.server);
        cluster.assert_nothing_is_left();
        cluster.server.post("/api/v1/resume", &json!({})).ok();
    }
    let log = cluster.server.log();
    assert_eq!(log.matches("node-launched").count(), 4, "{log}");
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_node_with_no_server_ends_once_only_daemons_are_left_on_it() {
    let mut cluster = Cluster::start("--set node.orphan_limit=3s");
    cluster.create(&[cluster.gated_pod("work", json!({"cpu": "500m"}), "true")]);
    cluster.await_running("work");
    // Waits until the DaemonSet's agent has taken over, and holds the lock that shows contact.
    let line = "cd /var/lib/snugfit/scratch; [ -e relieved ] && ! flock --nonblock contact true && echo yes; true";
    poll(|| (cluster.machines.shell("n1", line) == "yes").then_some(())).expect("contact");
    cluster.server.end(Signal::KILL);
    // Time is the input here: the node must stay although `node.orphan_limit` has passed.
    let_time_pass(Duration::from_secs(6));
    assert!(!cluster.machines.has_shut_down("n1"));
    cluster.open_gate();
    cluster.machines.await_shutdown("n1");

    cluster.server.restart();
    contract::go_down(&cluster.server);
    contract::await_empty_fleet(&cluster.server);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn small_pods_of_different_kinds_share_one_node() {
    let cluster = Cluster::start("--node-types large --set scale.batch_window=30s");
    let names = ["align", "call", "merge"];
    for name in names {
        cluster.create(&[cluster.gated_pod(
            name,
            json!({"cpu": "400m", "memory": "200Mi"}),
            "true",
        )]);
        // The server sees each pod before the next one exists, so it could buy a node for each.
        let listed = || cluster.server.get(&format!("/api/v1/tasks?name={name}")).ok();
        wait_until("the server to see the pod", || listed()["count"] == 1);
    }
    names.iter().for_each(|name| drop(cluster.await_running(name)));
    let launches = cluster.server.get("/api/v1/events?kind=node-launched").ok();
    cluster.open_gate();
    contract::go_down(&cluster.server);
    contract::await_empty_fleet(&cluster.server);
    assert_eq!(launches["events"].as_array().map(Vec::len), Some(1), "{launches:#}");
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn sized_tasks_share_a_node_and_all_complete_though_they_overfill_it_and_a_pod_is_measured() {
    let cluster = Cluster::start(sizing::OPTIONS);
    let crowd = Crowd::gather(&cluster.server);
    let quotas = "find /sys/fs/cgroup/cpu/kubepods -name cpu.cfs_quota_us | xargs cat | sort -u";
    assert_eq!(cluster.machines.shell("n1", quotas), "-1");
    crowd.take_all();
    sizing::the_request_is_the_limit(&cluster.server);

    let line = format!("cd /tmp; {}", sizing::direct_load());
    cluster.create(&[cluster.gated_pod("plain", json!({"cpu": "100m", "memory": "400Mi"}), &line)]);
    cluster.open_gate();
    sizing::assert_direct_is_measured(&cluster.server, "plain");
    contract::go_down(&cluster.server);
    cluster.assert_nothing_is_left();
}
