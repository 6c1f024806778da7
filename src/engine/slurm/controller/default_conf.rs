//! Leading Slurm's commands to snugfit's cluster, on a machine that has no other.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::protocol::slurm::DEFAULT_CONF;

/// The link from Slurm's default configuration to snugfit's. Dropping it removes the link.
pub(super) struct DefaultConf(PathBuf);

impl DefaultConf {
    /// `None` if the machine has another cluster's configuration, or this user may not add one.
    pub(super) fn link(conf: &Path) -> Option<Self> {
        let link = Path::new(DEFAULT_CONF);
        // A server that was killed leaves its link, and its state folder may have gone since.
        let is_left = |target: PathBuf| target.ends_with("slurm/slurm.conf") && !link.exists();
        if fs::read_link(link).is_ok_and(is_left) {
            fs::remove_file(link).ok()?;
        }
        (leads_to(conf) || symlink(conf, link).is_ok()).then(|| Self(conf.to_owned()))
    }
}

impl Drop for DefaultConf {
    fn drop(&mut self) {
        if leads_to(&self.0) {
            let _ = fs::remove_file(DEFAULT_CONF);
        }
    }
}

fn leads_to(conf: &Path) -> bool {
    fs::read_link(DEFAULT_CONF).is_ok_and(|target| target == conf)
}
