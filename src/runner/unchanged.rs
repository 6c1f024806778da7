//! Detecting which inputs a task has left unchanged.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    files::{PathScope, Tree, join, walk},
    plan::Plan,
};
use crate::host::{file::read_json, write_atomically};

/// The file of digests. It is beside the tree, where the task cannot reach it.
const FILE: &str = "inputs.json";

/// A digest of the metadata of each input that could also be an output.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StagedInputs(BTreeMap<PathBuf, u64>);

impl StagedInputs {
    pub(super) fn save(plan: &Plan<'_>, tree: &Tree) {
        let outputs: BTreeSet<_> = plan.outputs.iter().map(|output| &output.path).collect();
        let has_globs = plan.outputs.iter().any(|output| output.wildcards.is_some());
        let paths = plan.inputs.iter().map(|input| &input.path);
        let paths = paths.filter(|path| has_globs || outputs.contains(path));
        let staged = Self(paths.filter_map(|it| Some((it.clone(), digest(tree, it)?))).collect());
        if let Some(text) = serde_json::to_vec(&staged).ok().filter(|_| !staged.0.is_empty()) {
            // If this write fails, every input counts as changed, which costs only time.
            let _ = write_atomically(&tree.path().with_file_name(FILE), &text);
        }
    }

    pub(super) fn load(tree: &Tree) -> Self {
        read_json(&tree.path().with_file_name(FILE)).unwrap_or_default()
    }

    pub(super) fn is_unchanged(&self, tree: &Tree, path: &Path) -> bool {
        self.0.get(path).is_some_and(|&staged| digest(tree, path) == Some(staged))
    }
}

fn digest(tree: &Tree, top: &Path) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    for (relative, _) in walk(tree, top).ok()? {
        let it = tree.find(&join(top, &relative)).ok()?.metadata;
        // A program can reset a file's mtime, but not its ctime.
        let times = (it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec());
        (relative, it.ino(), it.len(), times).hash(&mut hasher);
    }
    Some(hasher.finish())
}
