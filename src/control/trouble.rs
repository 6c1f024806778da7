//! Spaces that are held or cannot grow. They keep new tasks away, and those on them are told.

use std::fmt::Display;

use super::{State, ledger::Trouble, space::describe};
use crate::model::{EventKind, NodeId, Space};

impl State {
    /// Keeps new tasks off the space, and tells those on it unless they have been told the same.
    pub(super) fn note_failure(
        &mut self,
        node: NodeId,
        space: Space,
        cause: &dyn Display,
        is_final: bool,
    ) -> String {
        let failure = cause.to_string();
        let mut is_news = false;
        self.edit_trouble(node, space, |trouble| {
            is_news = trouble.failure.as_ref() != Some(&failure);
            (trouble.failure, trouble.is_final) = (Some(failure.clone()), is_final);
        });
        if is_news {
            let message = format!("{} cannot grow: {failure}", describe(node, space));
            self.report_on_space(EventKind::GrowthFailed, node, space, message);
        }
        failure
    }

    pub(super) fn on_held(&mut self, node: NodeId, space: Space, is_held: bool) {
        let mut was_held = is_held;
        self.edit_trouble(node, space, |trouble| {
            was_held = std::mem::replace(&mut trouble.is_held, is_held)
        });
        let what = describe(node, space);
        let (kind, message) = match (was_held, is_held) {
            (false, true) => (EventKind::TaskHeld, format!("held until {what} has grown")),
            (true, false) => (EventKind::TaskReleased, format!("released from the hold on {what}")),
            _ => return,
        };
        self.report_on_space(kind, node, space, message);
    }

    pub(super) fn edit_trouble(
        &mut self,
        id: NodeId,
        space: Space,
        change: impl FnOnce(&mut Trouble),
    ) {
        // With no task left to be in trouble, a late report must not keep the node from work.
        let Some(node) = self.ledger.nodes.get_mut(&id).filter(|node| !node.tasks.is_empty())
        else {
            return;
        };
        let trouble = node.troubles.entry(space).or_default();
        change(trouble);
        if !trouble.is_held && trouble.failure.is_none() {
            node.troubles.remove(&space);
            self.freed.insert(id);
        }
        self.node_changed(id);
    }

    /// A task has left, and taken its files: a shortage that nothing is being done about may be over.
    /// If it is not, the agent asks again when the next task comes.
    pub(super) fn ease_troubles(&mut self, id: NodeId) {
        let Some(node) = self.ledger.nodes.get(&id) else { return };
        let is_over = |&(&space, trouble): &(&Space, &Trouble)| {
            let is_growing = self.is_growing(id, space);
            node.tasks.is_empty()
                || (node.shares(space) && !(trouble.is_held || trouble.is_final || is_growing))
        };
        let over: Vec<Space> =
            node.troubles.iter().filter(is_over).map(|(&space, _)| space).collect();
        self.ledger
            .nodes
            .entry(id)
            .and_modify(|node| node.troubles.retain(|space, _| !over.contains(space)));
    }
}

pub(super) fn tell(node: NodeId, space: Space, trouble: &Trouble) -> String {
    let space = describe(node, space);
    match (&trouble.failure, trouble.is_held) {
        (Some(failure), true) => format!("held, as {space} cannot grow: {failure}"),
        (Some(failure), false) => format!("{space} cannot grow: {failure}"),
        (None, _) => format!("held until {space} has grown"),
    }
}
