//! A run on this machine, which stores nothing and whose tasks end with it.

use std::{
    mem,
    ops::ControlFlow,
    thread,
    time::{Duration, Instant},
};

use super::{RunObserver, TaskList, lifecycle::Lifecycle, outstanding::Outstanding};
use crate::{
    control::State,
    model::{Action, Fact, Start, Summary},
    service::{
        control_loop::{AdapterExecutor, Clock, ControlLoop, Inbox, Mode, SharedState, WorkError},
        wiring::Adapters,
    },
    store::Round,
};

/// Runs the tasks until they have ended and the fleet is gone.
pub(crate) fn run_locally(
    tasks: &TaskList,
    state: State,
    inbox: Inbox,
    adapters: Adapters,
    observer: &mut dyn RunObserver,
) -> Summary {
    let (state, adapters, sender) = (&SharedState::new(state), &adapters, &inbox.sender());
    let clock = Clock::Since(Instant::now());
    let mode = &mut LocalMode {
        lifecycle: Lifecycle::new(tasks.arrivals()),
        outstanding: Outstanding::default(),
        state,
        adapters,
        observer,
        is_interrupted: false,
    };
    let work = |start: &Start| {
        tasks.work(start, &state.lock(), &*adapters.engine).map_err(WorkError::Permanent)
    };
    thread::scope(|scope| {
        let executor = &AdapterExecutor { adapters, work, cluster_work: None, sender, scope };
        ControlLoop { state, inbox, clock, recorder: None, executor, mode }.run();
    });
    // What the agent cannot undo is tried again when the local host closes, and reported then.
    let _ = adapters.agent.shut_down();
    state.lock().summary(clock.now())
}

struct LocalMode<'a> {
    lifecycle: Lifecycle<'a>,
    outstanding: Outstanding,
    state: &'a SharedState,
    adapters: &'a Adapters,
    observer: &'a mut dyn RunObserver,
    is_interrupted: bool,
}

impl Mode for LocalMode<'_> {
    fn wake_at(&mut self) -> Option<Duration> {
        self.lifecycle.wake_at()
    }

    fn on_notice(&mut self, message: &str) {
        self.observer.notice(message);
    }

    /// The first interrupt lets tasks clean up, and the second kills them.
    fn on_interrupt(&mut self) {
        if mem::replace(&mut self.is_interrupted, true) {
            self.adapters.engine.kill_all();
        } else {
            self.lifecycle.stop();
            self.observer.notice("interrupted: cleaning up; press Ctrl-C again to hurry");
            self.adapters.cloud.skip_waits();
        }
    }

    fn due_facts(&mut self, now: Duration) -> Vec<Fact> {
        let mut facts: Vec<Fact> = self.lifecycle.due_tasks(now).map(Fact::Submitted).collect();
        facts.extend(self.lifecycle.advance(now));
        facts
    }

    fn before_step(&mut self, facts: &[Fact]) {
        facts.iter().for_each(|fact| self.outstanding.settle(fact));
    }

    fn on_round(&mut self, round: Round, actions: &[Action]) {
        actions.iter().for_each(|action| self.outstanding.add(action));
        round.events.into_iter().for_each(|event| self.observer.event(event));
    }

    fn review(&mut self, now: Duration) -> ControlFlow<()> {
        let state = self.state.lock();
        let (totals, is_deciding) = (state.totals(), state.wake_at().is_some_and(|at| at <= now));
        drop(state);
        self.observer.progress(totals);
        // Capacity on this machine never frees up by itself, so such tasks would wait for ever.
        let is_stuck = totals.waiting > 0 && self.outstanding.is_empty() && !is_deciding;
        if is_stuck && self.lifecycle.is_waiting_for_tasks() {
            self.observer
                .notice("no node can be had for the tasks that wait, so they are canceled");
            self.lifecycle.stop();
        }
        self.lifecycle.review(totals, now)
    }
}
