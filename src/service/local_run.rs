//! The one loop that observes, steps and acts.

use std::{
    iter,
    iter::Peekable,
    sync::{
        Arc, mpsc,
        mpsc::{Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use super::{TaskList, act, act::act, awaited::Awaited};

use crate::{
    cloud::Cloud,
    control,
    control::State,
    engine::Engine,
    model::{Event, Fact, Start, Submission, Summary, Tally},
    protocol::{Agent, JobReport},
    store::Round,
};

/// How long after its last task a run keeps trying to delete its nodes and volumes.
pub(super) const TEARDOWN_PATIENCE: Duration = Duration::from_mins(5);

/// The outside world.
pub(crate) struct Adapters {
    pub cloud: Box<dyn Cloud>,
    pub engine: Box<dyn Engine>,
    pub agent: Arc<dyn Agent>,
}

/// Whoever shows a run to the user.
pub(crate) trait RunObserver {
    fn event(&mut self, event: Event);
    fn progress(&mut self, tally: Tally);
    /// What a task on another machine has said, once it has ended.
    fn output(&mut self, report: JobReport);
    fn notice(&mut self, message: &str);
}

pub(super) enum Message {
    Fact(Fact),
    Notice(String),
    Interrupt,
    /// Answered once all that came before it is stored, and dropped if that fails.
    Receipt(Sender<()>),
    /// What a service has just stored, for its onlooker.
    Round(Box<Round>),
}

/// Wakes the loop from any thread. What is posted after the loop's end is dropped.
#[derive(Clone)]
pub(crate) struct Post(pub(super) Sender<Message>);

impl Post {
    pub(crate) fn fact(&self, fact: Fact) {
        self.send(Message::Fact(fact));
    }

    /// The first ends the run in good order. A second stops waiting for tasks to tidy up.
    pub(crate) fn interrupt(&self) {
        self.send(Message::Interrupt);
    }

    pub(super) fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }
}

pub(crate) struct Driver {
    state: State,
    post: Post,
    inbox: Receiver<Message>,
    awaited: Awaited,
    phase: Phase,
    is_interrupted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Submitting,
    AllSubmitted,
    ShuttingDown { give_up_at: Duration },
}

impl Driver {
    pub(crate) fn new(state: State) -> Self {
        let (post, inbox) = mpsc::channel();
        Self {
            state,
            post: Post(post),
            inbox,
            awaited: Awaited::default(),
            phase: Phase::Submitting,
            is_interrupted: false,
        }
    }

    pub(crate) fn post(&self) -> Post {
        self.post.clone()
    }

    /// Runs the batch until its tasks have ended and the fleet is gone.
    pub(crate) fn run(
        mut self,
        batch: &TaskList,
        adapters: Adapters,
        audience: &mut dyn RunObserver,
    ) -> Summary {
        let start = Instant::now();
        let mut arrivals = batch.arrivals().peekable();
        let mut facts = Vec::new();
        thread::scope(|scope| {
            loop {
                let now = start.elapsed();
                facts.extend(self.submit(&mut arrivals, now));
                for action in control::step(&mut self.state, facts, now) {
                    self.awaited.ask(&action);
                    let work = |start: &Start| {
                        batch
                            .work(start, &self.state, &*adapters.engine)
                            .map_err(act::NoWork::ForGood)
                    };
                    if let Some(event) = act(action, now, work, &adapters, &self.post, scope) {
                        audience.event(event);
                    }
                }
                let tally = self.state.tally();
                audience.progress(tally);
                let alarm = match self.phase {
                    Phase::Submitting => arrivals.peek().map(|&(at, _)| at),
                    Phase::AllSubmitted => {
                        self.shut_down_if_over(tally, now, audience);
                        None
                    }
                    Phase::ShuttingDown { give_up_at } if now < give_up_at && holds_any(tally) => {
                        Some(give_up_at)
                    }
                    Phase::ShuttingDown { .. } => break,
                };
                let wake_at = alarm.into_iter().chain(self.state.wake_at()).min();
                let timeout =
                    wake_at.map_or(Duration::MAX, |at| at.saturating_sub(start.elapsed()));
                facts = self.observe(timeout, &adapters, audience);
            }
            // Calls whose answers no longer matter may still be on their way.
            adapters.cloud.skip_waits();
        });
        // What the agent cannot undo is tried again when the site closes, and reported then.
        let _ = adapters.agent.shut_down();
        self.state.summary(start.elapsed())
    }

    /// The tasks that are due. After an interrupt all are, so that each is reported as canceled.
    fn submit(
        &mut self,
        arrivals: &mut Peekable<impl Iterator<Item = (Duration, Submission)>>,
        now: Duration,
    ) -> Vec<Fact> {
        let is_interrupted = self.is_interrupted;
        let due = iter::from_fn(|| arrivals.next_if(|&(at, _)| at <= now || is_interrupted));
        let mut facts: Vec<Fact> = due.map(|(_, task)| Fact::Submitted(task)).collect();
        if self.phase == Phase::Submitting && arrivals.peek().is_none() {
            self.phase = Phase::AllSubmitted;
            facts.push(Fact::AllSubmitted);
        }
        if self.phase == Phase::AllSubmitted && is_interrupted {
            facts.push(self.shut_down(now));
        }
        facts
    }

    fn shut_down_if_over(&mut self, tally: Tally, now: Duration, audience: &mut dyn RunObserver) {
        // This machine frees nothing by itself, so such tasks would wait for ever.
        let is_deciding = self.state.wake_at().is_some_and(|at| at <= now);
        let is_stuck = tally.waiting > 0 && self.awaited.is_empty() && !is_deciding;
        if is_stuck {
            audience.notice("no node can be had for the tasks that wait, so they are canceled");
        }
        if is_stuck || tally.waiting + tally.running == 0 {
            let shut_down = self.shut_down(now);
            self.post.fact(shut_down);
        }
    }

    fn shut_down(&mut self, now: Duration) -> Fact {
        self.phase = Phase::ShuttingDown { give_up_at: now + TEARDOWN_PATIENCE };
        Fact::ShutDown
    }

    /// Sleeps until there is a message or the time is up, and takes a step's worth.
    fn observe(
        &mut self,
        timeout: Duration,
        adapters: &Adapters,
        audience: &mut dyn RunObserver,
    ) -> Vec<Fact> {
        let mut facts = Vec::new();
        let messages = self.inbox.recv_timeout(timeout).into_iter().chain(self.inbox.try_iter());
        for message in messages.take(control::REPORTS_IN_A_STEP) {
            match message {
                Message::Fact(fact) => facts.push(fact),
                Message::Notice(message) => audience.notice(&message),
                Message::Interrupt if !self.is_interrupted => {
                    self.is_interrupted = true;
                    audience.notice("interrupted: cleaning up; press Ctrl-C again to hurry");
                    adapters.cloud.skip_waits();
                }
                Message::Interrupt => adapters.engine.hurry(),
                Message::Receipt(_) | Message::Round(_) => {}
            }
        }
        facts.iter().for_each(|fact| self.awaited.hear(fact));
        facts
    }
}

pub(super) fn holds_any(tally: Tally) -> bool {
    tally.nodes + tally.volumes + tally.running > 0
}
