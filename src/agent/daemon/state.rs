//! The state that the daemon's threads share.
//!
//! The watcher must never wait for a disk, so its lock is never held across a program or a write.

use std::{
    collections::BTreeSet,
    io,
    sync::{Condvar, Mutex, MutexGuard, PoisonError, mpsc},
    time::{Duration, Instant},
};

use super::{memory::MemoryMonitor, watcher::Watcher};
use crate::{
    agent::{record::Record, wire::Notice},
    host::Locked,
    model::{NodeId, Space},
    protocol::AgentSettings,
};

pub(super) struct Daemon {
    settings: AgentSettings,
    started: Instant,
    /// The lock is held while the record is saved.
    record: Mutex<Record>,
    watcher: Mutex<Watcher>,
    watcher_changed: Condvar,
    /// This is locked before `watcher`.
    memory: Mutex<MemoryMonitor>,
    memory_changed: Condvar,
    /// The spaces that a command is working on.
    busy: Mutex<BTreeSet<(NodeId, Space)>>,
    space_freed: Condvar,
}

/// The exclusive right to change a space.
pub(super) struct SpaceLock<'a> {
    daemon: &'a Daemon,
    space: (NodeId, Space),
}

impl Drop for SpaceLock<'_> {
    fn drop(&mut self) {
        self.daemon.busy.locked().remove(&self.space);
        self.daemon.space_freed.notify_all();
    }
}

impl Daemon {
    pub(super) fn new(
        settings: AgentSettings,
        record: Record,
        notices: mpsc::Sender<Notice>,
    ) -> Self {
        Self {
            started: Instant::now(),
            watcher: Mutex::new(Watcher::new(&settings, notices)),
            record: Mutex::new(record),
            settings,
            watcher_changed: Condvar::new(),
            memory: Mutex::new(MemoryMonitor::new()),
            memory_changed: Condvar::new(),
            busy: Mutex::default(),
            space_freed: Condvar::new(),
        }
    }

    pub(super) fn settings(&self) -> &AgentSettings {
        &self.settings
    }

    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn lock_space(&self, node: NodeId, space: Space) -> SpaceLock<'_> {
        let space = (node, space);
        drop(self.space_freed.wait_while(self.busy.locked(), |busy| !busy.insert(space)));
        SpaceLock { daemon: self, space }
    }

    /// For reading only: [`Self::change_record`] also saves a change.
    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.locked()
    }

    pub(super) fn change_record<T>(&self, change: impl FnOnce(&mut Record) -> T) -> io::Result<T> {
        let mut record = self.record.locked();
        let outcome = change(&mut record);
        record.save(&self.settings.folder).map(|()| outcome)
    }

    /// Unlike [`Self::change_watcher`], this does not wake the watching thread.
    pub(super) fn watcher(&self) -> MutexGuard<'_, Watcher> {
        self.watcher.locked()
    }

    pub(super) fn change_watcher<T>(&self, change: impl FnOnce(&mut Watcher) -> T) -> T {
        let outcome = change(&mut self.watcher.locked());
        self.watcher_changed.notify_one();
        outcome
    }

    pub(super) fn await_watcher_change<'a>(
        &self,
        watcher: MutexGuard<'a, Watcher>,
        timeout: Duration,
    ) -> MutexGuard<'a, Watcher> {
        let woken = self.watcher_changed.wait_timeout(watcher, timeout);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Unlike [`Self::change_memory`], this does not wake the monitoring thread.
    pub(super) fn memory(&self) -> MutexGuard<'_, MemoryMonitor> {
        self.memory.locked()
    }

    pub(super) fn change_memory(&self, change: impl FnOnce(&mut MemoryMonitor)) {
        change(&mut self.memory.locked());
        self.memory_changed.notify_one();
    }

    pub(super) fn await_memory_change<'a>(
        &self,
        monitor: MutexGuard<'a, MemoryMonitor>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, MemoryMonitor> {
        let woken = self.memory_changed.wait_timeout(monitor, timeout.unwrap_or(Duration::MAX));
        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}
