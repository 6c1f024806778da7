//! Why the state folder or its database cannot be used.

use std::{io, path::PathBuf};

use rusqlite::ErrorCode;

use crate::control::LedgerError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error(
        "another snugfit is using the state folder {}; stop it, or choose another --state-dir",
        .0.display()
    )]
    Locked(PathBuf),
    #[error("the disk of the state folder is full, so nothing was stored; free some of it")]
    Full,
    #[error("cannot use the state folder: {0}; mend that, or choose another --state-dir")]
    Folder(io::Error),
    #[error("{}: {problem}", file.display())]
    Unusable { file: PathBuf, problem: String },
    #[error("the state database failed: {0}")]
    Database(rusqlite::Error),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

/// The error is not kept as a `source`, which a command would print a second time.
impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Folder(error)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Database(error),
        }
    }
}
