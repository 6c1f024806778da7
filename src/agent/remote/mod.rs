//! The agent of a node that a cloud has launched, whose server is on another machine.

mod direct_meter;
mod images;
mod orphan;
mod outbox;
mod own_slurm;
mod relay;
mod server;
mod slurm_node;
mod worker;

pub(crate) use images::{move_images, prune_images};
pub(crate) use orphan::OrphanWatch;
pub(crate) use own_slurm::BootingNode;
pub(crate) use server::Address;
pub(crate) use slurm_node::run_slurm_task;

use std::{
    fs, io,
    path::{Path, PathBuf},
    process,
    sync::Arc,
    thread,
    time::Duration,
};

use self::{orphan::Contact, relay::Relay, worker::Worker};
use crate::{
    cloud::Guest,
    host::{at, unless_gone, write_atomically},
    protocol::{Devices, node::token},
};

/// The boot script writes this file. It is removed once the token has been exchanged.
const JOIN_TOKEN: &str = "join-token";
const TOKEN: &str = "token";
/// This file in the agent's folder says that a pod has taken over from the node's first agent.
const TAKEN_OVER: &str = "relieved";
const TAKEOVER_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct NodeOptions {
    pub server: Address,
    /// A folder that only root can read, and that does not outlast a reboot.
    pub state: PathBuf,
    /// Where scratch is mounted.
    pub folder: PathBuf,
    pub devices: Devices,
    /// The service account token with which a DaemonSet's pod proves its node.
    pub pod_token: Option<PathBuf>,
    /// A spot node asks this whether it has been given notice.
    pub guest: Option<Box<dyn Guest>>,
}

/// Joins, and then serves for as long as the machine runs.
pub(crate) fn serve_node(options: NodeOptions) -> io::Result<()> {
    let NodeOptions { server, state, folder, devices, pod_token, mut guest } = options;
    let taken_over = folder.join(TAKEN_OVER);
    let pods_token = match pod_token {
        Some(file) => {
            let takeover = relay::take_over(&server, &file)?;
            write_atomically(&taken_over, b"")?;
            tracing::info!("has taken the node over");
            guest = guest.filter(|_| takeover.is_spot);
            Some(takeover.token)
        }
        None if taken_over.exists() => return Ok(()),
        None => {
            thread::Builder::new().spawn(move || exit_when_taken_over(&taken_over))?;
            None
        }
    };
    let relay = Arc::new(Relay::default());
    let worker = Arc::new(Worker::start(&state, &folder, devices, {
        let relay = Arc::clone(&relay);
        move |message| relay.enqueue(message)
    })?);
    if let Some(guest) = guest {
        let relay = Arc::clone(&relay);
        thread::Builder::new().spawn(move || relay.await_spot_notice(|| guest.is_interrupted()))?;
    }
    let token = pods_token.map_or_else(|| join(&server, &state), Ok)?;
    relay.run(&server, &token, &worker, &Contact::open(&folder)?)
}

/// The daemon keeps watching the tasks until the pod's daemon has replaced it.
fn exit_when_taken_over(taken_over: &Path) -> ! {
    while !taken_over.exists() {
        thread::sleep(TAKEOVER_CHECK_INTERVAL);
    }
    tracing::info!("a pod has taken the node over");
    process::exit(0)
}

/// Returns the node's own token.
fn join(server: &Address, state: &Path) -> io::Result<String> {
    let (join_file, file) = (state.join(JOIN_TOKEN), state.join(TOKEN));
    if file.exists() && !join_file.exists() {
        return fs::read_to_string(&file).map_err(at(&file));
    }
    let join_token = fs::read_to_string(&join_file).map_err(at(&join_file))?;
    let node = token::bearer(&join_token);
    let node = node.ok_or_else(|| at(&join_file)(io::Error::other("it is no join token")))?;
    if !file.exists() {
        write_atomically(&file, token::draw(node)?.as_bytes())?;
    }
    let token = fs::read_to_string(&file).map_err(at(&file))?;
    relay::join(server, join_token.trim(), &token)?;
    tracing::info!("joined as {node}");
    unless_gone(fs::remove_file(&join_file)).map_err(at(&join_file))?;
    Ok(token)
}
