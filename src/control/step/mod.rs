//! One step: take in the facts, fire the timers that are due, and apply what `schedule` decides.
//!
//! A change that concerns one part is that part's method. The functions here are the changes that
//! cross parts. The files are listed in layers, and none calls up into an earlier one.

mod decide;
mod scale_down;
mod scale_up;

mod cluster;
mod direct;
mod replies;
mod resize;

mod nodes;
mod volumes;

mod refusals;

mod attempts;
mod capacity;
mod growth;

mod call_status;
mod intake;
mod jobs;
mod placement;

mod measurements;

mod reservations;

#[cfg(test)]
mod cluster_tests;
#[cfg(test)]
mod tests;

pub(super) use intake::mark_ruled_out;
pub(super) use reservations::revise_queues;
pub(crate) use resize::{Resize, ResizeError, Resized};

use std::time::Duration;

use super::{effects::Timer, fleet::LISTING_INTERVAL, schedule::pace, state::State};
use crate::model::{Action, Attempt, Buying, Fact, TaskId};

/// The most reports that a caller hands to one step, so that when a vast fleet joins at once the
/// first answers do not wait for the last.
pub(crate) const REPORTS_IN_A_STEP: usize = 20_000;

/// Takes in the `facts` observed since the last step and decides what to do at time `now`.
pub(crate) fn step(state: &mut State, facts: Vec<Fact>, now: Duration) -> Vec<Action> {
    state.effects.advance_to(now);
    state.tasks.reserve(facts.iter().filter(|fact| matches!(fact, Fact::Submitted(_))).count());
    facts.into_iter().for_each(|fact| take_in(state, fact));
    while let Some(timer) = state.effects.pop_due_timer() {
        on_timer(state, timer);
    }
    decide::decide(state);
    state.effects.take_actions()
}

/// Repeats, for a state that has just been rebuilt, what the engine may not have heard.
pub(super) fn resume(state: &mut State) {
    direct::extend_boot_deadlines(state);
    for task in state.tasks.ids() {
        if let Some(since) = state.tasks[task].running_since() {
            state.history.note_start(
                state.tasks[task].kind,
                task,
                since,
                pace::conditions(state, task),
            );
        }
        send_again(state, task);
    }
}

/// A task is on a node or is a job of the cluster, so at most one of these sends anything.
fn send_again(state: &mut State, task: TaskId) {
    placement::send_start(state, task);
    jobs::send(state, task);
}

fn take_in(state: &mut State, fact: Fact) {
    // A report about any other attempt is late or repeated.
    let is_current = |attempt: Attempt| state.tasks.current_attempt(attempt.task) == Some(attempt);
    let is_job = |attempt: Attempt| is_current(attempt) && state.tasks.job(attempt.task).is_some();
    match fact {
        Fact::Submitted(submission) => intake::on_submitted(state, submission),
        Fact::AllSubmitted => state.tasks.note_all_submitted(),
        Fact::Canceled(task) => intake::on_canceled(state, task),
        Fact::ShutDown => {
            state.tasks.begin_shutdown();
            state.tasks.ids().into_iter().for_each(|task| intake::on_canceled(state, task));
            close_all_nodes(state);
        }
        Fact::Buying(buying) => {
            state.market.set_buying(buying);
            cluster::on_buying(state, buying);
            if buying == Buying::Down {
                close_all_nodes(state);
            }
        }
        Fact::SchedulerStatuses(statuses) => direct::on_statuses(state, statuses),
        Fact::Overhead(overhead) => capacity::on_overhead(state, overhead),
        Fact::SharesCpus(shares) => reservations::on_shares_cpus(state, shares),
        Fact::Replied { call, result } => replies::on_reply(state, &call, &result),
        Fact::Listed(listing) => nodes::on_listed(state, &listing),
        Fact::QuotasListed(listing) => refusals::on_quotas_listed(state, listing.as_ref()),
        Fact::Joined { node, usable } => nodes::on_joined(state, node, usable),
        Fact::Closed { node, is_empty } => nodes::on_closed(state, node, is_empty),
        Fact::Interrupted(node) => nodes::on_interrupted(state, node),
        Fact::Unusable(node) => {
            placement::note_failed_node(state, node, "became unusable");
            placement::close_node(state, node);
        }
        Fact::ClusterLimits(limits) => cluster::on_limits(state, limits),
        Fact::Pending { attempt, reason } if is_job(attempt) => {
            cluster::on_pending(state, attempt.task, reason);
        }
        Fact::Started(attempt) if is_job(attempt) => jobs::on_started(state, attempt.task),
        Fact::Ended { attempt, outcome, measured } if is_job(attempt) => {
            cluster::on_ended(state, attempt.task, outcome, measured);
        }
        Fact::Started(attempt) if is_current(attempt) => placement::on_started(state, attempt.task),
        Fact::Ended { attempt, outcome, measured } if is_current(attempt) => {
            attempts::on_ended(state, attempt.task, outcome, measured);
        }
        Fact::Measured { attempt, measured } if is_current(attempt) => {
            measurements::on_measured(state, attempt.task, &measured);
        }
        Fact::Stalled { attempt, idle_for } if is_current(attempt) => {
            attempts::on_stalled(state, attempt.task, idle_for);
        }
        Fact::StartDeferred { attempt, reason } if is_current(attempt) => {
            attempts::on_start_deferred(state, attempt.task, &reason);
        }
        Fact::Started(_)
        | Fact::Pending { .. }
        | Fact::StartDeferred { .. }
        | Fact::Ended { .. }
        | Fact::Measured { .. }
        | Fact::Stalled { .. } => {}
        Fact::SpaceWanted { node, space, size } => growth::on_wanted(state, node, space, size),
        Fact::SpaceUsable { node, space, supplied } => {
            growth::on_usable(state, node, space, supplied)
        }
        Fact::SpaceStuck { node, space, reason } => {
            growth::note_failure(state, node, space, &reason, false);
        }
        Fact::Held { node, space, is_held } => growth::on_held(state, node, space, is_held),
    }
}

fn on_timer(state: &mut State, timer: Timer) {
    let now = state.now();
    match timer {
        Timer::Call(resource) => state.fleet.send_if_due(resource, &mut state.effects),
        Timer::Node(node) => nodes::on_deadline(state, node),
        Timer::Queue(queue) => state.tasks.review([queue]),
        Timer::Shortage => state.market.check_expiries(now),
        Timer::Start(task) => send_again(state, task),
        Timer::Pending(task, attempt) => cluster::on_overdue(state, task, attempt),
        Timer::Stragglers => scale_down::move_stragglers(state),
        Timer::ListQuotas => refusals::ask_for_quotas(state),
        Timer::List => {
            state.effects.act(Action::List);
            state.effects.set_timer(now + LISTING_INTERVAL, Timer::List);
        }
    }
}

fn close_all_nodes(state: &mut State) {
    state.fleet.node_ids().into_iter().for_each(|node| placement::close_node(state, node));
}
