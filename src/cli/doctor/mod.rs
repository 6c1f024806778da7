//! `snugfit doctor`.

mod checks;
mod engine;
mod finding;
mod live;
mod machine;
mod own_slurm;
mod paid;
mod quotas;

use std::{collections::BTreeMap, net::SocketAddr, process::ExitCode};

use anyhow::Context;

use self::live::LiveOptions;
use super::{
    BAD_INPUT,
    fleet::FleetOptions,
    operate::ClientOptions,
    output,
    run::RemoteOptions,
    serve,
    serve::{Exposure, TaskOptions, TlsOptions, USUAL_ADDRESS},
};
use crate::{
    report::{DoctorReport, Finding, Health},
    store::Store,
};

/// Check the settings, credentials, permissions and tools
///
/// Give it the settings that you would give `serve`. It buys nothing, unless you add --live.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit doctor --cloud aws --region us-east-1
  snugfit doctor --live

Exit status: 0 no check failed, though some may warn; 1 one failed; 2 the settings were refused.")]
pub(super) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,

    /// The address and port that the server is to listen on [default: 127.0.0.1:8000]
    #[arg(long, value_name = "ADDR", value_parser = serve::address)]
    listen: Option<SocketAddr>,

    #[command(flatten)]
    tasks: TaskOptions,

    #[command(flatten)]
    tls: TlsOptions,

    #[command(flatten)]
    live: LiveOptions,

    #[command(flatten)]
    fleet: FleetOptions,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let is_json = args.json;
    let (findings, failure) = match examine(args) {
        Ok(findings) => (findings, ExitCode::FAILURE),
        Err(error) => {
            (vec![Finding::new(Health::Failed, "settings", format!("{error:#}"))], BAD_INPUT.into())
        }
    };
    let report = DoctorReport(findings);
    output::print(|out| match is_json {
        true => report.write_json(out),
        false => output::width().write_folded(out, |out| report.write_text(out)),
    })?;
    Ok(if report.is_ok() { ExitCode::SUCCESS } else { failure })
}

fn examine(args: Args) -> anyhow::Result<Vec<Finding>> {
    let Args { listen, tasks, tls, live, fleet, .. } = args;
    let failed =
        |subject, error: anyhow::Error| Finding::new(Health::Failed, subject, format!("{error:#}"));
    let (raw_settings, state_dir) = (tasks.raw_settings(&fleet)?, tasks.state_dir()?);
    let mut settings = raw_settings.assemble(&BTreeMap::new())?;
    if live.live && settings.policy.engine.capabilities().runs_on_this_machine() {
        let client = ClientOptions::of_environment(state_dir).connect();
        let client = client.context("--live needs --cloud, or a server to go through")?;
        return Ok(
            live::through_server(&live, &client).unwrap_or_else(|it| vec![failed("live", it)])
        );
    }
    crate::host::system::require_linux("`snugfit doctor`")?;
    // The ports are tried, since a firewall may admit only those, unless a server has them.
    let tries_ports =
        settings.has_calling_nodes() && !Store::is_in_use(&state_dir).is_ok_and(|it| it);
    let exposure = Exposure::decide(listen, USUAL_ADDRESS, &tls, Some(&settings));
    if let Ok(exposure) = &exposure {
        let port = listen.unwrap_or(USUAL_ADDRESS).port();
        settings = exposure.with_url(raw_settings, port).assemble(&BTreeMap::new())?;
    }
    let mut report = DoctorReport(checks::examine(&settings, &state_dir)?);
    let is_found = exposure.as_ref().is_ok_and(Exposure::is_open_to_nodes);
    let bound = exposure.and_then(|it| if tries_ports { it.bind().map(drop) } else { Ok(()) });
    report.0.extend(bound.err().map(|error| failed("address", error)));
    if live.live && report.is_ok() {
        let listen = listen.or((tries_ports && is_found).then_some(USUAL_ADDRESS));
        let slurm_port = settings.own_slurm.filter(|_| tries_ports).map(|it| it.port);
        let remote = RemoteOptions { yes: live.yes, listen, tls };
        let trial = live::in_own_run(&live, tasks.runtime, fleet, remote, slurm_port);
        report.0.extend(trial.unwrap_or_else(|error| vec![failed("live", error)]));
    } else if live.live {
        report.0.push(Finding::new(
            Health::Warning,
            "live",
            "nothing was bought, since a check failed",
        ));
    }
    Ok(report.0)
}
