//! TES tasks on a cluster's own nodes: from a server that is not root, and beside a cloud.

use std::{
    env, fs,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::PathBuf,
    process::Command,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    common::wait::wait_until,
    contract::{self, Gated, await_reason, only_attempt},
    machines::{HOSTS, Machines, output},
    shortage,
    support::{Server, Setup, assert_has},
};

const NOBODY: u32 = 65534;
/// The shared folder is one that tasks may use, as it often is.
const OPTIONS: &str = "--engine slurm --allow-path data --set engine.slurm.shared_dir=data";

/// The server is declared first, so that it is dropped before the machines.
struct Lab {
    server: Server,
    machines: Machines,
}

/// See `hosts/fixed-slurm.sh` for the arguments.
fn boot(arguments: &[&str]) -> Machines {
    let machines = Machines::start();
    let mut script = Command::new(format!("{HOSTS}/fixed-slurm.sh"));
    output(script.args(arguments).env("MACHINES", machines.path("")));
    machines
}

fn setup(machines: &Machines, options: &str) -> Setup {
    let path =
        format!("{}:{}", machines.path("client/bin").display(), env::var("PATH").expect("a PATH"));
    Setup::new(&format!("{OPTIONS} {options}"))
        .env("PATH", path)
        .env("SLURM_CONF", machines.path("client/slurm.conf"))
}

fn as_nobody(machines: &Machines, options: &str) -> Setup {
    let mut setup = setup(machines, options);
    for folder in ["", "data"].map(|name| setup.path(name)) {
        chown(folder, Some(NOBODY), Some(NOBODY)).expect("root");
    }
    let as_user = format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups");
    setup.program.splice(..0, as_user.split(' ').map(Into::into));
    let home = setup.path("");
    setup.env("HOME", home)
}

impl Lab {
    fn start(options: &str) -> Self {
        let machines = boot(&["start"]);
        Self {
            server: as_nobody(&machines, &format!("--runtime host {options}")).start(),
            machines,
        }
    }

    fn slurm(&self, line: &str) -> String {
        self.machines.shell("hub", line)
    }

    /// The id and node of the only running job of a task that has started.
    fn job_of(&self, task: &Gated) -> (String, String) {
        task.await_file("starts");
        let logs = self.server.get(&format!("/api/v1/tasks/{}/logs", task.id)).text;
        let (_, place) = logs.rsplit_once("Slurm ran it as job ").expect(&logs);
        let words: Vec<&str> = place.split([' ', '"']).collect();
        (words[0].to_owned(), words[2].to_owned())
    }

    fn private_folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.server.setup.path("data")).expect("the shared folder");
        let paths = entries.map(|entry| entry.expect("an entry").path());
        paths.filter(|path| path.to_string_lossy().contains("/data/snugfit-")).collect()
    }
}

fn metadata(task: &Value) -> &Value {
    &task["logs"][0]["metadata"]
}

fn peak_mib(task: &Value) -> Option<u64> {
    Some(metadata(task)["peak_memory_bytes"].as_str()?.parse::<u64>().ok()? >> 20)
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn an_ordinary_user_gets_the_contract_retries_and_advice_and_leaves_nothing() {
    let mut lab = Lab::start("");
    assert_has(&lab.server.log(), &["no agent", "growing disk and swap", "the cluster's own"]);
    let [private] = &lab.private_folders()[..] else { panic!("{:?}", lab.private_folders()) };
    let found = fs::metadata(private).expect("the folder");
    assert_eq!((found.uid(), found.permissions().mode() & 0o777), (NOBODY, 0o700));

    let swap = crate::swap_lock::sole_use_of_swap();
    let assert_retried = shortage::kills_for_memory(&lab.server);
    let holds = "dd if=/dev/zero of=/dev/null bs=60M count=1 iflag=fullblock";
    let measured = lab.server.create(&contract::task("holds", &[holds]));
    let mut prying = contract::task("pries", &["true"]);
    prying["inputs"] = json!([{"path": "/in", "url": private, "type": "DIRECTORY"}]);
    let prying = lab.server.create(&prying);
    assert_retried(&lab.server);
    drop(swap);
    let measured = lab.server.await_state(&measured, "COMPLETE");
    assert!(peak_mib(&measured).is_some_and(|it| (55..110).contains(&it)), "{measured:#}");
    assert_eq!(metadata(&measured)["node"], "cluster");
    assert_has(
        &lab.server.await_state(&prying, "SYSTEM_ERROR").to_string(),
        &["server's own files"],
    );
    let advice =
        output(lab.server.setup.snugfit().args(["advise", "--state-dir", "state", "--json"]));
    let advice: Value = serde_json::from_str(&advice).expect("JSON");
    let kinds = advice["kinds"].as_array().expect("a list");
    let of_holds = kinds.iter().find(|kind| kind["kind"] == "holds").expect("its kind");
    assert!(of_holds["memory_used_bytes"].as_u64() > Some(55 << 20), "{advice:#}");

    contract::check(&mut lab.server);
    assert_eq!(lab.slurm("squeue -h -t all -o %U | sort -u"), NOBODY.to_string());
    lab.server.end(Signal::TERM);
    assert_eq!(lab.private_folders(), [] as [PathBuf; 0]);
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn a_bounded_queue_is_explained_and_outlasts_a_lost_node_and_a_strangers_cancel() {
    let lab = Lab::start("--set engine.max_pending=1");
    let whole_node = json!({"cpu_cores": 2, "ram_gb": 0.125, "disk_gb": 0.125});
    let [lost, canceled, pending, held] = ["lost", "canceled", "pending", "held"]
        .map(|it| Gated::asking(&lab.server, it, &whole_node));
    await_reason(&lab.server, &pending.id, "Slurm's reason is Resources");
    await_reason(&lab.server, &held.id, "engine.max_pending");
    assert_eq!(lab.slurm("squeue -h -o %T | sort | xargs"), "PENDING RUNNING RUNNING");
    assert_eq!(lab.server.task(&pending.id, "MINIMAL")["state"], "QUEUED");

    lab.server.cancel(&pending.id);
    lab.server.await_state(&pending.id, "CANCELED");
    lab.slurm(&format!("scancel {}", lab.job_of(&canceled).0));
    assert_has(
        &lab.server.await_state(&canceled.id, "CANCELED").to_string(),
        &["not through snugfit"],
    );
    lab.slurm(&format!("scontrol update NodeName={} State=DOWN Reason=test", lab.job_of(&lost).1));
    held.open();
    wait_until("the second start", || lost.await_file("starts") == "once\nonce\n");
    lost.open();
    shortage::completes_at_retry(&lab.server, &lost.id, "lost its node");
    only_attempt(&lab.server.await_state(&held.id, "COMPLETE"));
    assert!(!pending.has_started());
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn doctor_and_run_work_and_a_bad_set_up_is_put_into_words() {
    let machines = boot(&["start"]);
    let setup = as_nobody(&machines, "");
    let snugfit = |command: &str, rest: &str| {
        let line = format!("{command} {OPTIONS} --runtime host {rest}");
        let done = setup.snugfit().args(line.split_whitespace()).output().expect("snugfit starts");
        let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
        (done.status.code(), said.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    let expect = |(status, said): (Option<i32>, String), wanted, parts: &[&str]| {
        assert_eq!(status, Some(wanted), "{said}");
        assert_has(&said, parts);
    };
    expect(
        snugfit("doctor", ""),
        0,
        &["2 cpus and 1 GiB of memory, for up to 2h", "would take a job"],
    );
    expect(
        snugfit("doctor", "--set engine.slurm.partition=lob"),
        1,
        &["no partition `lob`", "to lab"],
    );
    expect(
        snugfit("doctor", "--set engine.slurm.options=--constraint=no"),
        1,
        &["Invalid feature"],
    );

    let run = |options: &str, command: &str| {
        snugfit("run", &format!("{options} --memory 100MiB --disk 1MiB --image any -- {command}"))
    };
    expect(run("--time-limit 1m", "expr 6 * 7"), 0, &["42", "on the cluster."]);
    assert_eq!(machines.shell("hub", "squeue -h -t all -o %l"), "16:00");
    expect(run("--set engine.slurm.options=--constraint=no", "true"), 1, &["Invalid feature"]);
    expect(run("--cpus 3", "true"), 1, &["no node of the cluster has 3 cpus"]);
    assert_eq!(fs::read_dir(setup.path("data")).expect("the shared folder").count(), 0);
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn where_jobs_have_no_cgroup_memory_is_still_measured_and_down_needs_no_server() {
    let machines = boot(&["start", "TaskPlugin=task/none", "ProctrackType=proctrack/linuxproc"]);
    let mut lab = Lab { server: as_nobody(&machines, "--runtime host").start(), machines };
    // Time is the input here: readings of processes count only once they span two seconds.
    let holds = "dd if=/dev/zero bs=60M count=1 iflag=fullblock | sleep 3";
    let measured = lab.server.create(&contract::task("holds", &[holds]));
    let endless = Gated::create(&lab.server, "endless");
    let measured = lab.server.await_state(&measured, "COMPLETE");
    assert!(peak_mib(&measured).is_some_and(|it| (55..110).contains(&it)), "{measured:#}");

    endless.await_file("starts");
    lab.server.end(Signal::KILL);
    let mut down = lab.server.setup.snugfit();
    output(
        down.current_dir("/")
            .args(["down", "--now", "--state-dir"])
            .arg(lab.server.setup.path("state")),
    );
    assert_eq!(lab.slurm("squeue -h -t all -o %T | sort | xargs"), "CANCELLED COMPLETED");
    assert_eq!(lab.private_folders(), [] as [PathBuf; 0]);
}

/// Makes the image in the server's folder as `image.tar` and `data/image.sif`, and podman's settings.
const MAKE_IMAGES: &str = r#"
    mkdir -p image/bin image/etc && cp /bin/busybox image/bin && touch image/etc/passwd image/etc/group
    for tool in $(busybox --list | grep -vx busybox); do ln -s busybox image/bin/$tool; done
    tar -C image -cf image.tar . && apptainer --silent build data/image.sif image
    printf '[storage]\ndriver="vfs"\ngraphroot="/var/tmp/store"\nrunroot="/var/tmp/run"\n' > storage.conf
    printf '[containers]\nnetns="none"\ndefault_ulimits=[]\n[engine]\ncgroup_manager="cgroupfs"\n' > containers.conf
"#;

#[test]
#[ignore = "needs root, Slurm, munge, Apptainer, podman and busybox-static"]
fn apptainer_and_podman_run_an_ordinary_users_tasks_within_the_jobs_memory() {
    let _swap = crate::swap_lock::sole_use_of_swap();
    let machines = boot(&["start"]);
    let run = |runtime: &str| {
        let mut setup = as_nobody(&machines, &format!("--runtime {runtime}"));
        let home = setup.path("");
        output(Command::new("sh").args(["-ec", MAKE_IMAGES]).current_dir(&home).env("HOME", &home));
        let (image, job_setup) = match runtime {
            "podman" => (
                contract::IMAGE.into(),
                "export CONTAINERS_CONF=~/containers.conf CONTAINERS_STORAGE_CONF=~/storage.conf \
                 XDG_RUNTIME_DIR=/var/tmp/session; mkdir -p $XDG_RUNTIME_DIR; \
                 podman import -q ~/image.tar localhost/busybox:1"
                    .to_owned(),
            ),
            _ => (
                setup.path("data/image.sif"),
                // An unpacked image needs no /dev/fuse, which may be for root only.
                format!("export APPTAINER_UNSQUASH=1 PATH={}", env::var("PATH").expect("a PATH")),
            ),
        };
        setup.arguments.push(format!("--set=engine.slurm.job_setup={job_setup}"));
        let server = setup.start();
        let mut task = contract::task("big", &[shortage::KILL_IN_A_PIPE]);
        task["executors"][0]["image"] = json!(image);
        task["executors"][0]["stdout"] = json!("/out/count");
        task["outputs"] = json!([{"path": "/out/count", "url": server.setup.path("data/count")}]);
        (server.create(&task), server)
    };
    for (id, server) in ["apptainer", "podman"].map(run) {
        shortage::completes_at_retry(&server, &id, "ran out of memory");
        let count = fs::read_to_string(server.setup.path("data/count")).expect("an output");
        assert_eq!(count.trim(), (150 << 20).to_string());
        let done = server.task(&id, "FULL");
        assert!(peak_mib(&done) > Some(140), "{done:#}");
    }
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn with_a_cloud_a_scatter_fills_the_cluster_and_only_the_rest_is_bought() {
    let machines = boot(&["start-with-cloud"]);
    let options = "--runtime host --catalog types.csv --set engine.selector=cloud \
        --set engine.join_script=/var/lib/snugfit/slurmd --set scale.cluster_wait=5s --set scale.batch_window=10s";
    let setup = setup(&machines, options)
        .file("types.csv", "name,vcpus,memory_mib,price_on_demand\nsmall,2,2048,0.01\n");
    let mut doctor = setup.snugfit();
    doctor
        .arg("doctor")
        .args(&setup.arguments)
        .args(["--set=cloud.local.launcher=true", "--state-dir=state"]);
    let said =
        doctor.arg("--set=engine.slurm.partition=cloud").output().expect("snugfit starts").stdout;
    assert_has(&String::from_utf8_lossy(&said), &["cloud also has the nodes that snugfit buys"]);
    let lab = Lab { server: machines.serve(setup), machines };
    let tasks = ["a", "b", "c", "d", "e", "f"].map(|name| Gated::create(&lab.server, name));
    tasks.iter().for_each(|task| drop(task.await_file("starts")));
    tasks.iter().for_each(Gated::open);
    let node_of = |task: &Gated| {
        let done = lab.server.await_state(&task.id, "COMPLETE");
        assert_eq!(task.await_file("starts"), "once\n");
        metadata(&done)["node"].as_str().expect("a node").to_owned()
    };
    assert_eq!(
        tasks.each_ref().map(node_of),
        ["cluster", "cluster", "cluster", "cluster", "n1", "n1"]
    );
    contract::go_down(&lab.server);
    let launches = lab.server.get("/api/v1/events?kind=node-launched").ok();
    assert_eq!(launches["events"].as_array().map(Vec::len), Some(1));
}
