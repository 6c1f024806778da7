//! The hidden command that is a TES task's batch job on one of the cluster's own nodes.

use std::{path::PathBuf, process::ExitCode};

use super::logging;
use crate::engine::slurm;

#[derive(Debug, clap::Args)]
#[command(hide = true)]
pub(super) struct Args {
    folder: PathBuf,
    #[arg(long)]
    scratch_dir: Option<PathBuf>,
}

pub(super) fn main(args: &Args) -> anyhow::Result<ExitCode> {
    logging::start_warnings();
    Ok(slurm::run_cluster_task(&args.folder, args.scratch_dir.as_deref())?.into())
}
