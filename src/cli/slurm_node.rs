//! The hidden command with which a node's boot script makes it a node of snugfit's own Slurm.

use std::{fs, io, path::PathBuf, process::ExitCode};

use reqwest::Certificate;
use url::Url;

use crate::{
    agent::{Address, BootingNode},
    units::Gpus,
};

#[derive(Debug, clap::Args)]
#[command(hide = true)]
pub(super) struct Args {
    /// The agent's folder, which has the node's tokens and the server's authority.
    state: PathBuf,
    #[arg(long, env = "SNUGFIT_SERVER_URL")]
    server: Url,
    #[command(subcommand)]
    step: Step,
}

#[derive(Debug, clap::Subcommand)]
enum Step {
    /// Install whichever of these programs the image lacks
    Install {
        #[arg(value_delimiter = ',')]
        programs: Vec<String>,
    },
    /// Fetch the cluster's key, and start slurmd
    Join {
        #[arg(long, env = "SNUGFIT_GPUS")]
        gpus: Gpus,
    },
}

pub(super) fn main(Args { state, server, step }: Args) -> anyhow::Result<ExitCode> {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    // With no such file, the image's own authorities are trusted.
    let pem = fs::read(state.join("ca.pem")).unwrap_or_default();
    let server = Address { url: server, authorities: Certificate::from_pem_bundle(&pem)? };
    let node = BootingNode { server, state: &state };
    let done = match step {
        Step::Install { programs } => node.install(&programs),
        Step::Join { gpus } => node.join(gpus.get().div_ceil(Gpus::whole(1).get()) as usize),
    };
    done.inspect_err(|error| node.report(error))?;
    Ok(ExitCode::SUCCESS)
}
