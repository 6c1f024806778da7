//! The stack's user data makes a real server, with its own Slurm and authority, which `connect`
//! then offers.

use std::{
    fs,
    fs::File,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use reqwest::blocking::Client;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::account::{Account, STAND_IN, assert_has, outcome};
use crate::common::wait::{TIMEOUT, wait_until};

const TASKS: &str = "http://127.0.0.1:8080/ga4gh/tes/v1/tasks";
const CONNECT: &str = "connect --listen 127.0.0.1:8080";

/// The machine that moto now holds for the server. It has its public address until it is dropped.
struct Machine {
    process: Child,
    address: String,
}

impl Machine {
    /// `folder` holds the state disk, which is made blank if it is not there.
    fn boot(account: &Account, folder: &Path) -> Self {
        let server = account.server();
        let (_, rest) = server.script.split_once("STATE_DISK=").expect("a volume");
        let disk = folder.join(rest.split(' ').next().expect("its id"));
        File::options()
            .create(true)
            .append(true)
            .open(disk)
            .and_then(|it| it.set_len(256 << 20))
            .expect("a disk");
        fs::write(folder.join("user-data"), &server.script).expect("a script");
        change_address("add", &server.address);
        let script =
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clouds/aws/installation/machine.sh");
        let mut command = Command::new("unshare");
        command.args(["--mount", "--pid", "--kill-child", "--mount-proc", script]).arg(folder);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", folder);
        command.env("MOCK_URL", &account.mock.connection.url).envs(&account.mock.connection.env);
        let log =
            || File::options().create(true).append(true).open(folder.join("log")).expect("a log");
        let process = command.stdin(Stdio::piped()).stdout(log()).stderr(log()).spawn();
        Self { process: process.expect("a machine"), address: server.address }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.process.wait();
        change_address("del", &self.address);
    }
}

fn change_address(verb: &str, address: &str) {
    let status =
        Command::new("ip").args(["address", verb, &format!("{address}/32"), "dev", "lo"]).status();
    assert!(status.expect("ip").success());
}

/// A running `snugfit connect`, which is interrupted on drop.
struct Connected(Child);

impl Connected {
    fn start(command: &mut Command) -> Self {
        let mut connected = Self(command.stdout(Stdio::piped()).spawn().expect("snugfit"));
        let mut line = String::new();
        BufReader::new(connected.0.stdout.as_mut().expect("a pipe"))
            .read_line(&mut line)
            .expect("a line");
        assert_has(&line, "http://127.0.0.1:8080");
        connected
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::INT);
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs root, Python, moto, busybox, Slurm and e2fsprogs"]
fn the_user_data_makes_a_server_whose_state_outlasts_upgrades_and_its_machine() {
    let (account, folder) = (Account::new(), TempDir::new().unwrap());
    let up = "up --yes --json --set fleet.price_refresh=none";
    account.run(&format!("{up} {} --allow-from 203.0.113.0/24 --no-wait", account.place())).json();
    let machine = Machine::boot(&account, folder.path());
    assert_eq!(account.run(up).json()["is_running"], true);
    let token = account.setup_file("server/token").unwrap().trim().to_owned();
    assert!(token.len() == 64 && !account.server().script.contains(&token));

    let connected = Connected::start(&mut account.command(CONNECT));
    let token_file = account.home.path().join(".local/state/snugfit/connection/token");
    assert_eq!(fs::metadata(&token_file).unwrap().permissions().mode() & 0o777, 0o600);
    let http = Client::builder().no_proxy().timeout(TIMEOUT).tls_certs_only([]).build().unwrap();
    let status = |request: reqwest::blocking::RequestBuilder| request.send().unwrap().status();
    assert_eq!(status(http.get(TASKS)), 401);
    let from_a_page = http.get(TASKS).bearer_auth(&token).header("origin", "http://other.example");
    assert_eq!(status(from_a_page), 403);
    assert_eq!(status(http.get("http://127.0.0.1:8080/").basic_auth("me", Some(&token))), 200);
    account.run("pause --json").json();
    let task = json!({"name": "align", "executors": [{"image": "debian", "command": ["true"]}]});
    assert_eq!(status(http.post(TASKS).bearer_auth(&token).json(&task)), 200);
    let has_task = || account.run("tasks --json").out.contains("align");
    assert!(has_task());
    assert_has(&account.refusal("connect --listen 127.0.0.1:0"), "a connection is using");

    account.run(&format!("{up} --max-hourly-cost 3")).json();
    let limit: Value = account.run("preferences --json").json();
    assert_eq!(limit.get("preferences").unwrap_or(&limit)["limits.hourly_cost"], 3);

    let old = account.server();
    drop(machine);
    assert_has(&account.refusal("tasks"), &format!("cannot connect to {}", old.address));
    account.run(&format!("{up} --replace-server --no-wait")).json();
    assert_ne!(account.server().address, old.address);
    let machine = Machine::boot(&account, folder.path());
    wait_until("the connection to find the new machine", has_task);

    // A program that cannot run replaces nothing.
    assert_has(&account.refusal(&format!("{up} {STAND_IN}")), "applet not found");
    assert!(has_task());
    drop(connected);
    assert!(!token_file.exists());
    assert_has(&account.refusal("tasks"), "no server is running");

    connects_only_to_the_server_of_the_authority(&account, &machine.address, &token);
}

fn connects_only_to_the_server_of_the_authority(account: &Account, address: &str, token: &str) {
    let home = account.home.path();
    fs::write(home.join("own.pem"), account.setup_file("server/ca.pem").expect("an authority"))
        .expect("a file");
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=snugfit \
                   -keyout other.key -out other.pem";
    assert_eq!(
        outcome(Command::new("openssl").args(request.split(' ')).current_dir(home)).status,
        Some(0)
    );
    let connect = |authority: &str| {
        let mut command =
            account.command(&format!("{CONNECT} --address {address}:8000 --ca-cert {authority}"));
        // The system's authorities count for nothing.
        command.env("SNUGFIT_TOKEN", token).env("SSL_CERT_FILE", home.join("own.pem"));
        command
    };
    assert_has(&outcome(&mut connect("other.pem")).err, "invalid peer certificate");
    assert_has(&account.refusal("connect --listen 0.0.0.0:8080"), "not loopback");
    let _connected = Connected::start(&mut connect("own.pem"));
    assert_has(&account.run("tasks").out, "align");
}
