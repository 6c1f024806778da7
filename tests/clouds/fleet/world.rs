//! A real server over a cloud's mock, with a machine booted for each node that the mock holds.
//!
//! The engine is the simulated one, so the test itself writes each task's files and ends it.

use std::{collections::BTreeMap, fs, process::Command};

use reqwest::{Certificate, blocking::Client};
use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    disks::output_of,
    machine::Machine,
    server::{Server, Setup, has_ended},
};
use crate::{
    common::wait::{TIMEOUT, poll},
    mock::{Mock, Node, State, Volume},
};

/// Any port is free in a test's own network namespace.
const ADDRESS: &str = "127.0.0.1:8443";

pub(super) struct World {
    pub server: Server,
    /// The machines, by their nodes' ids.
    pub machines: BTreeMap<String, Machine>,
    pub mock: Mock,
    /// A script that prepares each new machine, before its boot script.
    pub image: String,
}

/// Where the engine has started an attempt.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub(super) struct Place {
    pub node: String,
    pub scratch: String,
}

/// The settings that point snugfit at the mock, as TOML.
pub(super) fn settings_of(mock: &Mock) -> String {
    mock.connection
        .settings
        .iter()
        .map(|(key, value)| format!("{key} = {}\n", json!(value)))
        .collect()
}

/// The volumes that are attached to `node`, except its boot disk.
pub(super) fn volumes_of<'a>(node: &Node, state: &'a State) -> Vec<&'a Volume> {
    let is_its = |volume: &&Volume| !volume.is_boot && volume.node.as_ref() == Some(&node.name);
    state.volumes.iter().filter(is_its).filter(|volume| !volume.device.is_null()).collect()
}

/// A folder with the file `snugfit.toml`, which holds `settings` too, and a certificate.
pub(super) fn set_up(cloud: &str, mock: &Mock, settings: &str) -> Setup {
    let settings = format!(
        "{}cloud.provider = '{cloud}'\nfleet.node_types = '{}'\nserver.url = 'https://{ADDRESS}'\n\
         server.ca_file = 'cert.pem'\n{settings}",
        settings_of(mock),
        mock.connection.sample.x86_type
    );
    let mut setup = Setup::new("--config snugfit.toml --tls-cert cert.pem --tls-key key.pem");
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=snugfit \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
                   -keyout key.pem -out cert.pem";
    output_of(Command::new("openssl").args(request.split(' ')).current_dir(setup.path("")));
    setup.listen = ADDRESS.to_owned();
    let credentials = mock.connection.env.iter().map(|(name, value)| (name.clone(), value.into()));
    setup.environment.extend(credentials);
    let home = setup.path("");
    setup.env("HOME", home).env("NO_PROXY", "*").file("snugfit.toml", settings)
}

impl World {
    pub(super) fn new(cloud: &str, settings: &str) -> Self {
        Self::over(Mock::start(cloud), cloud, settings, &[])
    }

    /// `options` override the settings.
    pub(super) fn over(mock: Mock, cloud: &str, settings: &str, options: &[&str]) -> Self {
        let settings = format!("engine.kind = 'local'\nscale.batch_window = '0s'\n{settings}");
        let mut setup = set_up(cloud, &mock, &settings);
        setup.arguments.extend(options.iter().map(ToString::to_string));
        let certificate = fs::read(setup.path("cert.pem")).expect("a certificate");
        let certificate = Certificate::from_pem(&certificate).expect("a certificate");
        let engine = setup.path("data");
        let mut server = setup.env("SNUGFIT_TEST_ENGINE", engine).start();
        let client = Client::builder().no_proxy().timeout(TIMEOUT).tls_certs_only([certificate]);
        server.http = client.build().expect("a client");
        Self { server, machines: BTreeMap::new(), mock, image: String::new() }
    }

    /// Creates a task with the given cpus and GiB of disk. Tasks are numbered from 1.
    pub(super) fn submit(&self, cpus: u64, disk_gib: u64) -> String {
        self.server.create(&json!({
            "name": "align",
            "resources": {"cpu_cores": cpus, "ram_gb": 1, "disk_gb": disk_gib, "preemptible": true},
            "executors": [{"image": "ubuntu:24.04", "command": ["true"]}],
        }))
    }

    pub(super) fn place(&self, task: usize, attempt: u32) -> Option<Place> {
        let file = self.server.setup.path(format!("data/t{task}.{attempt}.started"));
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    #[track_caller]
    pub(super) fn await_start(&mut self, task: usize, attempt: u32) -> Place {
        self.until("a task to start", |world| world.place(task, attempt).is_some());
        self.place(task, attempt).expect("a place")
    }

    /// Keeps the machines following the mock, since the agent may be waiting for a volume.
    #[track_caller]
    pub(super) fn await_completion(&mut self, id: &str) {
        self.until("a task to end", |world| has_ended(&world.server.task(id, "MINIMAL")));
        self.server.await_state(id, "COMPLETE");
    }

    pub(super) fn end(&self, task: usize, attempt: u32, outcome: &Value) {
        let file = self.server.setup.path(format!("data/t{task}.{attempt}.ended"));
        fs::write(file, outcome.to_string()).expect("an outcome");
    }

    /// Fills the scratch past the growth threshold, and returns its capacity before growth.
    pub(super) fn fill_past_threshold(&self, place: &Place) -> u64 {
        let machine = &self.machines[&place.node];
        let capacity = machine.capacity(&place.scratch);
        machine.fill(&place.scratch, capacity / 10 * 8);
        capacity
    }

    /// Waits for the scratch to grow by half, and puts more in it than it could hold before.
    #[track_caller]
    pub(super) fn await_growth_and_fill(&mut self, place: &Place, capacity: u64) {
        self.until("the scratch to grow", |world| {
            world.machines[&place.node].capacity(&place.scratch) >= capacity / 2 * 3
        });
        self.machines[&place.node].fill(&place.scratch, capacity / 20 * 21);
    }

    #[track_caller]
    pub(super) fn await_log(&mut self, part: &str) {
        self.until(part, |world| world.server.log().contains(part));
    }

    /// Waits until neither the cloud nor the server has a node or a volume. An idle node would
    /// otherwise stay for the minutes that have been paid for.
    #[track_caller]
    pub(super) fn go_down(&mut self) {
        self.server.post("/api/v1/down", &json!({})).ok();
        self.until("all to be deleted", |world| {
            world.mock.state() == State::default()
                && world.server.get("/api/v1/nodes").ok()["nodes"] == json!([])
        });
    }

    /// Waits for `condition`, keeping the machines and their disks in step with the mock.
    #[track_caller]
    pub(super) fn until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        let came = poll(|| {
            self.sync_with_mock();
            condition(self).then_some(())
        });
        assert!(came.is_some(), "timed out waiting for {what}: {:#?}", self.mock.state().volumes);
    }

    fn sync_with_mock(&mut self) {
        let state = self.mock.state();
        let nodes: BTreeMap<_, _> =
            state.nodes.iter().map(|it| (&it.tags["snugfit-id"], it)).collect();
        assert_eq!(nodes.len(), state.nodes.len(), "a node was launched twice: {nodes:?}");
        self.machines.retain(|id, _| nodes.contains_key(id));
        // Azure shows a machine whose allocation failed until it is deleted, but never boots it.
        for (id, node) in nodes.into_iter().filter(|(_, node)| node.has_booted) {
            if !self.machines.contains_key(id) {
                let Some(machine) = self.boot(node) else { continue };
                self.machines.insert(id.clone(), machine);
            }
            self.machines.get_mut(id).expect("a machine").disks.plug(&volumes_of(node, &state));
        }
    }

    /// Returns nothing if the server has deleted the node since the mock's state was read.
    fn boot(&self, node: &Node) -> Option<Machine> {
        // The mock's metadata service answers for one node, so it is given the newest.
        let exists: bool = self.mock.query("guest", json!({"node": node.name}));
        exists.then(|| {
            let mut machine = Machine::new(&settings_of(&self.mock));
            machine.run(&self.image);
            machine.start(&node.script);
            machine
        })
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.server.end(Signal::KILL);
    }
}
