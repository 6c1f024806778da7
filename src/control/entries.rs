//! The ledger as entries to store and to load. Their JSON is part of the store's format.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use serde::{Deserialize, Serialize};
use serde_with::serde_as;
use strum::{EnumString, IntoStaticStr};

use super::{
    State,
    ledger::{LastIds, Ledger, Node},
};
use crate::{
    model::{NodeId, Overhead, Space, TaskId, Usable},
    units::Bytes,
};

/// One record of the ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub shelf: Shelf,
    pub key: String,
    /// With none, the record is to be deleted.
    pub record: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Shelf {
    Fleet,
    Kind,
    Task,
    Node,
    PastNode,
    Volume,
    Call,
}

/// What there is only one of. Shortages are left out: a restart is a reason to ask again.
#[serde_as]
#[derive(Serialize, Deserialize)]
struct Fleet {
    time: Duration,
    last_ids: LastIds,
    #[serde(default)]
    settings_digest: Option<u64>,
    boot_time: Option<Duration>,
    capacities: BTreeMap<String, Usable>,
    #[serde(default)]
    overhead: Overhead,
    #[serde_as(as = "Vec<(_, _)>")]
    unaffordable: BTreeMap<(NodeId, Space), Bytes>,
    is_all_submitted: bool,
    is_shutting_down: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the ledger's record {shelf:?} `{key}` cannot be read: {cause}")]
pub(crate) struct LedgerError {
    shelf: Shelf,
    key: String,
    cause: String,
}

impl Entry {
    fn new(shelf: Shelf, key: impl Display, record: Option<impl Serialize>) -> Self {
        let encode = |record| serde_json::to_string(&record).expect("records have plain keys");
        Self { shelf, key: key.to_string(), record: record.map(encode) }
    }
}

impl State {
    /// What has changed since the last call, in a ledger that was [loaded](Ledger::load).
    pub(crate) fn take_entries(&mut self) -> Vec<Entry> {
        let ledger = &mut self.ledger;
        let mut entries = Vec::new();
        macro_rules! take {
            ($($map:ident on $shelf:ident),*) => {$(
                for key in ledger.$map.touched.take() {
                    entries.push(Entry::new(Shelf::$shelf, key, ledger.$map.get(&key)));
                }
            )*};
        }
        take!(kinds on Kind, tasks on Task, nodes on Node, past_nodes on PastNode);
        take!(volumes on Volume, calls on Call);
        // These change only along with some other record.
        let fleet = (!entries.is_empty()).then(|| Fleet {
            time: self.now,
            last_ids: ledger.last_ids,
            settings_digest: ledger.settings_digest,
            boot_time: ledger.boot_time,
            capacities: ledger.capacities.clone(),
            overhead: ledger.overhead,
            unaffordable: ledger.unaffordable.clone(),
            is_all_submitted: ledger.is_all_submitted,
            is_shutting_down: ledger.is_shutting_down,
        });
        entries.extend(fleet.map(|fleet| Entry::new(Shelf::Fleet, "", Some(fleet))));
        entries
    }
}

impl Ledger {
    /// Reads what a process that has ended had stored, and notes changes from then on.
    pub(crate) fn load(entries: impl IntoIterator<Item = Entry>) -> Result<Self, LedgerError> {
        let mut ledger = Self::default();
        for Entry { shelf, key, record } in entries {
            let loaded = record.map_or(Ok(()), |record| ledger.put(shelf, &key, &record));
            loaded.map_err(|error| LedgerError { shelf, key, cause: error.to_string() })?;
        }
        ledger.forget_what_was_under_way();
        ledger.kinds.touched.start();
        ledger.tasks.touched.start();
        ledger.nodes.touched.start();
        ledger.past_nodes.touched.start();
        ledger.volumes.touched.start();
        ledger.calls.touched.start();
        Ok(ledger)
    }

    /// The latest task that the step has heard of.
    pub(crate) fn last_task(&self) -> TaskId {
        TaskId(self.last_ids.task)
    }

    fn put(
        &mut self,
        shelf: Shelf,
        key: &str,
        record: &str,
    ) -> Result<(), Box<dyn std::error::Error>> {
        use serde_json::from_str as read;
        match shelf {
            Shelf::Fleet => {
                let fleet: Fleet = read(record)?;
                (self.time, self.last_ids) = (fleet.time, fleet.last_ids);
                (self.boot_time, self.capacities) = (fleet.boot_time, fleet.capacities);
                (self.overhead, self.unaffordable) = (fleet.overhead, fleet.unaffordable);
                self.settings_digest = fleet.settings_digest;
                self.is_all_submitted = fleet.is_all_submitted;
                self.is_shutting_down = fleet.is_shutting_down;
            }
            Shelf::Kind => self.kinds.restore(key.parse()?, read(record)?),
            Shelf::Task => self.tasks.insert(key.parse()?, read(record)?),
            Shelf::Node => self.nodes.insert(key.parse()?, read(record)?),
            Shelf::PastNode => self.past_nodes.insert(key.parse()?, read(record)?),
            Shelf::Volume => self.volumes.insert(key.parse()?, read(record)?),
            Shelf::Call => self.calls.insert(key.parse()?, read(record)?),
        }
        Ok(())
    }

    /// A gap across a reboot may have been shorter than the wall clock says, so the cloud is given
    /// as long to know of a new node as it had left before the gap.
    pub(super) fn discount_gap(&mut self, now: Duration) {
        let is_new = |node: &Node| node.ready_at.is_none() && self.time < node.known_from();
        let new = self.nodes.iter().filter(|(_, node)| is_new(node)).map(|(&id, _)| id);
        let gap = now.saturating_sub(self.time);
        for id in new.collect::<Vec<_>>() {
            self.nodes.entry(id).and_modify(|it| it.made_by = it.made_by.max(it.launched_at) + gap);
        }
    }

    /// No reply to the dead process will come. Agents tell again of the holds that still last.
    fn forget_what_was_under_way(&mut self) {
        for subject in self.calls.keys().copied().collect::<Vec<_>>() {
            if let Some((volume, until)) = self.calls[&subject].volume_in_doubt() {
                self.volumes.entry(volume).and_modify(|volume| volume.in_doubt_until = until);
            }
            self.calls.entry(subject).and_modify(|call| call.give_up_on_reply());
        }
        for id in self.nodes.keys().copied().collect::<Vec<_>>() {
            self.nodes.entry(id).and_modify(|node| {
                node.troubles.values_mut().for_each(|trouble| trouble.is_held = false);
                node.troubles.retain(|_, trouble| trouble.failure.is_some());
            });
        }
    }
}
