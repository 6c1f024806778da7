//! Carrying out the server's commands on the node.

use std::{
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{direct_meter::DirectMeter, slurm_node::SlurmNode};
use crate::{
    agent::{
        devices::CLOUD_DELIVERY, paths::make_folder, supervisor::Supervisor, wire::Observation,
    },
    growth::GrowthSettings,
    host::{file::read_json, write_atomically},
    protocol::{
        Agent, AgentCommand, AgentReply, AgentSettings, CommandEnvelope, CommandResult, Devices,
        DirectId, node::Message,
    },
};

/// The last growth settings, for an agent that restarts while the server is away.
const GROWTH: &str = "growth.json";
/// The boot script waits for this file. It holds the folder of the shared scratch, if there is one.
const READY: &str = "ready";

/// Passes each command to the daemon or to the node's Slurm side.
pub(super) struct Worker {
    supervisor: Arc<Supervisor>,
    slurm_node: Arc<SlurmNode>,
    direct_meter: Arc<DirectMeter>,
    state: PathBuf,
}

impl Worker {
    pub(super) fn start(
        state: &Path,
        folder: &Path,
        devices: Devices,
        report: impl Fn(Message) + Send + 'static,
    ) -> io::Result<Self> {
        let settings = AgentSettings {
            folder: make_folder(folder)?,
            devices,
            growth: read_json(&state.join(GROWTH)).unwrap_or_default(),
            delivery: CLOUD_DELIVERY,
            is_durable: true,
        };
        let mounts = settings.folder.clone();
        // The server knows the node by its token.
        let supervisor = Supervisor::start(settings, move |observation| match observation {
            Observation::Space { space, update, .. } => report(Message::Update { space, update }),
            Observation::Use(used) => report(Message::Use(used)),
        })?;
        let supervisor = Arc::new(supervisor);
        let direct_meter = DirectMeter::start(&mounts)?;
        let slurm_node = SlurmNode::start(supervisor.clone(), state, mounts);
        Ok(Self { supervisor, slurm_node, direct_meter, state: state.to_owned() })
    }

    /// Blocks until the command is done.
    pub(super) fn carry_out(&self, envelope: CommandEnvelope) -> CommandResult {
        if let AgentCommand::Usage(attempt) = envelope.command
            && let Some(id) = DirectId::from_attempt(attempt)
        {
            return Ok(AgentReply::Usage(self.direct_meter.usage(id)));
        }
        let reply = match envelope.command {
            AgentCommand::Slurm(command) => {
                self.slurm_node.carry_out(command).map(|it| AgentReply::SlurmTask(it.map(Box::new)))
            }
            command => self.supervisor.call_with_devices(command, envelope.devices),
        };
        match &reply {
            Ok(AgentReply::Measured(measured)) => {
                let mount = measured.mount.clone().unwrap_or_default();
                write_atomically(&self.state.join(READY), mount.as_os_str().as_bytes())?;
            }
            Ok(_) => {}
            Err(error) => tracing::error!("{error}"),
        }
        reply
    }

    pub(super) fn set_growth(&self, growth: GrowthSettings) {
        let text = serde_json::to_vec(&growth).map_err(io::Error::from);
        if let Err(error) = text.and_then(|text| write_atomically(&self.state.join(GROWTH), &text))
        {
            tracing::warn!("cannot keep the growth settings: {error}");
        }
        self.supervisor.set_growth(growth);
    }
}
