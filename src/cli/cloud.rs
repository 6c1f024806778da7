//! The hidden command through which tests reach a cloud's adapter.
//!
//! Each line of input is one JSON [`Request`], such as `{"method": "delete_node", "node": 7}`, and
//! is answered by a line with `"ok": VALUE` or `"error": {"kind", "message"}`. A request with a
//! `"ticket"` runs beside those that follow it, and its answer carries the ticket.

use std::{
    io,
    io::{BufRead, Write},
    process::ExitCode,
    sync::{Arc, OnceLock},
    thread,
};

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{fleet::FleetOptions, output};
use crate::{
    catalog::NodeType,
    cloud,
    cloud::{Check, Cloud, Guest, LocalCloud, LocalHardware, PaidCloud},
    config::{Purpose, Settings},
    host,
    model::{CloudCall, CloudError, Launch, NodeId, QuotaOf, VolumeId, VolumeSpec},
    protocol::DeviceName,
    units::Bytes,
};

/// The local cloud keeps its state here, in the current folder.
const LOCAL_STATE_FOLDER: &str = "local-cloud";

#[derive(Debug, clap::Args)]
#[command(hide = true)]
pub(super) struct Args {
    /// Stands for the state folder's id
    #[arg(long, default_value = "test00")]
    store_id: String,

    /// Leave alone what other state folders made, as a server does
    #[arg(long)]
    spare_others: bool,

    /// The boot script, where `{node}` is the node's id
    #[arg(long, default_value = "#!/bin/sh\necho {node}\n")]
    boot_script: String,

    #[command(flatten)]
    fleet: FleetOptions,
}

#[derive(Deserialize)]
struct Line {
    ticket: Option<Value>,
    #[serde(flatten)]
    request: Request,
}

/// Ids are bare numbers, sizes are bytes, and prices are micro-dollars.
#[derive(Deserialize)]
#[serde(tag = "method", rename_all = "snake_case")]
enum Request {
    Launch(Launch),
    DeleteNode { node: NodeId },
    Attach { node: NodeId, volume: VolumeSpec },
    Enlarge { volume: VolumeSpec },
    DeleteVolume { volume: VolumeId },
    List,
    Hurry,
    Zones,
    Locate { node: NodeId, volume: VolumeId },
    Prices,
    Checks,
    IsInterrupted,
    GuestEnlarge { device: DeviceName, size: Bytes },
    GuestAttach { volume: VolumeSpec },
}

/// Each adapter is opened by the first request that needs it.
struct Adapters {
    args: Args,
    settings: Settings,
    local: LocalCloud,
    paid: OnceLock<Result<Box<dyn PaidCloud>, CloudError>>,
    guest: OnceLock<Result<Box<dyn Guest>, CloudError>>,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    // The adapter is tried by itself, without the defaults of snugfit's own Slurm.
    let no_engine = crate::config::Assignment::parse("engine.kind=local")?;
    let raw_settings = args.fleet.raw_settings(Purpose::Run)?.with_default(Some(no_engine));
    let settings = raw_settings.assemble(&Default::default())?;
    let (memory, state_folder) = (host::machine()?.memory, LOCAL_STATE_FOLDER.into());
    let hardware =
        LocalHardware { memory, cgroup: None, volumes: None, state_folder, waits_for_space: false };
    let local = LocalCloud::new(settings.local_cloud.clone(), hardware, settings.catalog.clone());
    let adapters =
        &Adapters { args, settings, local, paid: OnceLock::new(), guest: OnceLock::new() };
    thread::scope(|scope| {
        for (text, number) in io::stdin().lock().lines().zip(1_u64..) {
            let line: Line =
                serde_json::from_str(&text?).with_context(|| format!("line {number}"))?;
            if line.ticket.is_some() {
                scope.spawn(move || adapters.reply(line).inspect_err(output::error));
            } else {
                adapters.reply(line)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

impl Adapters {
    fn reply(&self, Line { ticket, request }: Line) -> anyhow::Result<()> {
        let mut reply = match self.answer(request) {
            Ok(value) => json!({ "ok": value }),
            Err(error) => json!({ "error": error_json(&error) }),
        };
        if let Some(ticket) = ticket {
            reply["ticket"] = ticket;
        }
        output::print(|out| writeln!(out, "{reply}"))
    }

    fn answer(&self, request: Request) -> Result<Value, CloudError> {
        let call = |call| self.cloud()?.call(&call).map(|()| Value::Null);
        Ok(match request {
            Request::Launch(launch) => call(CloudCall::Launch(launch))?,
            Request::DeleteNode { node } => call(CloudCall::DeleteNode(node))?,
            Request::Attach { node, volume } => call(CloudCall::Attach { node, volume })?,
            Request::Enlarge { volume } => call(CloudCall::Enlarge(volume))?,
            Request::DeleteVolume { volume } => call(CloudCall::DeleteVolume(volume))?,
            Request::List => {
                let held = self.cloud()?.list()?;
                json!({ "nodes": held.nodes, "volumes": held.volumes, "spared": held.foreign })
            }
            Request::Hurry => self.cloud().map(Cloud::skip_waits).map(|()| Value::Null)?,
            Request::Zones => json!(self.paid()?.zones()),
            Request::Locate { node, volume } => json!(self.paid()?.locate(node, volume)?),
            Request::Prices => {
                let prices = self.paid()?.prices()?;
                let node_types: Value = prices.node_types.iter().map(node_type_json).collect();
                json!({ "node_types": node_types, "volume_types": prices.volume_types })
            }
            Request::Checks => self.paid()?.checks().iter().map(check_json).collect(),
            Request::IsInterrupted => json!(self.guest()?.is_interrupted()?),
            Request::GuestEnlarge { device, size } => {
                self.guest()?.enlarge(&device, size).map(|()| Value::Null)?
            }
            Request::GuestAttach { volume } => json!(self.guest()?.attach(volume)?),
        })
    }

    fn cloud(&self) -> Result<&dyn Cloud, CloudError> {
        Ok(if self.settings.account.is_some() { self.paid()? } else { &self.local })
    }

    fn paid(&self) -> Result<&dyn PaidCloud, CloudError> {
        let Self { args, settings, .. } = self;
        let account = settings.account.as_ref().ok_or(CloudError::Unsupported)?;
        let open = || {
            let script = args.boot_script.clone();
            let boot = move |launch: &Launch| script.replace("{node}", &launch.node.to_string());
            let mut ownership = settings.ownership(&args.store_id);
            ownership.ignores_foreign = args.spare_others;
            cloud::open(account, &settings.catalog, ownership, Arc::new(boot))
        };
        self.paid.get_or_init(open).as_deref().map_err(Clone::clone)
    }

    fn guest(&self) -> Result<&dyn Guest, CloudError> {
        let Self { args, settings, .. } = self;
        let account = settings.account.as_ref().ok_or(CloudError::Unsupported)?;
        let open = || cloud::guest(account, &settings.catalog, settings.ownership(&args.store_id));
        self.guest.get_or_init(open).as_deref().map_err(Clone::clone)
    }
}

fn error_json(error: &CloudError) -> Value {
    let (kind, cpus) = match error {
        CloudError::Capacity(_) => ("capacity", None),
        CloudError::Quota { cpus, .. }
        | CloudError::FamilyQuota { of: QuotaOf::Cpus(cpus), .. } => ("quota", *cpus),
        CloudError::FamilyQuota { .. } => ("quota", None),
        CloudError::TypeRefused { .. } => ("type_refused", None),
        CloudError::Throttled => ("throttled", None),
        CloudError::Denied(_) => ("denied", None),
        CloudError::Invalid(_) => ("invalid", None),
        CloudError::NotFound => ("not_found", None),
        CloudError::Unsupported => ("unsupported", None),
        CloudError::OutcomeUnknown(_) => ("outcome_unknown", None),
    };
    json!({ "kind": kind, "message": error.to_string(), "millicores": cpus })
}

fn node_type_json(node_type: &NodeType) -> Value {
    json!({
        "name": node_type.name,
        "millicores": node_type.cpus,
        "memory": node_type.memory,
        "arch": node_type.arch.to_string(),
        "gpus": node_type.gpus,
        "gpu_model": node_type.gpu_model,
        "gpu_memory": node_type.gpu_memory,
        "disk_mib_s": node_type.disk_throughput,
        "local_disk": node_type.local_disk,
        "local_disk_mib_s": node_type.local_disk_throughput,
        "max_data_disks": node_type.max_data_disks,
        "burstable": node_type.burstable,
        "class": node_type.class.to_string(),
        "price_on_demand": node_type.price_on_demand,
        "price_spot": node_type.price_spot,
    })
}

fn check_json(Check { subject, found, cure, is_vital }: &Check) -> Value {
    match cure {
        None => json!({ "subject": subject, "found": found }),
        Some(cure) => {
            json!({ "subject": subject, "problem": found, "cure": cure, "is_vital": is_vital })
        }
    }
}
