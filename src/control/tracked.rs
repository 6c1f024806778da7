//! Maps that remember which of their keys have changed, so that only those need be stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    hash::Hash,
    ops::Deref,
};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::entry::{Entry, RecordKind};

pub(super) type TrackedHashMap<K, V> = Tracked<K, FxHashMap<K, V>>;
pub(super) type TrackedBTreeMap<K, V> = Tracked<K, BTreeMap<K, V>>;

/// A map that reads like any other, and notes the key of every change.
#[derive(Debug)]
pub(super) struct Tracked<K, M> {
    map: M,
    pub changed: ChangedKeys<K>,
}

/// Notes nothing until it is started, because `run` and `simulate` store no ledger.
#[derive(Debug)]
pub(super) struct ChangedKeys<K>(Option<BTreeSet<K>>);

impl<K: Ord + Copy> ChangedKeys<K> {
    pub(super) fn start(&mut self) {
        self.0 = Some(BTreeSet::new());
    }

    pub(super) fn note(&mut self, key: K) {
        if let Some(keys) = &mut self.0 {
            keys.insert(key);
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = K> {
        self.0.iter().flatten().copied()
    }

    pub(super) fn take(&mut self) -> BTreeSet<K> {
        self.0.as_mut().map(std::mem::take).unwrap_or_default()
    }
}

impl<K> Default for ChangedKeys<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K, M: Default> Default for Tracked<K, M> {
    fn default() -> Self {
        Self { map: M::default(), changed: ChangedKeys::default() }
    }
}

impl<K, M> Deref for Tracked<K, M> {
    type Target = M;
    fn deref(&self) -> &M {
        &self.map
    }
}

impl<K: Eq + Hash, V> TrackedHashMap<K, V> {
    pub(super) fn reserve(&mut self, more: usize) {
        self.map.reserve(more);
    }
}

macro_rules! changes {
    ($map:ident) => {
        impl<K: Ord + Hash + Copy + Display, V: Serialize> Tracked<K, $map<K, V>> {
            pub(super) fn insert(&mut self, key: K, value: V) {
                self.changed.note(key);
                self.map.insert(key, value);
            }

            pub(super) fn remove(&mut self, key: &K) -> Option<V> {
                self.map.remove(key).inspect(|_| self.changed.note(*key))
            }

            pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
                self.map.get_mut(key).inspect(|_| self.changed.note(*key))
            }

            /// Changes the value, if there is one.
            pub(super) fn edit<T>(
                &mut self,
                key: K,
                change: impl FnOnce(&mut V) -> T,
            ) -> Option<T> {
                self.get_mut(&key).map(change)
            }

            /// Adds an entry for each key that has changed since the last call.
            pub(super) fn take_entries(&mut self, kind: RecordKind, entries: &mut Vec<Entry>) {
                let changed = self.changed.take().into_iter();
                entries.extend(changed.map(|key| Entry::new(kind, key, self.map.get(&key))));
            }
        }
    };
}

changes!(FxHashMap);
changes!(BTreeMap);
