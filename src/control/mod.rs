//! The fleet's decisions: a step from what was observed to what to do, with no I/O and no clock.

mod action;
mod event;
mod fact;
mod settings;
mod summary;

pub(crate) use action::{
    Action, Backing, CloudCall, Launch, ScratchSpec, Start, Supply, TaskScratch, VolumeSpec,
};
pub(crate) use event::{Event, EventKind};
pub(crate) use fact::{CloudError, Fact, Listing, Outcome, Submission};
pub(crate) use settings::ControlSettings;
pub(crate) use summary::{AttemptSummary, NodeSummary, Summary, Tally, TaskState, TaskSummary};

use std::time::Duration;

use crate::{
    catalog::Catalog,
    plan::{Policy, PolicyError},
};

/// All that the step remembers.
#[derive(Debug)]
pub(crate) struct State;

impl State {
    pub(crate) fn new(
        _catalog: &Catalog,
        _policy: &Policy,
        _settings: ControlSettings,
    ) -> Result<Self, PolicyError> {
        Ok(Self)
    }

    /// When to step again even if nothing is observed.
    pub(crate) fn wake_at(&self) -> Option<Duration> {
        None
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally::default()
    }

    pub(crate) fn summary(&self, _now: Duration) -> Summary {
        Summary::default()
    }
}

/// Takes in the `observation` made since the last step and decides what to do at time `now`.
pub(crate) fn step(_state: &mut State, _observation: Vec<Fact>, _now: Duration) -> Vec<Action> {
    Vec::new()
}
