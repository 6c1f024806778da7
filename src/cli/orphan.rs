//! The hidden command that a node's boot script leaves running. The node shuts down once the
//! command succeeds.

use std::{io, path::PathBuf, process::ExitCode, time::Duration};

use crate::{
    agent::OrphanWatch,
    cloud,
    config::{Assignment, Purpose, RawSettings, Source},
};

#[derive(Debug, clap::Args)]
#[command(hide = true)]
pub(super) struct Args {
    engine: String,
    /// `node.orphan_limit`, in seconds.
    limit: u64,
    cloud: String,
    state: PathBuf,
    /// Holds the folder of scratch, and maybe the agent's settings.
    home: PathBuf,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    let (limit, folder) = (Duration::from_secs(args.limit), args.home.join("scratch"));
    std::fs::create_dir_all(&folder)?;
    OrphanWatch { limit, engine: args.engine.parse()?, state: args.state.clone(), folder }
        .wait()?;
    if let Err(error) = delete_machine(&args) {
        tracing::warn!("cannot delete this machine, so it only shuts down: {error}");
    }
    Ok(ExitCode::SUCCESS)
}

fn delete_machine(Args { cloud, home, .. }: &Args) -> anyhow::Result<()> {
    let (key, value) = ("cloud.provider".to_owned(), cloud.as_str().into());
    let file = Some(home.join("agent.toml")).filter(|file| file.exists());
    let provider = vec![Assignment { key, value, source: Source::Set }];
    let settings =
        RawSettings::new(Purpose::Run, file.as_deref(), provider)?.assemble(&Default::default())?;
    let Some(account) = &settings.account else { return Ok(()) };
    Ok(cloud::guest(account, &settings.catalog, settings.ownership("orphan"))?.delete_machine()?)
}
