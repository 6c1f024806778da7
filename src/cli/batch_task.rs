//! The hidden command that is a TES task under Azure Batch.

use std::{path::PathBuf, process::ExitCode};

use crate::engine::azure_batch;

#[derive(Debug, clap::Args)]
#[command(hide = true)]
pub(super) struct Args {
    folder: PathBuf,
}

pub(super) fn main(args: &Args) -> anyhow::Result<ExitCode> {
    Ok(azure_batch::run_task(&args.folder)?.into())
}
