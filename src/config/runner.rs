//! The runner's settings, once all sources have been read.

use std::{path, path::PathBuf};

use super::{ConfigError, draft::Draft};
use crate::{protocol::Runtime, units::Bytes};

impl Draft {
    pub(super) fn settle_runner(&mut self) -> Result<(), ConfigError> {
        self.runner.allowed_paths =
            self.folders("runner.allow_paths", &self.runner.allowed_paths)?;
        self.runner.host_paths = self.folders("runner.host_paths", &self.runner.host_paths)?;
        if self.runner.runtime == Some(Runtime::Host) {
            self.task_defaults.image_allowance = Bytes::ZERO;
        }
        Ok(())
    }

    /// Each folder's absolute path, and its real one too if that differs: clients send either.
    fn folders(&self, key: &str, given: &[PathBuf]) -> Result<Vec<PathBuf>, ConfigError> {
        let mut folders = Vec::new();
        for folder in given {
            let refuse = |fault: &str| self.refuse(key, format!("`{}` {fault}", folder.display()));
            if folder.as_os_str().is_empty() {
                return Err(refuse("is empty; name a folder"));
            }
            // Under other engines the folder must exist on the nodes, and need not exist here.
            let is_remote = !self.policy.engine.capabilities().runs_on_this_machine();
            if is_remote && folder.is_absolute() && !folder.exists() {
                folders.push(folder.clone());
                continue;
            }
            let absolute =
                path::absolute(self.locate(key, folder)).ok().filter(|path| path.is_dir());
            let both = absolute.and_then(|path| Some([path.canonicalize().ok()?, path]));
            let both =
                both.ok_or_else(|| refuse("is not a folder; make it, or correct the path"))?;
            let is_plain = |path: &PathBuf| !path.iter().any(|name| name == "..");
            folders.extend(both.into_iter().filter(is_plain));
        }
        folders.dedup();
        Ok(folders)
    }
}
