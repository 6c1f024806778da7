//! What the runtime `host` shows of this machine.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{
    host::{file::entries, gpus},
    runner::{
        paths,
        runtime::{TaskContext, mounts::outermost, resources::TaskGpus},
    },
};

const SYSTEM: [&str; 8] = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys"];
/// Listed apart from /etc, because it is often a link into /run.
const RESOLVER: &str = "/etc/resolv.conf";
/// Files that mark a Python or conda environment, whose programs need the whole environment.
const ENVIRONMENT_MARKS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];
const READABLE_BY_ALL: u32 = 0o004;

/// What the sandbox sees of this machine. Each path is the same inside as outside.
#[derive(Default)]
pub(super) struct View {
    pub shown: Vec<PathBuf>,
    /// Symbolic links to recreate, each with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Secret paths inside `shown`, which are covered up.
    pub masked: Vec<PathBuf>,
    pub devices: Vec<PathBuf>,
    pub gpu_variables: Vec<(&'static str, String)>,
}

impl View {
    pub(super) fn of(context: &TaskContext<'_>, gpus: &TaskGpus) -> Self {
        let TaskContext { job, plan, allowed, in_place, .. } = context;
        let mut wanted = Vec::from(SYSTEM.map(PathBuf::from));
        wanted.push(RESOLVER.into());
        wanted.extend(job.settings.host_paths.iter().cloned());
        wanted.extend(program_folders());
        let real: Vec<_> = wanted.iter().flat_map(|path| path.canonicalize()).collect();
        let hidden = allowed.hidden();
        let all = wanted.iter().chain(&real).map(PathBuf::as_path);
        let tops = outermost(all.filter(|path| !hidden.iter().any(|it| path.starts_with(it))));

        let outputs = plan.outputs.iter().map(|output| output.path.as_path());
        let in_place_paths = in_place.iter().map(|(path, _)| path.as_path());
        let kept = ["/tmp", "/proc", "/dev"].map(Path::new);
        let used =
            plan.files().chain(plan.folders()).chain(outputs).chain(in_place_paths).chain(kept);
        let used: Vec<_> = used.collect();
        let mut secrets = private_settings();
        secrets.extend(hidden.iter().filter(|path| path.exists()).cloned());

        let mut view = Self::default();
        tops.into_iter().for_each(|top| view.show(top, &used, &secrets));
        let is_shown = |path: &&Path| view.shown.iter().any(|shown| path.starts_with(shown));
        let masked = outermost(secrets.iter().map(PathBuf::as_path).filter(is_shown));
        view.masked = masked.into_iter().map(Path::to_owned).collect();
        view.show_gpus(gpus);
        view
    }

    fn show_gpus(&mut self, of_task: &TaskGpus) {
        if !matches!(of_task, TaskGpus::None) {
            self.devices = gpus::device_files();
        }
        let TaskGpus::Assigned(own) = of_task else { return };
        self.gpu_variables = gpus::cuda_variables(own).into();
        // CUDA numbers only the devices that it can open, so the task's GPUs are named by UUID.
        if let Some(own) = gpus::devices(own) {
            let is_own = |minor| own.iter().any(|device| device.minor == minor);
            self.devices.retain(|file| gpus::minor_of(file).is_none_or(is_own));
            let uuids: Vec<&str> = own.iter().map(|device| device.uuid.as_str()).collect();
            self.gpu_variables = vec![(gpus::VISIBLE_VARIABLE, uuids.join(","))];
        }
    }

    /// Where the task has paths of its own in a folder, the folder's entries are shown one by one.
    fn show(&mut self, path: &Path, used: &[&Path], secrets: &[PathBuf]) {
        let is_kernel_folder = path == Path::new("/proc") || path == Path::new("/dev");
        if is_kernel_folder || secrets.iter().any(|secret| secret == path) {
            return;
        }
        let is_used = used.iter().any(|used| used.starts_with(path));
        match fs::read_link(path) {
            Ok(_) if used.contains(&path) && !path.is_dir() => {}
            Ok(target) => self.links.push((path.to_owned(), target)),
            Err(_) if is_used => entries(path).for_each(|entry| self.show(&entry, used, secrets)),
            Err(_) if path.is_dir() || path.is_file() => self.shown.push(path.to_owned()),
            Err(_) => {}
        }
    }
}

fn program_folders() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter_map(|it| paths::in_container(it.to_str()?).ok());
    let is_environment = |top: &&Path| ENVIRONMENT_MARKS.iter().any(|mark| top.join(mark).exists());
    folders.map(|it| it.parent().filter(is_environment).unwrap_or(&it).to_owned()).collect()
}

/// The paths in /etc that are not world-readable. A task run by root could read them as their
/// owner.
fn private_settings() -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::from("/etc")]);
    while let Some(path) = pending.pop() {
        match path.symlink_metadata() {
            Ok(metadata) if metadata.mode() & READABLE_BY_ALL == 0 => found.push(path),
            Ok(metadata) if metadata.is_dir() => pending.extend(entries(&path)),
            _ => {}
        }
    }
    found
}
