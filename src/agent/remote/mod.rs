//! The agent of a node that a cloud has launched, whose server is on another machine.

mod orphan;
mod outbox;
mod relay;
mod server;
mod slurm_node;

pub(crate) use orphan::OrphanWatch;
pub(crate) use server::Address;
pub(crate) use slurm_node::run_slurm_task;

use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process,
    sync::Arc,
    thread,
    time::Duration,
};

use self::{orphan::Contact, relay::Relay, slurm_node::SlurmNode};
use super::{CLOUD_DELIVERY, supervisor::Supervisor};
use crate::{
    cloud::Guest,
    growth::GrowthSettings,
    host::{at, file::read_json, unless_gone, write_whole},
    protocol::{
        Agent, AgentCommand, AgentError, AgentReply, AgentSettings, Devices, SpaceUpdate,
        node::{CommandEnvelope, Message, token},
    },
};

/// The boot script writes it, and it is removed once it has been exchanged.
const JOIN_TOKEN: &str = "join-token";
const TOKEN: &str = "token";
/// For an agent that restarts while the server is away.
const GROWTH: &str = "growth.json";
/// The boot script waits for it. It holds the folder of the shared scratch, if there is one.
const READY: &str = "ready";
/// In the folder of scratch: a pod has taken the node over from the agent that it booted with.
const RELIEVED: &str = "relieved";
const RELIEF_ROUND: Duration = Duration::from_millis(500);

pub(crate) struct NodeOptions {
    pub server: Address,
    /// Only root can read it, and it does not outlast a reboot.
    pub state: PathBuf,
    /// Where scratch is mounted.
    pub folder: PathBuf,
    pub devices: Devices,
    /// The service account token with which a DaemonSet's pod proves its node.
    pub pod_token: Option<PathBuf>,
    /// Of a spot node.
    pub guest: Option<Box<dyn Guest>>,
}

/// Joins, and then serves for as long as the machine runs.
pub(crate) fn serve_node(options: NodeOptions) -> io::Result<()> {
    let NodeOptions { server, state, folder, devices, pod_token, mut guest } = options;
    let relieved = folder.join(RELIEVED);
    let pods_token = match pod_token {
        Some(file) => {
            let relief = relay::relieve(&server, &file)?;
            write_whole(&relieved, b"")?;
            tracing::info!("has taken the node over");
            guest = guest.filter(|_| relief.is_spot);
            Some(relief.token)
        }
        None if relieved.exists() => return Ok(()),
        None => {
            thread::Builder::new().spawn(move || make_way_when(&relieved))?;
            None
        }
    };
    let relay = Arc::new(Relay::default());
    let worker = Arc::new(Worker::start(&state, &folder, devices, &relay)?);
    if let Some(guest) = guest {
        let relay = Arc::clone(&relay);
        thread::Builder::new().spawn(move || relay.await_spot_notice(|| guest.is_interrupted()))?;
    }
    let token = pods_token.map_or_else(|| join(&server, &state), Ok)?;
    relay.run(&server, &token, &worker, &Contact::open(&folder)?)
}

/// Its daemon holds the tasks at need until the successor's has taken its place.
fn make_way_when(relieved: &Path) -> ! {
    while !relieved.exists() {
        thread::sleep(RELIEF_ROUND);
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
        write_whole(&file, token::draw(node)?.as_bytes())?;
    }
    let token = fs::read_to_string(&file).map_err(at(&file))?;
    relay::join(server, join_token.trim(), &token)?;
    tracing::info!("joined as {node}");
    unless_gone(fs::remove_file(&join_file)).map_err(at(&join_file))?;
    Ok(token)
}

/// Who carries the orders out.
struct Worker {
    supervisor: Arc<Supervisor>,
    slurm_node: Arc<SlurmNode>,
    state: PathBuf,
}

impl Worker {
    fn start(
        state: &Path,
        folder: &Path,
        devices: Devices,
        relay: &Arc<Relay>,
    ) -> io::Result<Self> {
        let settings = AgentSettings {
            folder: super::make_folder(folder)?,
            devices,
            growth: read_json(&state.join(GROWTH)).unwrap_or_default(),
            delivery: CLOUD_DELIVERY,
            is_lasting: true,
        };
        let (relay, mounts) = (Arc::clone(relay), settings.folder.clone());
        let supervisor = Supervisor::start(settings, move |fact| {
            if let Some((space, update)) = SpaceUpdate::of(fact) {
                relay.tell(Message::Update { space, update });
            }
        })?;
        let supervisor = Arc::new(supervisor);
        let slurm_node = SlurmNode::start(supervisor.clone(), state, mounts);
        Ok(Self { supervisor, slurm_node, state: state.to_owned() })
    }

    /// Blocks until it is done.
    fn carry_out(&self, envelope: CommandEnvelope) -> Result<AgentReply, AgentError> {
        if !envelope.devices.is_empty() {
            self.supervisor.ask(AgentCommand::Name(envelope.devices))?;
        }
        let reply = match envelope.command {
            AgentCommand::Slurm(command) => {
                self.slurm_node.carry_out(command).map(|it| AgentReply::Lodger(it.map(Box::new)))
            }
            command => self.supervisor.ask(command),
        };
        match &reply {
            Ok(AgentReply::Measured(measured)) => {
                let mount = measured.mount.clone().unwrap_or_default();
                write_whole(&self.state.join(READY), mount.as_os_str().as_bytes())?;
            }
            Ok(_) => {}
            Err(error) => tracing::error!("{error}"),
        }
        reply
    }

    fn set_growth(&self, growth: GrowthSettings) {
        let text = serde_json::to_vec(&growth).map_err(io::Error::from);
        if let Err(error) = text.and_then(|text| write_whole(&self.state.join(GROWTH), &text)) {
            tracing::warn!("cannot keep the growth settings: {error}");
        }
        self.supervisor.set_growth(growth);
    }
}
