//! A cloud and no engine: snugfit's own Slurm and certificate, with a real `slurmctld` and `slurmd`.

use std::{
    fs,
    net::TcpStream,
    path::Path,
    process::{Command, Output, Stdio},
};

use reqwest::{Certificate, blocking::Client};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{
    machines::{HUB, output},
    server::{Reply, Server, Setup, TASKS, assert_has, has_ended, shell_task},
    stock_machines::{LAB, StockMachines},
};
use crate::{
    common::wait::{shell_until, wait_until},
    mock::State,
};

/// Takes most of its scratch, waits for that to grow, and then takes more than there was.
const OUTGROW: &str = "kib() { df -Pk /data | awk 'END {print $2}'; }; had=$(kib)
fallocate -l $((had * 8 / 10))K /data/first
until [ $(kib) -gt $((had * 14 / 10)) ]; do sleep 0.2; done
fallocate -l $((had * 25 / 100))K /data/second; echo outgrown";

/// The server is declared first, so that it is dropped before its network.
struct Cluster {
    server: Server,
    cloud: StockMachines,
}

impl Cluster {
    fn start(name: &str) -> Self {
        let cloud = StockMachines::start(name);
        let mut setup = cloud.setup(name, 0);
        setup.listen = "127.0.0.1:8000".to_owned();
        Self { server: setup.start(), cloud }
    }

    /// Runs a line on the server's machine, with no variable that would lead it to the cluster.
    fn on_server(&self, line: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.server.pid().to_string(), "sh", "-ec", line]);
        command.env_clear().env("PATH", "/usr/bin:/bin").stdin(Stdio::null());
        command
    }

    /// Waits for a task to be complete at its first attempt, and returns what it printed.
    #[track_caller]
    fn await_output(&mut self, id: &str) -> String {
        self.cloud.until("a task to end", |_| has_ended(&self.server.task(id, "MINIMAL")));
        let logs = self.server.await_state(id, "COMPLETE")["logs"].take();
        assert_eq!(logs.as_array().map(Vec::len), Some(1), "{logs:#}");
        logs[0]["logs"][0]["stdout"].as_str().expect("an output").to_owned()
    }

    #[track_caller]
    fn await_log(&mut self, part: &str) {
        self.cloud.until(part, |_| self.server.log().contains(part));
    }

    #[track_caller]
    fn go_down(&mut self) {
        self.server.post("/api/v1/down?now=true", &json!({})).ok();
        self.cloud.until("all to be deleted", |it| it.mock.state() == State::default());
    }

    fn process_of(&self, daemon: &str) -> Option<Pid> {
        let file = self.server.setup.path(format!("state/slurm/{daemon}.pid"));
        let id = fs::read_to_string(file).ok()?.trim().parse().ok()?;
        Pid::from_raw(id).filter(|&id| is_running(id))
    }
}

/// Runs snugfit while the machines follow the mock, and returns what it printed.
#[track_caller]
fn succeed(cloud: &mut StockMachines, setup: &Setup, line: &str) -> String {
    let mut command = setup.snugfit();
    command.args(line.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("snugfit");
    cloud.until("the command to end", |_| child.try_wait().expect("a child").is_some());
    let Output { status, stdout, stderr } = child.wait_with_output().expect("a child");
    let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8(it).expect("text"));
    assert!(status.success(), "{stdout}{stderr}");
    stdout
}

fn is_running(process: Pid) -> bool {
    fs::read(format!("/proc/{process}/cmdline")).is_ok_and(|line| !line.is_empty())
}

pub(super) fn a_stock_machine_joins_runs_a_container_and_a_job_grows_and_goes(cloud: &str) {
    let mut cluster = Cluster::start(cloud);
    let mut task = shell_task("outgrow", &format!("set -e; {OUTGROW}"));
    task["volumes"] = json!(["/data"]);
    let id = cluster.server.create(&task);
    assert_eq!(cluster.await_output(&id), "outgrown\n");
    let [node] = cluster.cloud.mock.state().nodes.try_into().expect("one node");
    let release = fs::read_to_string("/etc/debian_version").expect("this is Debian");
    let stock = format!("debian-{}", release.split('.').next().expect("a number"));
    let stock = if cloud == "aws" { stock.replace("debian-", "ami-0deb64") } else { stock };
    assert_has(&node.image, &[&stock]);
    let boot_log = cluster.cloud.machines.path("n1/boot.log");
    assert_has(&fs::read_to_string(boot_log).expect("a log"), &["the image has everything"]);

    let job = "sbatch --chdir /run --output job --wrap 'srun hostname'";
    output(&mut cluster.on_server(job));
    let printed = |it: &StockMachines| it.machines.shell("n1", "cat /run/job || true");
    cluster.cloud.until("the job to run", |it| !printed(it).is_empty());
    assert_eq!(printed(&cluster.cloud), "n1");

    cluster.go_down();
    wait_until("Slurm to forget the node", || {
        !output(&mut cluster.on_server("sinfo -h -N -o %N")).contains("snugfit")
    });
    assert_eq!(cluster.cloud.machines.names(), ["hub"]);
}

#[test]
#[ignore = "needs root, Slurm, munge, podman, btrfs, Python and the provider's published models"]
fn a_task_outlives_the_controller_and_the_server_and_only_a_joined_node_gets_the_key() {
    let mut cluster = Cluster::start("aws");
    let mut task = shell_task("wait", &format!("{}; echo ended", shell_until("[ -e /data/end ]")));
    task["volumes"] = json!(["/data"]);
    let id = cluster.server.create(&task);
    let folder = "find /var/lib/snugfit/scratch -type d -name data || true";
    cluster.cloud.until("the task to run", |it| {
        cluster.server.task(&id, "MINIMAL")["state"] == "RUNNING"
            && !it.machines.shell("n1", folder).is_empty()
    });
    only_nodes_are_served_beyond_loopback(&cluster);

    for daemon in ["munge", "slurmctld"] {
        let first = cluster.process_of(daemon).expect("a daemon");
        kill_process(first, Signal::TERM).expect("a daemon");
        wait_until("a new daemon", || cluster.process_of(daemon).is_some_and(|it| it != first));
    }
    assert_has(&cluster.server.log(), &["munged has ended", "slurmctld has ended"]);
    let daemons = ["munge", "slurmctld"].map(|it| cluster.process_of(it).expect("a daemon"));
    cluster.server.end(Signal::KILL);
    cluster.server.restart();
    assert!(!daemons.into_iter().any(is_running));
    cluster.cloud.machines.shell("n1", &format!("for it in $({folder}); do touch $it/end; done"));
    assert_eq!(cluster.await_output(&id), "ended\n");

    // Slurm's own SIGKILL, half a minute after a cancel, would leave the task no last word.
    let patient = "trap 'echo stopping; exit' TERM; touch /tmp/ready; while :; do sleep 0.1; done";
    let id = cluster.server.create(&shell_task("cancel", patient));
    let ready = "find /var/lib/snugfit/scratch -name ready || true";
    cluster.cloud.until("the task to start", |it| !it.machines.shell("n1", ready).is_empty());
    cluster.server.cancel(&id);
    let task = cluster.server.await_state(&id, "CANCELED");
    assert_eq!(task["logs"][0]["logs"][0]["stdout"], "stopping\n", "{task:#}");

    // With no server, `down` starts the controller itself.
    let link = cluster.server.setup.path("etc/upper/slurm/slurm.conf");
    assert!(link.is_symlink());
    cluster.server.end(Signal::TERM);
    assert!(!link.is_symlink() && cluster.process_of("slurmctld").is_none());
    output(cluster.server.setup.snugfit().args(["down", "--state-dir", "state"]));
    assert_eq!(cluster.cloud.mock.state(), State::default());
}

fn only_nodes_are_served_beyond_loopback(cluster: &Cluster) {
    let Cluster { server, cloud } = cluster;
    let authority = fs::read(server.setup.path("state/tls/ca.pem")).expect("an authority");
    let client =
        Client::builder().tls_certs_only([Certificate::from_pem(&authority).expect("PEM")]);
    let client = client.no_proxy().build().expect("a client");
    let post = |path: &str, token: &str| {
        Reply::to(client.post(format!("https://{HUB}:8000{path}")).bearer_auth(token))
    };
    post(TASKS, &server.token).is_refused(404, &["for nodes only"]);
    let script = &cloud.mock.state().nodes[0].script;
    let join_token = script.lines().find_map(|line| line.strip_prefix("token=")).expect("a token");
    for token in [join_token.trim_matches('\''), &server.token] {
        post("/nodes/v1/slurm", token).is_refused(401, &[]);
    }
    assert!(!script.contains("PRIVATE KEY") && !script.contains("munge.key"));

    assert!(TcpStream::connect((HUB, 6817)).is_ok());
    assert!(TcpStream::connect(("127.0.0.1", 6817)).is_err(), "it listens on every address");
    let as_lab = "cp /etc/slurm/slurm.conf /etc/copy.conf
        SLURM_CONF=/etc/copy.conf setpriv --reuid lab --regid 4242 --clear-groups sbatch --wrap true";
    let Output { status, stderr, .. } = cluster.on_server(as_lab).output().expect("sbatch");
    assert!(!status.success(), "another user has submitted a job");
    assert_has(&String::from_utf8_lossy(&stderr), &["munge.socket", "Permission denied"]);
    let conf = server.setup.path("state/slurm/slurm.conf");
    let with_another_key = format!(
        "grep -v ^AuthInfo {} > /etc/slurm/slurm.conf; install -d -o munge -g munge /run/munge
         setpriv --reuid munge --regid munge --clear-groups munged; ! sbatch --wrap true 2>&1",
        conf.display()
    );
    assert_has(&cloud.machines.shell("hub", &with_another_key), &["Batch job submission failed"]);
}

#[test]
#[ignore = "needs root, Slurm, munge, podman, btrfs, Python and the provider's published models"]
fn an_ordinary_user_runs_a_command_in_the_cloud_and_nothing_is_left() {
    let mut cloud = StockMachines::start("aws");
    let setup = cloud.setup("aws", LAB);
    assert_eq!(succeed(&mut cloud, &setup, "run --config snugfit.toml --yes -- echo hi"), "hi\n");
    assert_eq!(cloud.mock.state(), State::default());
    let is_empty = |folder: &Path| fs::read_dir(folder).expect("a folder").next().is_none();
    assert!(is_empty(&setup.path(".local/snugfit/runs")));
}

#[test]
#[ignore = "needs root, Slurm, munge, apt, Python and the provider's published models"]
fn a_node_that_cannot_install_what_it_lacks_says_why_in_the_servers_log() {
    let mut cluster = Cluster::start("aws");
    cluster.cloud.image = "mount --bind /dev/null /usr/sbin/slurmd
        rm -rf /etc/apt/sources.list.d /etc/apt/apt.conf.d
        echo 'deb http://hub:9/debian stable main' > /etc/apt/sources.list
        echo 'Acquire::Retries::Delay false;' > /etc/apt/apt.conf"
        .to_owned();
    cluster.server.create(&shell_task("a", "true"));
    cluster.await_log("installing packages failed");
    assert_has(&cluster.server.log(), &["cannot install slurmd", "Failed to fetch http://hub:9"]);
    cluster.go_down();
}

const LIVE: &str = "doctor --live --yes --json --write 2GiB --state-dir state";

#[track_caller]
fn assert_all_is_proved(report: &str, cloud: &StockMachines) {
    let report: Value = serde_json::from_str(report).expect("one JSON document");
    let checks = report["checks"].as_array().expect("checks");
    for (step, part) in [
        ("node", "n1 is ready"),
        ("task", "wrote 2 GiB"),
        ("growth", "grew scratch"),
        ("clean-up", "no node or volume"),
        ("cost", "$0.0"),
    ] {
        let check = checks.iter().find(|it| it["subject"] == format!("live: {step}")).expect(step);
        assert_eq!(check["status"], "ok", "{report:#}");
        assert_has(check["message"].as_str().expect("a message"), &[part]);
    }
    assert_eq!(cloud.mock.state(), State::default());
}

#[test]
#[ignore = "needs root, Slurm, munge, podman, btrfs, Python and the provider's published models"]
fn doctor_proves_an_account_live() {
    let mut cloud = StockMachines::start("gcp");
    let setup = cloud.setup("gcp", 0);
    // The smallest disk there would take far more writing to outgrow.
    let early = "--set cluster.instance.hdd.scale.threshold.ratio=0.15";
    let report = succeed(&mut cloud, &setup, &format!("{LIVE} --config snugfit.toml {early}"));
    assert_has(&report, &["starts, and answers on 10.77.0.1", "the stock image of Debian"]);
    assert_all_is_proved(&report, &cloud);
}

#[test]
#[ignore = "needs root, Slurm, munge, podman, btrfs, Python and the provider's published models"]
fn doctor_proves_a_running_server_live() {
    let mut cluster = Cluster::start("aws");
    let report = succeed(&mut cluster.cloud, &cluster.server.setup, LIVE);
    assert_all_is_proved(&report, &cluster.cloud);
}

#[test]
#[ignore = "needs root, Slurm, munge, Python and the provider's published models"]
fn a_server_outside_its_nodes_default_security_group_is_refused() {
    let cloud = StockMachines::start("aws");
    let mut setup = cloud.setup("aws", 0);
    let settings = fs::read_to_string(setup.path("snugfit.toml")).expect("settings");
    let kept = settings.split_inclusive('\n').filter(|line| !line.contains("security_groups"));
    setup = setup.file("snugfit.toml", kept.collect::<String>());
    cloud.mock.send("others", json!({HUB: ["launch-wizard-1"]}));
    assert_has(&setup.refusal(), &["i-0000000000000beef", "add the default group"]);
    cloud.mock.send("others", json!({HUB: ["launch-wizard-1", "default"]}));
    assert_has(&setup.start().log(), &["snugfit's own Slurm"]);
}
