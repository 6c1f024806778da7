//! Recording rounds in the store, and dropping what a recorded round has made obsolete.

use super::SharedState;
use crate::{
    engine::Engine,
    gateway::NodeRegistry,
    model::Attempt,
    protocol::AttemptLog,
    store::{Round, Store, StoreError},
};

#[derive(Clone, Copy)]
pub(crate) struct Recorder<'a> {
    pub store: &'a Store,
    /// The engine keeps an attempt's log until that is recorded. A dry run has no engine.
    pub engine: Option<&'a dyn Engine>,
    pub registry: Option<&'a NodeRegistry>,
}

impl Recorder<'_> {
    pub(super) fn logs_of(self, ended: &[Attempt]) -> Vec<(Attempt, AttemptLog)> {
        ended.iter().filter_map(|&attempt| Some((attempt, self.engine?.log(attempt)?))).collect()
    }

    pub(super) fn record(self, round: &Round) -> Result<(), StoreError> {
        self.store.rounds().record(round)
    }

    /// Call this after the round's actions, since one of them may repeat the start of an attempt
    /// that has ended, and an engine that had forgotten the attempt would run it again.
    pub(super) fn clean_up(self, ended: &[Attempt], state: &SharedState) {
        // A node that was refused or lost is never deleted, so nothing else revokes its token.
        if let Some(registry) = self.registry {
            let (mut gone, state) = (registry.nodes(), state.lock());
            gone.retain(|&node| !state.has_node(node));
            drop(state);
            gone.into_iter().for_each(|node| registry.deregister(node));
        }
        if let Some(engine) = self.engine {
            ended.iter().for_each(|&attempt| engine.forget(attempt));
        }
    }
}
