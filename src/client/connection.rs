//! The folder through which `snugfit connect` shows its server to this user's other commands.
//!
//! It is inside the state folder, so that a local server's token stays as it is. Like a server's
//! folder it has a URL, a token, and a lock that says whether they are current.

use std::{
    fs,
    fs::{DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{
    host::{at, file::try_lock, write_private},
    protocol::state_folder,
    store::Store,
};

/// The URL and the token are removed when this is dropped.
pub(crate) struct Connection {
    folder: PathBuf,
    _lock: File,
}

impl Connection {
    /// The folder that names the server: the state folder's own, unless only a connection runs.
    pub(crate) fn or_state_folder(state_folder: PathBuf) -> PathBuf {
        let is_in_use = |folder: &Path| Store::is_in_use(folder).unwrap_or(false);
        let folder = folder_in(&state_folder);
        if is_in_use(&folder) && !is_in_use(&state_folder) { folder } else { state_folder }
    }

    /// Returns nothing if a server or another connection has the state folder.
    pub(crate) fn open(state_folder: &Path, url: &str, token: &str) -> io::Result<Option<Self>> {
        let folder = folder_in(state_folder);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(at(&folder))?;
        let lock = File::create(folder.join("lock")).map_err(at(&folder))?;
        if Store::is_in_use(state_folder).unwrap_or(false) || !try_lock(&lock)? {
            return Ok(None);
        }
        let connection = Self { folder, _lock: lock };
        write_private(&connection.token_file(), format!("{token}\n").as_bytes())?;
        write_private(&state_folder::url_file(&connection.folder), format!("{url}\n").as_bytes())?;
        Ok(Some(connection))
    }

    pub(crate) fn token_file(&self) -> PathBuf {
        state_folder::token_file(&self.folder)
    }

    /// Where a connection in this state folder would keep its token.
    pub(crate) fn token_file_in(state_folder: &Path) -> PathBuf {
        state_folder::token_file(&folder_in(state_folder))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Files that are left are ignored, as they are after a kill.
        let _ = fs::remove_file(state_folder::url_file(&self.folder));
        let _ = fs::remove_file(self.token_file());
    }
}

fn folder_in(state_folder: &Path) -> PathBuf {
    state_folder.join("connection")
}
