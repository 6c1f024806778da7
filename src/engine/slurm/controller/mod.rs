//! snugfit's own Slurm: its configuration and key, and the `munged` and `slurmctld` that the server
//! supervises.

mod conf;
mod daemon;
mod default_conf;
mod programs;

pub(crate) use programs::check_programs;

use std::{
    env, fs,
    fs::{DirBuilder, File},
    io,
    io::ErrorKind::{AddrInUse, PermissionDenied, StorageFull},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    os::unix::{fs::DirBuilderExt, net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{getegid, geteuid};

use self::{conf::Conf, daemon::Daemon, default_conf::DefaultConf};
use super::commands::Commands;
use crate::{
    catalog::Catalog,
    host::{
        Locked, at, distribution::Distribution, file::try_lock, network, system, tool, unless_gone,
        write_atomically, write_private,
    },
    protocol::slurm::{Membership, User},
};

const KEY_BYTES: usize = 128;
/// A Unix socket's address holds no more.
const LONGEST_SOCKET: usize = 107;
/// The daemons of a server that was killed have this long to end.
const HANDOVER_TIMEOUT: Duration = Duration::from_mins(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// The settings of a server that has a cloud and was given no engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ControllerSettings {
    /// `engine.slurm.port`. Zero takes any that is free.
    pub port: u16,
    /// This machine's distribution, if clouds have a stock image of it.
    pub distribution: Option<Distribution>,
    /// Whether Slurm's commands should find this cluster when they are given no other.
    pub is_default: bool,
}

pub(crate) struct ControllerSetup<'a> {
    pub settings: ControllerSettings,
    /// An absolute path in the state folder, whose lock the caller holds.
    pub folder: &'a Path,
    /// The name or address at which nodes reach this machine.
    pub host: &'a str,
    pub hold_limit: Duration,
    pub catalog: &'a Catalog,
}

pub(crate) struct Controller {
    conf: PathBuf,
    address: SocketAddr,
    membership: Membership,
    parts: Mutex<Option<Parts>>,
}

/// These are dropped in order, so that the controller has `munged` until it has ended.
struct Parts {
    default_conf: Option<DefaultConf>,
    _slurmctld: Daemon,
    _munged: Daemon,
}

impl Controller {
    /// Returns once the controller answers. It carries on from the state that the last one saved.
    pub(crate) fn start(setup: &ControllerSetup<'_>) -> io::Result<Self> {
        let ControllerSetup { settings, folder, host, hold_limit, catalog } = *setup;
        let release = check_programs().map_err(io::Error::other)?;
        let (file, socket) = (folder.join("slurm.conf"), folder.join("munge.socket"));
        if !conf::can_name(folder) || socket.as_os_str().len() > LONGEST_SOCKET {
            return Err(at(folder)(io::Error::other(
                "Slurm cannot use this path; give a short --state-dir with none of \" # % , \\",
            )));
        }
        let state = folder.join("state");
        DirBuilder::new().recursive(true).mode(0o700).create(&state).map_err(at(&state))?;
        let lock = await_lock(&folder.join("lock"))?;
        let address = free_address(host, settings.port)?;
        let user =
            User { id: geteuid().as_raw(), group: getegid().as_raw(), home: env::home_dir() };
        let node_types: Vec<&str> = catalog.node_types().iter().map(|it| &*it.name).collect();
        let (port, node_types) = (address.port(), &node_types);
        let conf =
            Conf { host, address: address.ip(), port, user: user.id, hold_limit, node_types };
        write_atomically(&file, conf.for_server(folder, &socket).as_bytes())?;
        let key = key_in(&folder.join("munge.key"))?;

        let munged = start_munged(folder, socket, lock.try_clone()?)?;
        let slurmctld = start_slurmctld(&file, address, &lock)?;
        let default_conf = settings.is_default.then(|| DefaultConf::link(&file)).flatten();
        Ok(Self {
            conf: file,
            address,
            membership: Membership { conf: conf.for_node(), key, release, user },
            parts: Mutex::new(Some(Parts { default_conf, _slurmctld: slurmctld, _munged: munged })),
        })
    }

    pub(crate) fn commands(&self) -> Commands {
        Commands::with_conf(self.conf.clone())
    }

    /// Whether the controller answers a call that is signed with the key.
    pub(crate) fn ping(&self) -> io::Result<()> {
        self.commands().partitions().map(drop)
    }

    /// What a node needs in order to join, the key included.
    pub(crate) fn membership(&self) -> &Membership {
        &self.membership
    }

    /// Where the controller is, and how `sbatch` finds it.
    pub(crate) fn describe(&self) -> String {
        let is_default = self.parts.locked().as_ref().is_some_and(|it| it.default_conf.is_some());
        let usage = match is_default {
            true => "`sbatch` reaches it".to_owned(),
            false => format!("for `sbatch`, set SLURM_CONF={}", self.conf.display()),
        };
        format!("snugfit's own {} at {}; {usage}", self.membership.release, self.address)
    }

    /// Returns once the controller has saved its state. Jobs carry on without it.
    pub(crate) fn stop(&self) {
        let parts = self.parts.locked().take();
        drop(parts);
    }
}

/// The daemons inherit the lock, so it is free only once those of an earlier server have ended.
fn await_lock(file: &Path) -> io::Result<File> {
    let (lock, began) = (File::create(file).map_err(at(file))?, Instant::now());
    while !try_lock(&lock)? {
        if began.elapsed() > HANDOVER_TIMEOUT {
            let fault = "an earlier server's slurmctld or munged still holds this; end it";
            return Err(at(file)(io::Error::other(fault)));
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(lock)
}

/// Tries the address first, since the controller's own complaint would name no cure.
fn free_address(host: &str, port: u16) -> io::Result<SocketAddr> {
    let refuse = |error: io::Error| {
        let cure = match error.kind() {
            AddrInUse => {
                "stop the other controller (`systemctl disable --now slurmctld`), or set \
                 engine.slurm.port"
            }
            _ => {
                "the host in server.url must be this machine, since nodes call the controller there"
            }
        };
        io::Error::other(format!("Slurm cannot listen on {host}, port {port}: {error}; {cure}"))
    };
    let listener = network::resolve(host).and_then(|ip| TcpListener::bind((ip, port)));
    listener.and_then(|it| it.local_addr()).map_err(refuse)
}

/// Reads the key, or makes it at the first start. Nodes that outlive the server still have it.
fn key_in(file: &Path) -> io::Result<Vec<u8>> {
    if !file.try_exists().map_err(at(file))? {
        let mut key = [0; KEY_BYTES];
        getrandom::fill(&mut key).map_err(|error| io::Error::other(error.to_string()))?;
        write_private(file, &key)?;
    }
    fs::read(file).map_err(at(file))
}

fn start_munged(folder: &Path, socket: PathBuf, lock: File) -> io::Result<Daemon> {
    let (folder, listens_at) = (folder.to_owned(), socket.clone());
    let command = move || {
        unless_gone(fs::remove_file(&socket))?;
        let mut munged = supervised("munged", &lock, None)?;
        // Without `--force`, munged insists that every user can reach its socket. Whoever can reach
        // it can submit jobs, and so spend money.
        munged.args(["--foreground", "--force", "--socket"]).arg(&socket);
        for kind in ["key", "pid", "seed"] {
            munged.arg(format!("--{kind}-file")).arg(folder.join(format!("munge.{kind}")));
        }
        Ok(munged)
    };
    Daemon::start("munged", command, move || UnixStream::connect(&listens_at).is_ok())
}

/// Slurm can listen on all addresses, or else on that of the machine's name. The name may lead
/// elsewhere, as Debian's does, so the controller is shown the wanted address as the name.
fn start_slurmctld(conf: &Path, address: SocketAddr, lock: &File) -> io::Result<Daemon> {
    let start = |name: Option<IpAddr>| {
        let (conf, lock) = (conf.to_owned(), lock.try_clone()?);
        let command = move || {
            let mut slurmctld = supervised("slurmctld", &lock, name)?;
            slurmctld.arg("-D").env("SLURM_CONF", &conf);
            Ok(slurmctld)
        };
        let is_ready = move || TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok();
        Daemon::start("slurmctld", command, is_ready)
    };
    let (ip, name) = (address.ip(), network::host_name());
    match start(Some(ip)) {
        // The kernel gives the second kind of error where user namespaces are limited to none.
        Err(error) if matches!(error.kind(), PermissionDenied | StorageFull) => {
            if network::resolve(&name).is_ok_and(|named| named == ip) {
                return start(None);
            }
            Err(io::Error::other(format!(
                "{error}; it needs a namespace in order to listen only on {ip}, so run the server \
                 as root, or have /etc/hosts give {ip} for the name {name}"
            )))
        }
        started => started,
    }
}

/// The program gets none of the server's secrets, is spared a Ctrl-C, and ends with the server.
fn supervised(program: &str, lock: &File, host_name: Option<IpAddr>) -> io::Result<Command> {
    let mut command = Command::new(tool::find(program)?);
    let kept = ["PATH", "LD_LIBRARY_PATH"].map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(kept.into_iter().flatten()).current_dir("/");
    command.stdin(lock.try_clone()?).process_group(0);
    if let Some(name) = host_name {
        system::give_host_name(&mut command, name.to_string());
    }
    system::end_with_this_thread(&mut command);
    Ok(command)
}
