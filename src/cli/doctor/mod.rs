//! `snugfit doctor`.

mod checks;
mod engine;
mod finding;
mod machine;
mod own_slurm;
mod paid;
mod quotas;

use std::{collections::BTreeMap, net::SocketAddr, process::ExitCode};

use super::{
    BAD_INPUT,
    fleet::FleetOptions,
    output, serve,
    serve::{Exposure, TaskOptions, TlsOptions, USUAL_ADDRESS},
};
use crate::report::{DoctorReport, Finding, Health};

/// Check the settings, credentials, permissions and tools, and buy nothing
///
/// Give it the settings that you would give `serve`.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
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
    fleet: FleetOptions,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    crate::host::system::require_linux("`snugfit doctor`")?;
    let (findings, failure) = match examine(&args) {
        Ok(findings) => (findings, ExitCode::FAILURE),
        Err(error) => {
            (vec![Finding::new(Health::Failed, "settings", format!("{error:#}"))], BAD_INPUT.into())
        }
    };
    let report = DoctorReport(findings);
    output::print(|out| match args.json {
        true => report.write_json(out),
        false => output::width().write_folded(out, |out| report.write_text(out)),
    })?;
    Ok(if report.is_ok() { ExitCode::SUCCESS } else { failure })
}

fn examine(args: &Args) -> anyhow::Result<Vec<Finding>> {
    let raw_settings = args.tasks.raw_settings(&args.fleet)?;
    let mut settings = raw_settings.assemble(&BTreeMap::new())?;
    let exposure = Exposure::decide(args.listen, USUAL_ADDRESS, &args.tls, Some(&settings));
    if let Ok(exposure) = &exposure {
        let port = args.listen.unwrap_or(USUAL_ADDRESS).port();
        settings = exposure.with_url(raw_settings, port).assemble(&BTreeMap::new())?;
    }
    let mut findings = checks::examine(&settings, &args.tasks.state_dir()?)?;
    findings.extend(
        exposure.err().map(|it| Finding::new(Health::Failed, "address", format!("{it:#}"))),
    );
    Ok(findings)
}
