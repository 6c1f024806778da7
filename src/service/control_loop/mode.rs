//! What a command adds to the loop: tasks of its own, what the user sees, and when the loop ends.

use std::{ops::ControlFlow, time::Duration};

use crate::{
    model::{Action, Fact},
    store::Round,
};

/// A round calls these methods in the order in which they are declared, and never with the state
/// locked. While a round cannot be recorded, the loop skips `before_step` and `on_round`.
pub(crate) trait Mode {
    /// When the mode needs a round, even if nothing else happens.
    fn wake_at(&mut self) -> Option<Duration> {
        None
    }

    /// Takes a warning for the user.
    fn on_notice(&mut self, message: &str);

    fn on_interrupt(&mut self);

    /// The mode's own facts. The next step gets them all, after every fact that is in the inbox.
    fn due_facts(&mut self, _now: Duration) -> Vec<Fact> {
        Vec::new()
    }

    fn before_step(&mut self, _facts: &[Fact]) {}

    /// Takes a round that has been recorded, before its actions are executed.
    fn on_round(&mut self, round: Round, actions: &[Action]);

    /// Decides whether the loop goes on.
    fn review(&mut self, now: Duration) -> ControlFlow<()>;

    /// Takes the place of `review` while a round cannot be recorded. The state is then ahead of the
    /// store, and none of the round's actions has been executed.
    fn review_unrecorded(&mut self, now: Duration) -> ControlFlow<()> {
        self.review(now)
    }
}
