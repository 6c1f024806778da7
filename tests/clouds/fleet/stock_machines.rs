//! A cloud's mock whose nodes are machines on a network, with this one's programs and nothing set
//! up. They get the user data that the mock received, and nothing else.

use std::{collections::BTreeMap, fs, process::Child, time::Duration};

use super::{
    disks::Disks,
    machines::{HUB, Machines},
    server::Setup,
    world::{settings_of, volumes_of},
};
use crate::{
    common::{programs::copy_snugfit, wait::poll_every},
    mock,
    mock::{Mock, Node},
};

/// The id of the user and group `lab`, whom the server's machine has and nodes lack.
pub(super) const LAB: u32 = 4242;
/// The first part gives the machine a `/dev` of its own. The rest suits podman to a machine that has
/// no route out, and whose `/var` is an overlay.
const IMAGE: &str = r#"
mkdir -p /run/dev/{shm,pts}
cp -a /dev/{null,zero,full,tty,random,urandom,btrfs-control,fd,stdin,stdout,stderr} /run/dev
mount --bind /run/dev /dev
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /home
# Without root, a container may mount /proc only if some mount of it has nothing on top.
mkdir -m 700 /run/spare && mkdir /run/spare/proc && mount -t proc proc /run/spare/proc
cd /etc/containers
printf '%s\n' '[containers]' 'default_ulimits = []' "netns = 'none'" '[engine]' "events_logger = 'none'" > containers.conf
printf '%s\n' '[storage]' "driver = 'vfs'" "graphroot = '/var/lib/containers/storage'" "runroot = '/run/containers'" > storage.conf
printf '%s\n' '[[registry]]' "prefix = 'docker.io'" "location = 'hub:5000'" 'insecure = true' > registries.conf
"#;
/// Runs snugfit with an `/etc` of its own, which has the user `lab`, as the user in `$0`.
const ON_SERVERS_MACHINE: &str = r#"
mkdir -p etc/upper etc/work
mount -t overlay overlay -o lowerdir=/etc,upperdir=etc/upper,workdir=etc/work /etc
grep -q ^lab: /etc/passwd || echo lab:x:4242:4242::/home/lab:/bin/sh >> /etc/passwd
exec setpriv --reuid "$0" --regid "$0" --clear-groups "$@"
"#;

/// The fields are dropped in order: the mock is asked for its violations over the machines' network.
pub(super) struct StockMachines {
    pub mock: Mock,
    registry: Child,
    pub machines: Machines,
    disks: BTreeMap<String, Disks>,
    /// A script that changes each new machine before it boots.
    pub image: String,
}

impl StockMachines {
    pub(super) fn start(cloud: &str) -> Self {
        let machines = Machines::start();
        let (registry, _) = mock::start(mock::python().args(["-mregistry", HUB, "5000"]));
        let (mock, disks, image) = (Mock::start_here(cloud), BTreeMap::new(), String::new());
        Self { mock, registry, machines, disks, image }
    }

    /// Settings that name the account and no more: no engine, image, address or certificate.
    pub(super) fn setup(&self, cloud: &str, user: u32) -> Setup {
        let (account, node_type) = (settings_of(&self.mock), &self.mock.connection.sample.x86_type);
        let is_kept = |line: &&str| !line.split(' ').next().is_some_and(|it| it.contains("image"));
        let account: String = account.split_inclusive('\n').filter(is_kept).collect();
        let settings = format!(
            "{account}cloud.provider = '{cloud}'\nfleet.node_types = '{node_type}'\n\
             scale.batch_window = '0s'\nscratch.backend = 'btrfs'\n\
             runner.image_allowance = '256MiB'\n"
        );
        let mut setup = Setup::new("--config snugfit.toml").file("snugfit.toml", settings);
        let wrapper = ["unshare", "--mount", "sh", "-ec", ON_SERVERS_MACHINE, &user.to_string()];
        setup.program.splice(..0, wrapper.map(Into::into));
        if user != 0 {
            // The build's folder may be closed to that user.
            let copy = setup.path("snugfit");
            copy_snugfit(&copy);
            setup.program.splice(wrapper.len().., [copy.into()]);
            std::os::unix::fs::chown(setup.path(""), Some(user), Some(user)).expect("a folder");
        }
        let credentials = self.mock.connection.env.iter();
        setup.environment.extend(credentials.map(|(name, value)| (name.clone(), value.into())));
        let folder = setup.path("");
        let own = folder.join(".local");
        let setup = setup.env("XDG_STATE_HOME", &own).env("XDG_CACHE_HOME", &own);
        setup.env("HOME", if user == 0 { folder } else { "/home/lab".into() }).env("NO_PROXY", "*")
    }

    /// Waits for `condition`, keeping the machines and their disks in step with the mock.
    #[track_caller]
    pub(super) fn until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let came = poll_every(Duration::from_millis(200), || {
            self.sync_with_mock();
            condition(self).then_some(())
        });
        assert!(came.is_some(), "timed out waiting for {what}");
    }

    fn sync_with_mock(&mut self) {
        let state = self.mock.state();
        let booted = state.nodes.iter().filter(|it| it.has_booted);
        let nodes: BTreeMap<_, _> = booted.map(|it| (&it.tags["snugfit-id"], it)).collect();
        for (id, _disks) in self.disks.extract_if(.., |id, _| !nodes.contains_key(id)) {
            super::machines::output(&mut self.machines.script(["remove", &id]));
        }
        for (id, node) in nodes {
            let disks = self.disks.remove(id).unwrap_or_else(|| self.boot(id, node));
            self.disks.entry(id.clone()).or_insert(disks).plug(&volumes_of(node, &state));
        }
    }

    fn boot(&self, id: &str, node: &Node) -> Disks {
        let machines = &self.machines;
        super::machines::output(&mut machines.script(["create", id]));
        machines.shell(id, &format!("{IMAGE}{}", self.image));
        fs::write(machines.path(id).join("user-data"), &node.script).expect("a file");
        super::machines::output(&mut machines.script(["spawn", id, "boot", "bash", "user-data"]));
        let process = fs::read_to_string(machines.path(id).join("pid")).expect("a process");
        Disks::of(process.trim().parse().expect("a process"))
    }
}

impl Drop for StockMachines {
    fn drop(&mut self) {
        // `wait` closes the registry's standard input, which ends it.
        let _ = self.registry.wait();
    }
}
