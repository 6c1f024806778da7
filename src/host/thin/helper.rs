//! The calls that can wait for a full pool. Each is made by a short-lived process.
//!
//! A thread that waits in the kernel keeps its whole process from dying. An agent with such a thread
//! would keep its lock, so no successor could start and grow the pool.

use std::{
    fs,
    fs::{File, Permissions},
    io,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::{
    host::{
        at, device::DeviceNumber, file, filesystem, filesystem::xfs, ioctl, mounts, process,
        system, tool,
    },
    units::Bytes,
};

/// The hidden subcommand of this binary that calls [`Call::make`].
pub(crate) const SUBCOMMAND: &str = "thin-volume";

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Action {
    Mount {
        log: Option<DeviceNumber>,
    },
    SetMode(u32),
    Trim,
    /// Keep this much of the free space from the volume's users.
    Withhold(Bytes),
    Unmount,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Call {
    device: DeviceNumber,
    actions: Vec<Action>,
}

/// Carries `actions` out on the volume `device`, whose mount point is `folder`.
pub(super) fn run(device: DeviceNumber, folder: &Path, actions: Vec<Action>) -> io::Result<()> {
    let call = serde_json::to_string(&Call { device, actions })?;
    let mut command = Command::new(process::THIS_PROGRAM);
    command.arg0("snugfit").args([SUBCOMMAND, &call]).arg(folder);
    let output = command.stdin(Stdio::null()).process_group(0).output()?;
    tool::stdout_or_error(SUBCOMMAND, &output).map(drop)
}

impl Call {
    /// The helper's main function.
    pub(crate) fn make(self, folder: &Path) -> io::Result<()> {
        // A late helper must not act beside those of the next agent, nor keep that one waiting.
        system::signal_at_parents_death(Signal::KILL)?;
        file::close_inherited()?;
        self.actions.iter().try_for_each(|action| self.act(action, folder).map_err(at(folder)))
    }

    fn act(&self, action: &Action, folder: &Path) -> io::Result<()> {
        match *action {
            Action::Mount { log } => {
                // An earlier agent's helper may have been waiting to mount it too.
                let is_mounted = || mounts::is_mount_point(folder);
                if !is_mounted()?
                    && let Err(error) = xfs::mount(self.device, log, folder)
                    && !is_mounted()?
                {
                    return Err(error);
                }
                xfs::configure(self.device, folder)
            }
            Action::SetMode(mode) => fs::set_permissions(folder, Permissions::from_mode(mode)),
            Action::Trim => ioctl::trim(&self.open(folder)?),
            Action::Withhold(amount) => xfs::withhold(&self.open(folder)?, amount),
            Action::Unmount => filesystem::unmount(folder),
        }
    }

    fn open(&self, folder: &Path) -> io::Result<File> {
        let file = File::open(folder)?;
        let is_own = DeviceNumber::decode(file.metadata()?.dev()) == self.device;
        is_own.then_some(file).ok_or_else(|| io::Error::other("the volume is not mounted here"))
    }
}
