//! A real `slurmctld`, set up as docs/reference/slurm.md says, and a real `slurmd` on each node.
//!
//! The programs are the installed ones, or those that `hosts/fetch-slurm.sh` has put in
//! `SNUGFIT_TEST_SLURM`.

mod fixed_nodes;
mod sizing;
mod thin;

use std::{env, fs, os::unix::fs::symlink, time::Duration};

use rustix::process::Signal;
use serde_json::Value;

use crate::{
    common::wait::{let_time_pass, poll, shell_until},
    contract::{self, await_empty_fleet, only_attempt},
    machines::{HUB, Machines},
    support::{Server, Setup, assert_has},
};

const MANUAL: &str = include_str!("../../../docs/reference/slurm.md");
const OPTIONS: &str = "--engine slurm --catalog types.csv --runtime host --allow-path data \
    --set engine.join_script=/var/lib/snugfit/slurmd --set scale.batch_window=1s --set task.default.disk=256MiB";
const IMAGE: &str = include_str!("../hosts/slurm-image.sh");
/// Overfills 1 GiB of scratch, the least that docs/reference/growth.md advises for a busy machine.
const OVERFILL: &str = "head -c 1500M /dev/zero > $TMPDIR/big && sync $TMPDIR/big";

/// The server is declared first, so that it is dropped before the machines.
struct Cluster {
    server: Server,
    machines: Machines,
}

fn manual(file: &str) -> &'static str {
    let (_, rest) = MANUAL.split_once(&format!("title=\"{file}\"\n")).expect("the file");
    rest.split_once("```").expect("its end").0
}

fn start_controller(machines: &Machines) {
    let start = "setsid -f slurmctld -D -i &>> $MACHINES/slurmctld.log";
    machines.shell("hub", &format!("{start}; {}", shell_until("scontrol ping")));
}

fn installed_mib() -> u64 {
    rustix::system::sysinfo().totalram >> 20
}

impl Cluster {
    fn start(options: &str) -> Self {
        Self::with_gpus(0, options)
    }

    /// Each small node has `gpus` GPUs, which are harmless device files.
    fn with_gpus(gpus: u32, options: &str) -> Self {
        Self::configured(gpus, options, |_| {})
    }

    /// `change` may alter the files in `$MACHINES` before anything reads them.
    fn configured(gpus: u32, options: &str, change: impl FnOnce(&Machines)) -> Self {
        let machines = Machines::start();
        if let Some(release) = env::var_os("SNUGFIT_TEST_SLURM") {
            symlink(release, machines.path("release")).expect("a link");
        }
        let local = format!(
            "ClusterName=test\nSlurmctldHost=hub({HUB})\nSlurmUser=root\nMailProg=/bin/true\n\
             StateSaveLocation=/var/spool/slurmctld\nSlurmdLogFile={}\n",
            machines.path("%n.log").display()
        );
        let mut settings = local + manual("slurm.conf");
        if gpus > 0 {
            settings =
                settings.replace("State=FUTURE", "State=FUTURE Gres=gpu:8") + "GresTypes=gpu\n";
            fs::write(machines.path("gres.conf"), "Name=gpu File=/run/gpu[0-1]\n").expect("a file");
        }
        fs::write(machines.path("slurm.conf"), settings).expect("a file");
        fs::write(machines.path("cgroup.conf"), manual("cgroup.conf")).expect("a file");
        machines.program("image", IMAGE);
        change(&machines);
        machines.shell("hub", "$MACHINES/image; mkdir -p /var/spool/slurmctld");
        start_controller(&machines);
        // The server does not run on the hub, but must use the hub's munge, so wrappers run Slurm's
        // commands there.
        fs::create_dir(machines.path("bin")).expect("a folder");
        for name in ["squeue", "sinfo", "sbatch", "scancel", "scontrol"] {
            let (folder, hosts) = (machines.path(""), crate::machines::HOSTS);
            let program = format!(
                "#!/bin/sh\n[ ! -e /run/snugfit/joined ] || exec /usr/bin/{name} \"$@\"\n\
                 MACHINES={} exec {hosts}/machine.sh run hub env SLURM_BITSTR_LEN=0 /usr/bin/{name} \"$@\"\n",
                folder.display()
            );
            machines.program(&format!("bin/{name}"), &program);
        }
        // The type `whole` advertises more than this machine has, as every cloud's types do.
        let types = format!(
            "name,vcpus,memory_mib,price_on_demand,gpus\nsmall,2,2048,0.01,{gpus}\nwhole,2,{},0.1,0\n",
            installed_mib() + 378
        );
        let path = format!("{}:{}", machines.path("bin").display(), env!("PATH"));
        let setup =
            Setup::new(&format!("{OPTIONS} {options}")).file("types.csv", types).env("PATH", path);
        Self { server: machines.serve(setup), machines }
    }

    fn sbatch(&self, options: &str, line: &str) -> String {
        let output = self.machines.path("job-%j.log");
        self.sbatch_as("root", &format!("-o {} {options}", output.display()), line)
    }

    fn sbatch_as(&self, user: &str, options: &str, line: &str) -> String {
        let line = format!(
            "cd /; setpriv --reuid {user} --regid $(id -g {user}) --clear-groups \
             sbatch --parsable {options} --wrap '{line}'"
        );
        self.machines.shell("hub", &line)
    }

    /// Waits until `field` of each of the job's tasks holds `text`.
    #[track_caller]
    fn await_field(&self, job: &str, field: &str, text: &str) {
        let ask =
            || self.machines.shell("hub", &format!("squeue -h -r -t all -j {job} -O {field}:1000"));
        let seen = poll(|| ask().lines().all(|line| line.contains(text)).then_some(()));
        assert!(seen.is_some(), "job {job}: {}\n{}", ask(), self.server.log());
    }

    /// The cpus, memory and partition of each job that runs.
    fn running_jobs(&self) -> Vec<(u32, u64, String)> {
        let parse = |line: &str| {
            let [cpus, memory, partition] = *line.split(' ').collect::<Vec<_>>() else {
                panic!("{line}")
            };
            (
                cpus.parse().expect(line),
                memory.trim_end_matches('M').parse().expect(line),
                partition.to_owned(),
            )
        };
        self.machines.shell("hub", "squeue -h -a -t R -o '%C %m %P'").lines().map(parse).collect()
    }

    fn launches(&self) -> usize {
        self.events("node-launched").len()
    }

    fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.server.get(&format!("/api/v1/events?kind={kind}")).ok();
        events["events"].as_array().expect("a list").clone()
    }

    /// Deletes the nodes, since an idle one would stay for its minimum billed time.
    fn go_down(&self) {
        contract::go_down(&self.server);
        self.await_nothing_left();
    }

    fn await_nothing_left(&self) {
        await_empty_fleet(&self.server);
        let nodes = || self.machines.shell("hub", "sinfo -h -N -o %N");
        assert!(poll(|| (!nodes().contains("snugfit")).then_some(())).is_some(), "{}", nodes());
        assert_eq!(self.machines.names(), ["hub"]);
    }
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn keeps_the_contract() {
    let mut cluster = Cluster::start("");
    contract::check(&mut cluster.server);
    cluster.await_nothing_left();
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn jobs_scale_out_from_nothing_run_once_across_a_restart_and_scale_in() {
    let mut cluster = Cluster::start("");
    let never = cluster.sbatch("--mem=20T --comment=mine", "true");
    let held = cluster.sbatch("--hold", "true");
    cluster.sbatch(&format!("--dependency=afterok:{held}"), "true");
    cluster.await_field(&never, "Comment", "mine snugfit: ");
    cluster.await_field(&never, "Comment", "memory");
    assert_eq!(cluster.launches(), 0);

    let (ran, gate) = (cluster.machines.path("ran"), cluster.machines.path("gate"));
    let line = format!(
        "echo $SLURM_ARRAY_TASK_ID $(df -m --output=size $TMPDIR | tail -1) >> {}; until [ -e {} ]; do sleep 0.2; done",
        ran.display(),
        gate.display()
    );
    let array = cluster.sbatch("--array=1-4 --mem=600 --tmp=300", &line);
    cluster.await_field(&array, "State", "RUNNING");
    let why = cluster.server.get(&format!("/api/v1/tasks?name={array}")).ok();
    assert_eq!(why["count"], 4);
    cluster.server.end(Signal::KILL);
    cluster.server.restart();
    fs::write(gate, "").expect("a file");
    cluster.await_field(&array, "State", "COMPLETED");
    cluster.await_nothing_left();
    assert_eq!(cluster.launches(), 2);
    let ran = fs::read_to_string(ran).expect("their notes");
    let mut notes: Vec<(&str, &str)> =
        ran.lines().filter_map(|line| line.split_once(' ')).collect();
    notes.sort_unstable();
    assert_eq!(notes.iter().map(|it| it.0).collect::<Vec<_>>(), ["1", "2", "3", "4"]);
    assert!(notes.iter().all(|it| (600..=2048).contains(&it.1.parse::<u32>().unwrap())), "{ran}");

    let pair = cluster.sbatch_as(
        "nobody",
        "--nodes=2 -o /dev/null",
        "srun sh -c \"touch \\$TMPDIR/mine\"",
    );
    cluster.await_field(&pair, "State", "COMPLETED");
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn small_jobs_of_different_steps_share_a_node_unless_one_is_exclusive() {
    let cluster = Cluster::start("");
    let gate = cluster.machines.path("gate");
    let line = format!("until [ -e {} ]; do sleep 0.2; done", gate.display());
    let snakemakes = "-J 0b5e7a52-63c1-4f0e-9d3a-5c2f8e1b7a44 --comment=rule_map_wildcards_a";
    let jobs = [snakemakes, "-J toil_job_2_part"].map(|options| cluster.sbatch(options, &line));
    jobs.iter().for_each(|job| cluster.await_field(job, "State", "RUNNING"));
    assert_eq!(cluster.launches(), 1, "{}", cluster.server.log());
    for (job, kind) in jobs.iter().zip(["map", "part"]) {
        let listed = cluster.server.get(&format!("/api/v1/tasks?name={job}")).ok();
        assert_eq!(listed["tasks"][0]["kind"], kind);
    }

    let alone = cluster.sbatch("--exclusive --array=1-2", &line);
    cluster.await_field(&alone, "State", "RUNNING");
    assert_eq!(cluster.launches(), 3);
    assert!(cluster.events("task-waiting").is_empty(), "{}", cluster.server.log());
    fs::write(gate, "").expect("a file");
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_node_with_less_memory_than_advertised_is_not_drained_and_its_jobs_scratch_grows() {
    let cluster = Cluster::start("");
    let line = format!("{OVERFILL} && scontrol show node $SLURMD_NODENAME");
    let job = cluster.sbatch("--mem=3G --tmp=1G", &line);
    cluster.await_field(&job, "State", "COMPLETED");
    let node =
        fs::read_to_string(cluster.machines.path(format!("job-{job}.log"))).expect("its output");
    assert_has(&node, &["Features=snugfit,whole,on-demand", "State=MIXED+DYNAMIC_NORM "]);
    let declared =
        node.split_whitespace().find_map(|word| word.strip_prefix("RealMemory=")).unwrap();
    assert!((3072..installed_mib()).contains(&declared.parse().unwrap()), "{node}");
    assert!(!cluster.events("disk-grown").is_empty());
    cluster.go_down();
    assert_eq!(cluster.launches(), 1);
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn a_tes_task_outgrows_its_disk_and_its_memory_and_completes() {
    let _swap = crate::swap_lock::sole_use_of_swap();
    let cluster = Cluster::start("--set cluster.instance.swap.size=256MiB");
    let fill_memory = "head -c 500M /dev/urandom | dd bs=500M iflag=fullblock status=none | wc -c";
    let mut task = contract::task("greedy", &[&OVERFILL.replace("$TMPDIR", "/tmp"), fill_memory]);
    task["resources"]["disk_gb"] = 1.into();
    let id = cluster.server.create(&task);
    let attempt = only_attempt(&cluster.server.await_state(&id, "COMPLETE"));
    assert_eq!(attempt["logs"][1]["stdout"], "524288000\n");
    assert!(!cluster.events("disk-grown").is_empty() && !cluster.events("swap-added").is_empty());
    cluster.go_down();
    let swaps = fs::read_to_string("/proc/swaps").expect("a list");
    assert!(!swaps.contains("/loop"), "{swaps}");
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn a_kill_for_memory_or_a_full_scratch_is_retried_whether_the_task_succeeds_or_hangs() {
    let _swap = crate::swap_lock::sole_use_of_swap();
    let cluster = Cluster::start("--set cluster.instance.hdd.scale.enabled=false");
    let server = &cluster.server;
    let mut full = contract::task("full", &["head -c 900M /dev/zero > /tmp/a || sleep 3600"]);
    full["resources"]["disk_gb"] = 0.5.into();
    crate::shortage::completes_at_retry(server, &server.create(&full), "ran out of disk");
    crate::shortage::kills_for_memory(server)(server);
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn a_task_runs_once_on_a_node_that_leaves_its_partition_and_users_cannot_write_beside_its_folder() {
    let cluster = Cluster::start("");
    let task = contract::Gated::create(&cluster.server, "stays");
    task.await_file("starts");
    let line = "touch $TMPDIR/mine && ! touch $TMPDIR/../job-99";
    let job = cluster.sbatch_as("nobody", "--mem=100 --tmp=1 -o /dev/null", line);
    cluster.await_field(&job, "State", "COMPLETED");

    let line = "for it in main snugfit-shared; do scontrol update PartitionName=$it Nodes=placeholder[1-8]; done";
    cluster.machines.shell("hub", line);
    // Once this job has a comment, the server has read Slurm's state since the change.
    let never = cluster.sbatch("--mem=20T", "true");
    cluster.await_field(&never, "Comment", "snugfit: ");
    assert!(!cluster.machines.shell("hub", "sinfo -h -a -N -o %N").contains("snugfit"));
    task.open();
    only_attempt(&cluster.server.await_state(&task.id, "COMPLETE"));
    cluster.await_nothing_left();
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn a_refused_submission_is_repeated_and_a_success_outlives_a_failed_clean_up() {
    let cluster = Cluster::start("");
    let (sbatch, refusals) =
        (cluster.machines.path("bin/sbatch"), cluster.machines.path("refusals"));
    fs::rename(&sbatch, sbatch.with_extension("real")).expect("a program");
    let busy = format!(
        "#!/bin/sh\necho >> {0}; [ $(wc -l < {0}) -le 4 ] || exec \"$0.real\" \"$@\"\n\
         echo 'sbatch: error: Batch job submission failed: Socket timed out' >&2; exit 1\n",
        refusals.display()
    );
    cluster.machines.program("bin/sbatch", &busy);
    let task = contract::Gated::create(&cluster.server, "untidy");
    task.await_file("starts");
    let stuck = "/var/lib/snugfit/tmp/t*/stuck";
    let line = format!("cd /var/lib/snugfit/tmp/t*; touch stuck; chattr +i {stuck}");
    cluster.machines.shell("n1", &line);
    task.open();
    let attempt = only_attempt(&cluster.server.await_state(&task.id, "COMPLETE"));
    assert_eq!(attempt["logs"][0]["stdout"], "before\nafter\n");
    cluster.await_nothing_left();
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn tasks_end_and_their_node_goes_though_its_agent_never_answers_again() {
    let cluster = Cluster::start("");
    let first = contract::Gated::create(&cluster.server, "first");
    first.await_file("starts");
    let second = contract::Gated::create(&cluster.server, "second");
    second.await_file("starts");
    assert_eq!(cluster.machines.names().len(), 2);
    cluster.machines.shell("n1", "kill -STOP $(pgrep -f 'agent.*--serve[r]')");
    contract::end_without_an_agent(&cluster.server, &first, &second);
    cluster.await_nothing_left();
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn doctor_passes_the_manuals_set_up_and_reports_a_missing_placeholder() {
    let cluster = Cluster::start("");
    let doctor = || {
        let mut doctor = cluster.server.setup.snugfit();
        let line =
            "doctor --engine slurm --catalog types.csv --set cloud.local.launcher=true --json";
        let said = doctor.args(line.split(' ')).output();
        let report: Value = serde_json::from_slice(&said.unwrap().stdout).unwrap();
        let checks = report["checks"].as_array().unwrap();
        let position = |subject| checks.iter().position(|it| it["subject"] == subject).unwrap();
        checks[position("SelectType")..=position("placeholder")].to_vec()
    };
    let checks = doctor();
    assert!(checks.len() > 8 && checks.iter().all(|it| it["status"] == "ok"), "{checks:#?}");
    cluster.machines.shell(
        "hub",
        "for it in main snugfit-shared; do scontrol update PartitionName=$it Nodes=; done",
    );
    let placeholder = doctor().pop().unwrap();
    assert_eq!(placeholder["status"], "failed");
    assert_has(placeholder["cure"].as_str().unwrap(), &["State=FUTURE CPUs=2 RealMemory="]);
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn run_starts_a_node_for_its_command_alone_and_removes_it() {
    let mut cluster = Cluster::start("");
    cluster.server.end(Signal::TERM);
    let anothers = cluster.sbatch("--mem=20T", "true");
    let setup = &cluster.server.setup;
    let mut run = setup.snugfit();
    run.args(["run", "--listen", &setup.listen, "--image", "any", "--memory", "128MiB"]);
    run.args(&setup.arguments).args(["--", "sh", "-c", "echo there; exit 3"]);
    let ran = run.env("XDG_STATE_HOME", setup.path("home")).output().unwrap();
    assert_eq!((ran.status.code(), &*ran.stdout), (Some(3), &b"there\n"[..]), "{ran:?}");
    assert_eq!(cluster.machines.names(), ["hub"]);
    let comment = cluster.machines.shell("hub", &format!("squeue -h -j {anothers} -O Comment"));
    assert!(!comment.contains("snugfit"), "{comment}");
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_node_with_no_server_shuts_down_after_its_job_with_or_without_the_controller() {
    let mut cluster = Cluster::start("--node-types small --set node.orphan_limit=2s");
    let machines = &cluster.machines;
    let begin = |name: &str| {
        let (host, gate) = (machines.path(format!("{name}.host")), machines.path(name));
        let line = format!(
            "hostname > {}; until [ -e {} ]; do sleep 0.2; done",
            host.display(),
            gate.display()
        );
        cluster.sbatch("--cpus-per-task=2", &line);
        let read = || fs::read_to_string(&host).ok().filter(|it| it.ends_with('\n'));
        poll(read).expect("a job that runs").trim().to_owned()
    };
    let [first, second] = ["first", "second"].map(begin);
    cluster.server.end(Signal::KILL);

    fs::write(machines.path("first"), "").expect("a file");
    machines.await_shutdown(&first);
    assert_has(&machines.shell("hub", "sinfo -h -R"), &["no snugfit server"]);
    machines.shell("hub", "scontrol shutdown slurmctld");
    // Time is the input here: the node must stay although `node.orphan_limit` has passed.
    let_time_pass(Duration::from_secs(4));
    assert!(!machines.has_shut_down(&second));
    fs::write(machines.path("second"), "").expect("a file");
    machines.await_shutdown(&second);

    start_controller(machines);
    machines.shell("hub", "scancel --user root");
    cluster.server.restart();
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn tasks_on_one_node_have_their_own_cpus_and_gpus_and_its_images_go_to_its_scratch() {
    let cluster = Cluster::with_gpus(2, "--max-nodes 1");
    let (server, data) = (&cluster.server, cluster.server.setup.path("data"));
    let line = format!(
        "cd {}; echo $CUDA_VISIBLE_DEVICES $(grep Cpus_allowed_list /proc/self/status | cut -f2) >> seen; \
         until [ -e open ]; do sleep 0.2; done",
        data.display()
    );
    let mut task = contract::task("gpu", &[&line]);
    task["resources"]["backend_parameters"] = serde_json::json!({"gpus": "1"});
    task["inputs"] = serde_json::json!([{"path": data, "url": data, "type": "DIRECTORY"}]);
    let ids = [(); 2].map(|()| server.create(&task));
    let seen = || fs::read_to_string(data.join("seen")).ok().filter(|it| it.lines().count() == 2);
    let seen = poll(seen).expect("two tasks at once");
    let node = cluster.machines.names().into_iter().find(|name| name != "hub").expect("a node");
    let line = "stat -Lc %d /var/lib/snugfit/{tmp,images/0} /var/lib/containers | uniq | wc -l";
    let filesystems = cluster.machines.shell(&node, line);
    fs::write(data.join("open"), "").expect("a file");
    ids.iter().for_each(|id| drop(server.await_state(id, "COMPLETE")));

    let mut seen: Vec<_> = seen.lines().filter_map(|line| line.split_once(' ')).collect();
    seen.sort_unstable();
    assert_eq!([seen[0].0, seen[1].0], ["0", "1"]);
    assert!(
        seen[0].1 != seen[1].1 && seen.iter().all(|it| it.1.parse::<u32>().is_ok()),
        "{seen:?}"
    );
    assert_eq!(filesystems, "1");
    cluster.go_down();
}

#[test]
#[ignore = "needs root, Slurm, munge and bubblewrap"]
fn a_job_that_ends_unseen_has_its_true_run_time_and_an_idle_task_says_so() {
    let mut cluster = Cluster::start("--set task.stall_notice=8s");
    let idle = cluster.server.create(&contract::task("idle", &["sleep 600"]));
    let gate = cluster.machines.path("gate");
    let job = cluster.sbatch("", &format!("until [ -e {} ]; do sleep 0.2; done", gate.display()));
    let listed =
        |server: &Server| server.get(&format!("/api/v1/tasks?name={job}")).ok()["tasks"][0].clone();
    poll(|| (listed(&cluster.server)["state"] == "RUNNING").then_some(())).expect("a start");
    poll(|| cluster.events("task-stalled").pop()).expect("a stall");
    cluster.server.cancel(&idle);
    cluster.server.await_state(&idle, "CANCELED");

    cluster.server.end(Signal::KILL);
    fs::write(gate, "").expect("a file");
    cluster.await_field(&job, "State", "COMPLETED");
    // Time is the input here: the server's absence must not be added to the job's run time.
    let_time_pass(Duration::from_secs(3));
    cluster.server.restart();
    let task = poll(|| Some(listed(&cluster.server)).filter(|it| it["state"] == "COMPLETE"));
    let [start, end] =
        ["started_at", "ended_at"].map(|key| task.as_ref().unwrap()[key].as_f64().unwrap());
    let used = cluster.machines.shell("hub", &format!("squeue -h -t all -j {job} -O TimeUsed"));
    let seconds = used.split(':').fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap());
    assert!(end - start < seconds + 0.01, "{start} to {end}, for {used}");
    cluster.go_down();
}
