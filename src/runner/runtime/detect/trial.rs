//! Starting one container as a task would. A runtime can report its version and still fail at this.
//!
//! No registry is needed: the image is empty, and this machine's own shell is mounted into it.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use uuid::Uuid;

use crate::{
    host::folder,
    protocol::Runtime,
    runner::runtime::{
        apptainer,
        container::Container,
        mounts::Mount,
        oci,
        tool::{CALL_TIMEOUT, Tool},
    },
    task::Request,
    units::{Bytes, Millicores},
};

const PROGRAM_FOLDERS: [&str; 5] = ["/usr", "/bin", "/lib", "/lib64", "/nix"];
const COMMAND: [&str; 3] = ["/bin/sh", "-c", ":"];
/// A tar archive with no entry.
const EMPTY_ARCHIVE: [u8; 1024] = [0; 1024];

/// Runs a trial container. No container, image or file is left behind.
pub(crate) fn try_container(runtime: Runtime) -> Result<(), String> {
    let tool = Tool::find(runtime)?;
    let place = env::temp_dir().join(format!("snugfit-trial-{}", Uuid::new_v4().simple()));
    folder::make_private(&place).map_err(|error| error.to_string())?;
    let tried = match runtime {
        // Detecting this runtime has already started a sandbox.
        Runtime::Host => Ok(()),
        Runtime::Apptainer => with_apptainer(&tool, &place),
        Runtime::Podman | Runtime::Docker => with_oci(runtime, &tool, &place),
    };
    tried.and(folder::remove(&place).map_err(|error| error.to_string()))
}

fn programs() -> impl Iterator<Item = String> {
    let folders = PROGRAM_FOLDERS.into_iter().map(PathBuf::from).filter(|folder| folder.exists());
    folders.map(|folder| Mount { source: folder.clone(), target: folder }.read_only_option())
}

fn with_apptainer(tool: &Tool, place: &Path) -> Result<(), String> {
    let (empty, image) = (place.join("empty"), place.join("empty.sif"));
    fs::create_dir(&empty).map_err(|error| error.to_string())?;
    tool.output(tool.command().args(["--silent", "build"]).arg(&image).arg(empty), CALL_TIMEOUT)?;
    let mut exec = apptainer::exec(tool, place);
    tool.output(exec.args(programs()).arg(image).args(COMMAND), CALL_TIMEOUT).map(drop)
}

fn with_oci(runtime: Runtime, tool: &Tool, place: &Path) -> Result<(), String> {
    let (archive, container) = (place.join("empty.tar"), Container::new(runtime));
    let image = format!("localhost/{}", container.name);
    fs::write(&archive, EMPTY_ARCHIVE).map_err(|error| error.to_string())?;
    tool.output(tool.command().arg("import").arg(archive).arg(&image), CALL_TIMEOUT)?;
    let request = Request::new(Millicores::cpus(1), Bytes::mib(256), Bytes::ZERO);
    let mut run = oci::run_command(tool, &container, &request, None, place);
    let ran = tool.output(run.args(programs()).arg(&image).args(COMMAND), CALL_TIMEOUT);
    let removed = container.remove(tool, place).map_err(|error| error.to_string());
    let untagged = tool.output(tool.command().args(["rmi", &image]), CALL_TIMEOUT);
    ran.and(removed).and(untagged.map(drop))
}
