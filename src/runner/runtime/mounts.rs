//! Which parts of a task's tree are mounted over its image.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::TaskContext;
use crate::{
    host::at,
    runner::{
        files::{PathScope, Tree, is_missing},
        plan::{Output, Plan, Step},
        report::Reporter,
    },
};

/// Folders that a mount must not cover, because the image would not work.
const SYSTEM_FOLDERS: [&str; 15] = [
    "/",
    "/bin",
    "/etc",
    "/lib",
    "/lib64",
    "/opt",
    "/run",
    "/sbin",
    "/usr",
    "/usr/bin",
    "/usr/lib",
    "/usr/local",
    "/usr/local/bin",
    "/usr/sbin",
    "/var",
];
/// With more mounts than this, the inputs' folders are mounted instead: each mount slows a
/// container's start.
const MAX_MOUNTS: usize = 200;
/// The modification time of an output's empty placeholder file, until the task writes to it.
const UNWRITTEN: SystemTime = SystemTime::UNIX_EPOCH;

pub(super) struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
}

fn is_system(folder: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system))
}

/// Refuses what would cover a folder that the image needs, or could not be mounted safely.
pub(super) fn check(context: &TaskContext<'_>) -> Result<(), String> {
    let needs_folder = |one: &&Output| {
        is_system(&one.folder) && (one.wildcards.is_some() || one.folder == one.path)
    };
    if let Some(output) = context.plan.outputs.iter().find(needs_folder) {
        return Err(format!(
            "the output `{}` would hide the image's `{}`; put it in a folder such as /outputs",
            output.path.display(),
            output.folder.display()
        ));
    }
    for (path, entry) in context.in_place.iter().filter(|_| context.job.attached_to.is_none()) {
        let refuse = |error| format!("cannot mount the input `{}`: {error}", path.display());
        context.allowed.check_stable_path(entry).map_err(refuse)?;
    }
    Ok(())
}

/// The workdirs in which an image has files of its own, which a mount would hide. `list` runs a
/// command in an executor's image. A workdir inside the task's volumes or output folders is not
/// checked.
pub(super) fn image_workdirs(
    context: &TaskContext<'_>,
    reporter: &mut Reporter,
    mut list: impl FnMut(&Step<'_>, [&OsStr; 3]) -> io::Result<Option<String>>,
) -> Result<Vec<PathBuf>, String> {
    let plan = context.plan;
    let outputs = plan.outputs.iter().map(|one| &one.folder).filter(|folder| !is_system(folder));
    let in_place_paths = context.in_place.iter().map(|(path, _)| path);
    let declared = plan.volumes.iter().chain(outputs).chain(in_place_paths).map(PathBuf::as_path);
    let declared: Vec<_> = declared.chain([Path::new("/tmp")]).collect();
    let (mut asked, mut found) = (BTreeSet::new(), Vec::new());
    for step in &plan.steps {
        let Some(workdir) = step.workdir.as_deref().filter(|it| !is_system(it)) else { continue };
        if declared.iter().any(|it| workdir.starts_with(it)) || !asked.insert((step.image, workdir))
        {
            continue;
        }
        let names = list(step, ["ls".as_ref(), "-A".as_ref(), workdir.as_os_str()]);
        let names = names.map_err(|error| format!("cannot look into `{}`: {error}", step.image))?;
        if names.is_some_and(|names| !names.is_empty()) {
            let shown = workdir.display();
            reporter.note(format!("the workdir `{shown}` is the image's, and not on the scratch"));
            found.push(workdir.to_owned());
        }
    }
    Ok(found)
}

/// The outputs that are mounted as single files, because their folders are system folders.
fn file_mounted_outputs<'a>(plan: &'a Plan<'_>) -> impl Iterator<Item = &'a Path> {
    plan.outputs.iter().filter(|one| is_system(&one.folder)).map(|one| one.path.as_path())
}

/// The paths to mount, none of them inside another.
pub(super) fn targets<'a>(plan: &'a Plan<'_>, image_workdirs: &[PathBuf]) -> Vec<&'a Path> {
    let may_cover =
        |folder: &&Path| !is_system(folder) && !image_workdirs.iter().any(|it| it == folder);
    let folders = plan.folders().filter(may_cover);
    let volumes = plan.volumes.iter().map(PathBuf::as_path);
    let all = folders.chain(volumes).chain(plan.files()).chain(file_mounted_outputs(plan));
    let mut targets = outermost(all.chain([Path::new("/tmp")]));
    while targets.len() > MAX_MOUNTS {
        let parent = |path: &'a Path| path.parent().filter(may_cover);
        let movable = targets.iter().filter_map(|path| parent(path));
        let Some(deepest) = movable.map(|path| path.iter().count()).max() else { break };
        let raised = |path| parent(path).filter(|it| it.iter().count() == deepest).unwrap_or(path);
        targets = outermost(targets.into_iter().map(raised));
    }
    targets
}

pub(super) fn outermost<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<&'a Path> {
    let mut paths: Vec<_> = paths.collect::<BTreeSet<_>>().into_iter().collect();
    paths.dedup_by(|path, outer| path.starts_with(outer));
    paths
}

/// The mounts for the next executor, parents first.
pub(super) fn of(context: &TaskContext<'_>, image_workdirs: &[PathBuf]) -> io::Result<Vec<Mount>> {
    let TaskContext { plan, tree, in_place, .. } = context;
    for path in file_mounted_outputs(plan).filter(|path| tree.find(path).is_err()) {
        make_placeholder(tree, path)?;
    }
    let mut mounts = Vec::new();
    for target in targets(plan, image_workdirs) {
        if in_place.iter().any(|(folder, _)| target.starts_with(folder)) {
            continue;
        }
        match tree.find(target) {
            // The path is a later executor's stream file, which does not exist yet.
            Err(error) if is_missing(&error) => {}
            found => {
                let source = found.map_err(at(target))?.real_path()?;
                mounts.push(Mount { source, target: target.to_owned() });
            }
        }
    }
    for (target, entry) in in_place {
        mounts.push(Mount { source: entry.real_path()?, target: target.clone() });
    }
    Ok(mounts)
}

pub(super) fn make_placeholder(tree: &Tree, path: &Path) -> io::Result<()> {
    tree.create(path, false)?.set_modified(UNWRITTEN)
}

/// Removes the placeholders that were not written, so that those outputs count as missing.
pub(super) fn remove_placeholders(plan: &Plan<'_>, tree: &Tree) -> io::Result<()> {
    remove_placeholders_at(file_mounted_outputs(plan), tree)
}

pub(super) fn remove_placeholders_at<'a>(
    paths: impl Iterator<Item = &'a Path>,
    tree: &Tree,
) -> io::Result<()> {
    for entry in paths.flat_map(|path| tree.find(path)) {
        if entry.metadata.len() == 0 && entry.metadata.modified()? == UNWRITTEN {
            fs::remove_file(entry.real_path()?)?;
        }
    }
    Ok(())
}

impl Mount {
    /// The value of `--mount`, which all three runtimes read as a line of CSV.
    pub(super) fn option(&self) -> String {
        let field = |name: &str, path: &Path| {
            format!("\"{name}={}\"", path.to_string_lossy().replace('"', "\"\""))
        };
        let (source, target) = (field("source", &self.source), field("destination", &self.target));
        format!("--mount=type=bind,{source},{target}")
    }

    pub(super) fn read_only_option(&self) -> String {
        self.option() + ",ro"
    }
}
