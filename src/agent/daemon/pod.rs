//! Finding the cgroup that the kubelet has made for a pod.

use std::{io, path::Path};

use walkdir::WalkDir;

use crate::protocol::CgroupFolders;

pub(super) const CGROUPS: &str = "/sys/fs/cgroup";
/// Enough levels for the kubelet's root, which may have several, `kubepods`, the class and the pod.
const DEEPEST: usize = 6;

/// The driver `cgroupfs` names a pod's cgroup `podUID`, and `systemd` `kubepods-…-podUID.slice`.
pub(super) fn cgroup_of(uid: &str, cgroups: &Path) -> io::Result<CgroupFolders> {
    let names = [format!("pod{uid}"), format!("pod{}.slice", uid.replace('-', "_"))];
    let find = |top: &Path| {
        let folders = WalkDir::new(top).max_depth(DEEPEST).into_iter();
        let mut folders = folders.filter_entry(|it| it.file_type().is_dir()).flatten();
        let is_pods = |name: &str| names.iter().any(|own| name.ends_with(own));
        let found = folders.find(|it| it.file_name().to_str().is_some_and(is_pods));
        found
            .map(walkdir::DirEntry::into_path)
            .ok_or_else(|| io::Error::other("its pod has no cgroup"))
    };
    if cgroups.join("cgroup.controllers").exists() {
        return find(cgroups)
            .map(|folder| CgroupFolders { freezer: folder.clone(), memory: folder });
    }
    Ok(CgroupFolders {
        freezer: find(&cgroups.join("freezer"))?,
        memory: find(&cgroups.join("memory"))?,
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn systemds_name_for_a_pod_is_found_under_cgroup_v2() {
        let top = tempfile::tempdir().unwrap();
        let class = top.path().join("kubepods.slice/kubepods-burstable.slice");
        let pod = class.join("kubepods-burstable-podab_12.slice");
        fs::create_dir_all(pod.join("cri-containerd-1.scope")).unwrap();
        fs::write(top.path().join("cgroup.controllers"), "").unwrap();
        assert_eq!(cgroup_of("ab-12", top.path()).unwrap().freezer, pod);
        assert!(cgroup_of("ab-13", top.path()).is_err());
    }
}
