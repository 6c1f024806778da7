//! `snugfit agent`: the node's daemon, on its own or as the child of `run`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::ensure;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::output;
use crate::{
    agent::{self, LoopSupplier},
    config::{self, Assignment, Purpose},
};

/// Watch a filesystem and grow it before it fills up
///
/// `snugfit run` starts an agent by itself. With --standalone, one watches a btrfs, XFS or ext4
/// mount that exists already. It enlarges a loop device by itself, and spreads the filesystem over
/// any other device that you enlarge.
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Work with no server, on the filesystem given by --mount
    #[arg(long, requires = "mount")]
    standalone: bool,

    /// Where the filesystem is mounted
    #[arg(long, value_name = "DIR", requires = "standalone")]
    mount: Option<PathBuf>,

    /// Read settings from a TOML file
    #[arg(long, value_name = "FILE", help_heading = "Settings")]
    config: Option<PathBuf>,

    /// Set one setting by its dotted key. This overrides the file
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Settings")]
    set: Vec<String>,

    /// Take orders on standard input.
    #[arg(long, hide = true, exclusive = true)]
    piped: bool,

    /// Release the tasks of the daemon with this process id, should it crash.
    #[arg(long, hide = true, requires = "folder")]
    guard_of: Option<u32>,

    /// That daemon's folder.
    #[arg(long, hide = true, requires = "guard_of")]
    folder: Option<PathBuf>,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    match &args {
        Args { guard_of: Some(daemon), folder: Some(folder), .. } => agent::guard(folder, *daemon)?,
        Args { piped: true, .. } => agent::serve()?,
        Args { mount: Some(mount), .. } => stand_alone(&args, mount)?,
        _ => anyhow::bail!(
            "`snugfit run` starts its own agent. To grow a filesystem that is mounted already, \
             use `snugfit agent --standalone --mount DIR`"
        ),
    }
    Ok(ExitCode::SUCCESS)
}

fn stand_alone(args: &Args, mount: &Path) -> anyhow::Result<()> {
    let set = args.set.iter().map(|text| Assignment::parse(text)).collect::<Result<_, _>>()?;
    let growth = config::assemble(Purpose::Run, args.config.as_deref(), set)?.control.growth;
    ensure!(rustix::process::geteuid().is_root(), "only root can grow a filesystem: use sudo");
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let say = |message: String| output::notice(&message);
    Ok(agent::watch_mount(mount, &growth, &LoopSupplier(&growth), &stop, &say)?)
}
