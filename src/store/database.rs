//! The connections to the database: one writer, and a pool of readers that never wait for it.

use std::{
    path::Path,
    sync::{Condvar, Mutex, PoisonError},
};

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::{StoreError, format};
use crate::host::Locked;

/// Each reader has a page cache of its own, so their number bounds the memory that reads take.
const READERS: usize = 8;

pub(super) struct Database {
    idle_readers: Mutex<Vec<Connection>>,
    reader_freed: Condvar,
    /// The writer is dropped after the readers, so that it folds the write-ahead log into the file.
    writer: Mutex<Connection>,
}

impl Database {
    pub(super) fn open(file: &Path) -> Result<Self, StoreError> {
        let writer = Mutex::new(format::open_writer(file)?);
        let readers = (0..READERS).map(|_| format::open_reader(file)).collect::<Result<_, _>>()?;
        Ok(Self { idle_readers: Mutex::new(readers), reader_freed: Condvar::new(), writer })
    }

    /// Runs queries that all see the same moment. They must not call this again.
    pub(super) fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let idle = self.reader_freed.wait_while(self.idle_readers.locked(), |idle| idle.is_empty());
        let reader = idle.unwrap_or_else(PoisonError::into_inner).pop();
        let mut pooled = PooledReader { reader, database: self };
        query(&*pooled.reader.as_mut().expect("the wait ended with one idle").transaction()?)
    }

    /// Makes all of the change or none of it, and returns once it is on the disk.
    pub(super) fn write<T>(
        &self,
        change: impl FnOnce(&Transaction<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut writer = self.writer.locked();
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcome = change(&transaction)?;
        transaction.commit()?;
        Ok(outcome)
    }

    /// Lets a test change how the writer behaves.
    #[cfg(test)]
    pub(super) fn set_pragma(&self, name: &str, value: u32) -> rusqlite::Result<()> {
        self.writer.locked().pragma_update(None, name, value)
    }
}

/// A reader that goes back to the pool even after a panic.
struct PooledReader<'a> {
    reader: Option<Connection>,
    database: &'a Database,
}

impl Drop for PooledReader<'_> {
    fn drop(&mut self) {
        self.database.idle_readers.locked().extend(self.reader.take());
        self.database.reader_freed.notify_one();
    }
}
