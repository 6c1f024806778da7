//! The one loop that observes, steps and acts.

mod act;
mod batch;
mod run_folder;
mod site;

pub(crate) use batch::Batch;
pub(crate) use site::Site;

use std::{
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    cloud::Cloud,
    control::{self, Event, Fact, State, Summary, Tally},
    engine::Engine,
    protocol::Agent,
};

/// How long after its last task a run keeps trying to delete its nodes and volumes.
const TEARDOWN_PATIENCE: Duration = Duration::from_mins(5);

/// The outside world.
pub(crate) struct Adapters {
    pub cloud: Box<dyn Cloud>,
    pub engine: Box<dyn Engine>,
    pub agent: Arc<dyn Agent>,
}

/// Whoever shows a run to the user.
pub(crate) trait Audience {
    fn event(&mut self, event: Event);
    fn progress(&mut self, tally: Tally);
    fn notice(&mut self, message: &str);
}

enum Message {
    Fact(Fact),
    Notice(String),
    Interrupt,
}

/// Wakes the loop from any thread. What is posted after the loop's end is dropped.
#[derive(Clone)]
pub(crate) struct Post(Sender<Message>);

impl Post {
    pub(crate) fn fact(&self, fact: Fact) {
        self.send(Message::Fact(fact));
    }

    /// The first ends the run in good order. A second stops waiting for tasks to tidy up.
    pub(crate) fn interrupt(&self) {
        self.send(Message::Interrupt);
    }

    fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }
}

pub(crate) struct Driver {
    state: State,
    post: Post,
    inbox: Receiver<Message>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    /// The step has been told to shut down.
    Ending {
        give_up_at: Duration,
    },
}

impl Driver {
    pub(crate) fn new(state: State) -> Self {
        let (post, inbox) = mpsc::channel();
        Self { state, post: Post(post), inbox, phase: Phase::Working }
    }

    pub(crate) fn post(&self) -> Post {
        self.post.clone()
    }

    /// Runs the batch until its tasks have ended and the fleet is gone.
    pub(crate) fn run(
        mut self,
        batch: &Batch,
        adapters: Adapters,
        audience: &mut dyn Audience,
    ) -> Summary {
        let adapters = &adapters;
        let start = Instant::now();
        let mut arrivals = batch.arrivals().peekable();
        let mut facts = Vec::new();
        let mut interrupts = 0;
        thread::scope(|scope| {
            loop {
                let now = start.elapsed();
                let is_working = self.phase == Phase::Working;
                // After an interrupt the rest are submitted too, so that they end as canceled.
                let is_due = |&(at, _): &_| at <= now || interrupts > 0;
                while let Some((_, submission)) = arrivals.next_if(is_due) {
                    facts.push(Fact::Submitted(submission));
                }
                if is_working && (interrupts > 0 || self.state.tally().ended == batch.len()) {
                    self.phase = Phase::Ending { give_up_at: now + TEARDOWN_PATIENCE };
                    facts.push(Fact::ShutDown);
                }
                for action in control::step(&mut self.state, std::mem::take(&mut facts), now) {
                    if let Some(event) = act::act(action, now, batch, adapters, &self.post, scope) {
                        audience.event(event);
                    }
                }
                let tally = self.state.tally();
                audience.progress(tally);
                let alarm = match self.phase {
                    Phase::Working if tally.ended == batch.len() => Some(now),
                    Phase::Working => arrivals.peek().map(|&(at, _)| at),
                    Phase::Ending { give_up_at } if now < give_up_at && holds_any(tally) => {
                        Some(give_up_at)
                    }
                    Phase::Ending { .. } => break,
                };
                let wake_at = alarm.into_iter().chain(self.state.wake_at()).min();
                for message in self.wait(wake_at.map(|at| at.saturating_sub(start.elapsed()))) {
                    match message {
                        Message::Fact(fact) => facts.push(fact),
                        Message::Notice(message) => audience.notice(&message),
                        Message::Interrupt => {
                            interrupts += 1;
                            hurry(interrupts, adapters, audience);
                        }
                    }
                }
            }
            // Calls whose answers no longer matter may still be on their way.
            adapters.cloud.hurry();
        });
        // What the agent cannot undo is tried again when the site closes, and reported then.
        let _ = adapters.agent.shut_down();
        self.state.summary(start.elapsed())
    }

    /// Sleeps until there is a message or the time is up, and takes all that there are.
    fn wait(&self, timeout: Option<Duration>) -> Vec<Message> {
        let first = self.inbox.recv_timeout(timeout.unwrap_or(Duration::MAX)).ok();
        first.into_iter().chain(self.inbox.try_iter()).collect()
    }
}

fn holds_any(tally: Tally) -> bool {
    tally.nodes + tally.volumes + tally.running > 0
}

fn hurry(interrupts: u32, adapters: &Adapters, audience: &mut dyn Audience) {
    adapters.cloud.hurry();
    if interrupts == 1 {
        audience
            .notice("interrupted: ending the tasks and cleaning up; press Ctrl-C again to hurry");
    } else {
        adapters.engine.hurry();
    }
}
