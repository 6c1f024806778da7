//! The pods and Slurm jobs on this node, found by their cgroups.

use std::{
    fs,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{host::cgroup::Cgroup, protocol::DirectId};

/// Enough levels for the kubelet's root, which may have several, `kubepods`, the class and the pod.
const DEEPEST: usize = 6;

/// A pod or a job.
pub(super) struct Work {
    /// Under v1, `cpu` is in the hierarchy that counts cpu time. Slurm may have made no cgroup there.
    pub whole: Cgroup,
}

impl Work {
    pub(super) fn exists(&self) -> bool {
        self.folder().exists()
    }

    fn folder(&self) -> &Path {
        let (Cgroup::V1 { freezer: folder, .. } | Cgroup::V2(folder)) = &self.whole;
        folder
    }

    /// Its containers or steps, by name. Their processes have no common parent.
    pub(super) fn parts(&self) -> Vec<(String, Cgroup)> {
        let entries = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let folders = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        let names = folders.filter_map(|it| it.file_name().into_string().ok());
        names.map(|name| (name.clone(), self.whole.child(&name))).collect()
    }
}

/// `top` is where cgroup v2 is mounted, or the folder that holds the hierarchies of v1.
pub(super) fn find(top: &Path) -> Vec<(DirectId, Work)> {
    let is_v2 = top.join("cgroup.controllers").exists();
    let root: PathBuf = if is_v2 { top.into() } else { top.join("freezer") };
    let mut entries = WalkDir::new(&root).min_depth(1).max_depth(DEEPEST).into_iter();
    let mut found = Vec::new();
    while let Some(entry) = entries.next() {
        let Some(entry) = entry.ok().filter(|it| it.file_type().is_dir()) else { continue };
        let name = entry.file_name().to_string_lossy();
        let id = id_in(&name);
        if id.is_some() || name == "user.slice" || name.ends_with(".service") {
            entries.skip_current_dir();
        }
        let Some((id, below)) = id.zip(entry.path().strip_prefix(&root).ok()) else { continue };
        let [memory, cpu, freezer] =
            ["memory", "cpuacct", "freezer"].map(|it| top.join(it).join(below));
        let whole =
            if is_v2 { Cgroup::V2(top.join(below)) } else { Cgroup::V1 { memory, cpu, freezer } };
        found.push((id, Work { whole }));
    }
    found
}

/// Slurm names a cgroup `job_ID`, and the kubelet `podUID` or `kubepods-…-podUID.slice`.
fn id_in(name: &str) -> Option<DirectId> {
    match name.strip_prefix("job_") {
        Some(id) => DirectId::of_job(id),
        None => DirectId::of_pod(name.trim_end_matches(".slice").rsplit_once("pod")?.1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_and_jobs_are_found_by_systemds_names_under_cgroup_v2() {
        let top = tempfile::tempdir().unwrap();
        let uid = "0b7f6c2e-5d0c-4c59-9a53-3f4f0a1d7e21";
        let pod = format!("kubepods.slice/kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        let job = "system.slice/slurmstepd.scope/job_7";
        for folder in [&format!("{pod}/main"), &format!("{job}/step_0/job_8"), "user.slice/job_9"] {
            fs::create_dir_all(top.path().join(folder)).unwrap();
        }
        fs::write(top.path().join("cgroup.controllers"), "").unwrap();
        let part = |(id, work): (DirectId, Work)| (Some(id), work.parts().remove(0).0);
        let mut found: Vec<_> = find(top.path()).into_iter().map(part).collect();
        found.sort();
        assert_eq!(
            found,
            [(DirectId::of_job("7"), "step_0".into()), (DirectId::of_pod(uid), "main".into())]
        );
    }
}
