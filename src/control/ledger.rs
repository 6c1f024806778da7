//! The ledger: the records that must outlive a restart. The rest of the state is rebuilt from it.
//!
//! A server stores it after a step and before that step's actions, so that intent comes first.

use std::{collections::BTreeMap, error::Error, time::Duration};

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use super::{
    entry::{Entry, RecordKind},
    fleet::{FleetRecords, LastIds},
    history::{Capacities, HistoryRecords},
    state::State,
    tasks::TaskRecords,
};
use crate::{
    model::{NodeId, Space, TaskId},
    units::Bytes,
};

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub(super) fleet: FleetRecords,
    pub(super) tasks: TaskRecords,
    pub(super) history: HistoryRecords,
    pub(super) settings_digest: Option<u64>,
    /// The time of the latest stored step, so that a clock that was set back cannot undo it.
    pub(super) time: Duration,
}

/// The values that have no key. Shortages are left out, since a restart is a reason to ask again.
#[serde_as]
#[derive(Serialize, Deserialize)]
struct Header {
    time: Duration,
    last_ids: StoredIds,
    #[serde(default)]
    settings_digest: Option<u64>,
    boot_time: Option<Duration>,
    #[serde(flatten)]
    capacities: Capacities,
    #[serde_as(as = "Vec<(_, _)>")]
    unaffordable: BTreeMap<(NodeId, Space), Bytes>,
    is_all_submitted: bool,
    is_shutting_down: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredIds {
    task: u64,
    #[serde(flatten)]
    fleet: LastIds,
}

#[derive(Debug, thiserror::Error)]
#[error("the ledger's record {kind:?} `{key}` cannot be read: {cause}")]
pub(crate) struct LedgerError {
    kind: RecordKind,
    key: String,
    cause: String,
}

impl Ledger {
    /// Reads what an earlier process stored, and notes changes from then on.
    pub(crate) fn load(entries: impl IntoIterator<Item = Entry>) -> Result<Self, LedgerError> {
        let mut ledger = Self::default();
        for Entry { kind, key, record } in entries {
            let loaded = record.map_or(Ok(()), |record| ledger.put(kind, &key, &record));
            loaded.map_err(|error| LedgerError { kind, key, cause: error.to_string() })?;
        }
        ledger.fleet.forget_what_was_under_way();
        ledger.fleet.track_changes();
        ledger.tasks.by_id.changed.start();
        ledger.history.kinds.track_changes();
        Ok(ledger)
    }

    /// The latest task that the step has been given.
    pub(crate) fn last_task(&self) -> TaskId {
        TaskId(self.tasks.last_id)
    }

    fn put(&mut self, kind: RecordKind, key: &str, record: &str) -> Result<(), Box<dyn Error>> {
        use serde_json::from_str as read;
        match kind {
            RecordKind::Fleet => self.put_header(read(record)?),
            RecordKind::Kind => self.history.kinds.restore(key.parse()?, read(record)?),
            RecordKind::Task => self.tasks.by_id.insert(key.parse()?, read(record)?),
            RecordKind::Node => self.fleet.nodes.insert(key.parse()?, read(record)?),
            RecordKind::PastNode => self.fleet.past_nodes.insert(key.parse()?, read(record)?),
            RecordKind::Volume => self.fleet.volumes.insert(key.parse()?, read(record)?),
            RecordKind::Call => self.fleet.calls.insert(key.parse()?, read(record)?),
        }
        Ok(())
    }

    fn put_header(&mut self, header: Header) {
        self.time = header.time;
        self.settings_digest = header.settings_digest;
        self.fleet.last_ids = header.last_ids.fleet;
        self.fleet.unaffordable = header.unaffordable;
        self.tasks.last_id = header.last_ids.task;
        self.tasks.is_all_submitted = header.is_all_submitted;
        self.tasks.is_shutting_down = header.is_shutting_down;
        self.history.boot_time = header.boot_time;
        self.history.capacities = header.capacities;
    }
}

impl State {
    /// What has changed since the last call, in a ledger that was [loaded](Ledger::load).
    pub(crate) fn take_entries(&mut self) -> Vec<Entry> {
        let mut entries = Vec::new();
        self.history.take_entries(&mut entries);
        self.tasks.take_entries(&mut entries);
        self.fleet.take_entries(&mut entries);
        // The header's values change only along with some other record.
        if !entries.is_empty() {
            entries.push(Entry::new(RecordKind::Fleet, "", Some(header(self))));
        }
        entries
    }
}

fn header(state: &State) -> Header {
    Header {
        time: state.now(),
        last_ids: StoredIds { task: state.tasks.last_id().0, fleet: state.fleet.last_ids() },
        settings_digest: Some(state.settings_digest),
        boot_time: state.history.measured_boot_time(),
        capacities: state.history.capacities().clone(),
        unaffordable: state.fleet.unaffordable().clone(),
        is_all_submitted: state.tasks.is_all_submitted(),
        is_shutting_down: state.tasks.is_shutting_down(),
    }
}
