//! The fleet's decisions: a step from what was observed to what to do, with no I/O and no clock.

// What goes in and comes out.
mod clock;
mod progress;
mod settings;
mod status;
mod summary;
mod view;

// What is remembered.
mod census;
mod entries;
mod ledger;
mod queue;
mod state;
mod tracked;

// The lives of calls, nodes, tasks and volumes.
mod calls;
mod direct;
mod nodes;
mod resize;
mod retry;
mod ruled_out;
mod setbacks;
mod space;
mod stall;
mod start;
mod sweep;
mod tasks;
mod trouble;
mod volumes;

// What is learned.
mod capacity;
mod kinds;
mod learned_disk;
mod outlook;
mod run_time;
mod shortage;
mod traffic;

// Buying, placing and letting go.
mod buy;
mod decide;
mod fairness;
mod idle;
mod ladder;
mod pause;
mod place;
mod restraint;
mod scarcity;
mod verdict;

pub(crate) use clock::{Clock, Offset, Reading};
pub(crate) use direct::Whereabouts;
pub(crate) use entries::{Entry, LedgerError, Shelf};
pub(crate) use ledger::Ledger;
pub(crate) use progress::Progress;
pub(crate) use resize::{Resize, ResizeError, Resized};
pub(crate) use ruled_out::{Alternative, RuledOut};
pub(crate) use settings::ControlSettings;
pub(crate) use state::State;
pub(crate) use view::{NodeView, Waiters};

use std::time::Duration;

use self::state::Timer;
use crate::model::{Action, Fact};

/// The most reports that a driver hands to one step, so that when a vast fleet joins at once the
/// first answers do not wait for the last.
pub(crate) const REPORTS_IN_A_STEP: usize = 20_000;

/// Takes in the `observation` made since the last step and decides what to do at time `now`.
pub(crate) fn step(state: &mut State, observation: Vec<Fact>, now: Duration) -> Vec<Action> {
    state.now = state.now.max(now);
    let submissions = observation.iter().filter(|fact| matches!(fact, Fact::Submitted(_)));
    state.ledger.tasks.reserve(submissions.count());
    observation.into_iter().for_each(|fact| state.take_in(fact));
    while let Some(timer) = state.next_timer_due() {
        state.on_timer(timer);
    }
    state.decide();
    std::mem::take(&mut state.actions)
}

impl State {
    fn take_in(&mut self, fact: Fact) {
        match fact {
            Fact::Submitted(submission) => self.on_submitted(submission),
            Fact::AllSubmitted => {
                self.ledger.is_all_submitted = true;
                self.review_all_lines();
            }
            Fact::Canceled(task) => self.on_canceled(task),
            Fact::ShutDown => {
                self.ledger.is_shutting_down = true;
                self.task_ids().into_iter().for_each(|task| self.on_canceled(task));
                self.close_all_nodes();
            }
            Fact::Sighted(sightings) => self.on_sighted(sightings),
            Fact::Overhead(overhead) => self.on_overhead(overhead),
            Fact::Buying(buying) => self.on_buying(buying),
            Fact::Replied { call, result } => self.on_reply(&call, &result),
            Fact::Listed(listing) => self.on_listed(&listing),
            Fact::Joined { node, usable } => self.on_joined(node, usable),
            Fact::Closed { node, is_empty } => self.on_closed(node, is_empty),
            Fact::Interrupted(node) => self.on_interrupted(node),
            Fact::Unusable(node) => {
                self.note_setback_on(node, "became unusable");
                self.close(node);
            }
            Fact::Started(attempt) if self.is_current(attempt) => self.on_started(attempt.task),
            Fact::Ended { attempt, outcome, measured } if self.is_current(attempt) => {
                self.end_attempt(attempt.task, outcome, measured);
            }
            Fact::Stalled { attempt, idle_for } if self.is_current(attempt) => {
                self.on_stalled(attempt.task, idle_for);
            }
            Fact::StartDeferred { attempt, reason } if self.is_current(attempt) => {
                self.on_start_deferred(attempt.task, &reason);
            }
            Fact::Started(_)
            | Fact::StartDeferred { .. }
            | Fact::Ended { .. }
            | Fact::Stalled { .. } => {}
            Fact::SpaceWanted { node, space, size } => self.on_space_wanted(node, space, size),
            Fact::SpaceUsable { node, space, supplied } => {
                self.on_space_usable(node, space, supplied)
            }
            Fact::SpaceStuck { node, space, reason } => {
                drop(self.note_failure(node, space, &reason, false))
            }
            Fact::Held { node, space, is_held } => self.on_held(node, space, is_held),
        }
    }

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Call(subject) => self.send_if_due(subject),
            Timer::Node(node) => self.on_deadline(node),
            Timer::Line(line) => drop(self.to_review.insert(line)),
            Timer::Shortage => {
                self.have_offers_changed |=
                    self.ledger.shortages.next_expiry().is_some_and(|at| at <= self.now);
            }
            Timer::Start(task) => self.tell_engine(task),
            Timer::List => self.ask_for_listing(),
        }
    }
}
