//! A podman or docker container. It is recorded in the job's folder for as long as it may exist.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    oci::parent,
    tool::{CALL_TIMEOUT, Tool},
};
use crate::{
    host,
    host::{at, unless_gone},
    protocol::{Job, Runtime},
};

#[derive(Serialize, Deserialize)]
pub(super) struct Container {
    pub runtime: Runtime,
    pub name: String,
    /// The `--cgroup-parent` path. The cgroups that were created there are removed with the
    /// container.
    #[serde(default)]
    pub cgroup_parent: Option<PathBuf>,
}

impl Container {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self { runtime, name: format!("snugfit-{}", Uuid::new_v4().simple()), cgroup_parent: None }
    }

    pub(super) fn save(&self, folder: &Path) -> io::Result<()> {
        let file = Job::container_file(folder);
        fs::write(&file, serde_json::to_vec(self)?).map_err(at(&file))
    }

    /// Removes the container, if it exists, and its record.
    pub(super) fn remove(&self, tool: &Tool, folder: &Path) -> io::Result<()> {
        let Self { runtime, name, cgroup_parent } = self;
        let mut command = tool.command();
        command.args(["rm", "--force", "--volumes"]);
        if *runtime == Runtime::Podman {
            command.args(["--time=0", "--ignore"]);
        }
        match tool.output(command.arg(name), CALL_TIMEOUT) {
            Err(fault) if !fault.contains("No such container") => {
                Err(io::Error::other(format!("cannot remove the container {name}: {fault}")))
            }
            _ => {
                cgroup_parent.as_deref().map(parent::remove).transpose()?;
                unless_gone(fs::remove_file(Job::container_file(folder)))
            }
        }
    }

    /// The OCI runtime under podman (runc or crun), and the id that it knows the container by.
    fn oci_runtime(&self, tool: &Tool) -> Option<(String, String)> {
        let inspect = ["container", "inspect", "--format={{.OCIRuntime}} {{.Id}}", &self.name];
        let answer = tool.output(tool.command().args(inspect), CALL_TIMEOUT).ok()?;
        answer.rsplit_once(' ').map(|(program, id)| (program.to_owned(), id.to_owned()))
    }
}

/// Removes the container of a runner that was killed, if the job's folder names one.
pub(crate) fn remove_leftover(folder: &Path) -> io::Result<()> {
    let container: Container = match fs::read(Job::container_file(folder)) {
        Ok(bytes) => serde_json::from_slice(&bytes)?,
        Err(error) => return unless_gone(Err(error)),
    };
    let tool = Tool::find(container.runtime).map_err(io::Error::other)?;
    let is_podman = container.runtime == Runtime::Podman;
    let oci_runtime = if is_podman { container.oci_runtime(&tool) } else { None };
    let removed = container.remove(&tool, folder);
    // Once its monitor is dead, podman leaves runc's or crun's record, and with it the cgroups.
    if let Some((program, id)) = oci_runtime {
        let _ = host::tool::run(&program, &[&"delete", &"--force", &id]);
    }
    // A podman that finds the container's monitor dead may only record that and fail, so try again.
    removed.or_else(|_| container.remove(&tool, folder))
}
