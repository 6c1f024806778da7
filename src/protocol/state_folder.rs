//! What a server leaves in its state folder, so that commands on the same machine need no options.

use std::{
    env,
    path::{Path, PathBuf},
};

/// The environment variable that holds the operator's token. It wins over [`token_file`].
pub(crate) const TOKEN_VARIABLE: &str = "SNUGFIT_TOKEN";

/// `$XDG_STATE_HOME/snugfit`, or else `~/.local/state/snugfit`. It needs a home folder.
pub(crate) fn default_path() -> Option<PathBuf> {
    let given = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("snugfit"))
}

/// One line: the token that the server made at its first start.
pub(crate) fn token_file(folder: &Path) -> PathBuf {
    folder.join("token")
}

/// One line, such as `http://127.0.0.1:8000`. The server removes it when it stops.
pub(crate) fn url_file(folder: &Path) -> PathBuf {
    folder.join("url")
}

/// The certificate of the server's own authority, as PEM. Its key is beside it.
pub(crate) fn authority_file(folder: &Path) -> PathBuf {
    folder.join("tls/ca.pem")
}

/// The configuration, key and saved state of snugfit's own Slurm.
pub(crate) fn slurm(folder: &Path) -> PathBuf {
    folder.join("slurm")
}

/// Where the nodes and volumes of `cloud.local.launcher` are kept.
pub(crate) fn launched(folder: &Path) -> PathBuf {
    folder.join("launched")
}

/// Where the nodes, volumes and attempts on this machine are kept.
pub(crate) fn local_host(folder: &Path) -> PathBuf {
    folder.join("site")
}

/// Maps nodes to Azure Batch's pools and machines.
pub(crate) fn batch_file(folder: &Path) -> PathBuf {
    folder.join("batch.json")
}
