//! Growth that a user asks for: the move that they name, of all the size or not at all.

use super::{
    State,
    ledger::{Stage, VolumePhase},
};
use crate::{
    growth::{Refusal, requested_move},
    model::{NodeId, Space, TaskId},
    units::Bytes,
};

/// Sizes are of usable scratch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resize {
    Grow(Bytes),
    Attach(Bytes),
}

/// A resize that has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Resizing {
    task: TaskId,
    node: NodeId,
    space: Space,
    /// What the space's devices will total.
    size: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Resized {
    pub scratch: Bytes,
    /// Whether it is the node's scratch, and not the task's own.
    pub is_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ResizeError {
    #[error("the task is not running")]
    NotRunning,
    #[error("the task asked for no disk, so it has no scratch")]
    NoScratch,
    #[error("the scratch is growing already; try again when it has")]
    Busy,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the scratch did not grow: {0}")]
    Failed(String),
}

impl State {
    /// The next step sends the call.
    pub(crate) fn begin_resize(
        &mut self,
        task: TaskId,
        resize: Resize,
    ) -> Result<Resizing, ResizeError> {
        let placement = self.placement(task).filter(|it| matches!(it.stage, Stage::Running { .. }));
        let placement = placement.ok_or(ResizeError::NotRunning)?;
        let node = self.ledger.nodes.get(&placement.node).ok_or(ResizeError::NotRunning)?;
        let scratch =
            placement.own_scratch.or(node.launch.scratch).ok_or(ResizeError::NoScratch)?;
        let space = Space::Scratch(scratch.id);
        if self.is_growing(placement.node, space) {
            return Err(ResizeError::Busy);
        }
        let (engine, size) = (self.planner.policy().engine, self.size_of(node, space));
        let (Resize::Grow(more) | Resize::Attach(more)) = resize;
        let step = engine.volume_for(engine.scratch_on(size) + more).max(size + more) - size;
        let chosen = requested_move(
            &self.growable(node, space),
            step,
            matches!(resize, Resize::Grow(_)),
            &self.planner.offer(node.offer).volume_type,
            &self.settings.growth,
            self.now,
        )?;
        // An old failure must not be taken for this one's.
        self.edit_trouble(placement.node, space, |it| (it.failure, it.is_final) = (None, false));
        self.make_move(placement.node, space, chosen);
        Ok(Resizing { task, node: placement.node, space, size: size + step })
    }

    /// How it ended, once the task can use the space or never will.
    pub(crate) fn outcome_of(&self, resizing: Resizing) -> Option<Result<Resized, ResizeError>> {
        let Resizing { task, node: id, space, size } = resizing;
        let node = self.placement(task).filter(|placement| placement.node == id);
        let Some(node) = node.and_then(|_| self.ledger.nodes.get(&id)) else {
            return Some(Err(ResizeError::NotRunning));
        };
        let volumes = || self.volumes_of(id, space).map(|(_, volume)| volume);
        let usable = Self::local_part(node, space) + volumes().map(|it| it.announced).sum();
        if usable >= size {
            let scratch = self.planner.policy().engine.scratch_on(usable);
            return Some(Ok(Resized { scratch, is_shared: node.shares(space) }));
        }
        let failure = node.troubles.get(&space).and_then(|trouble| trouble.failure.clone());
        let is_over = volumes().all(|volume| volume.phase == VolumePhase::Ready)
            && (failure.is_some() || volumes().all(|volume| volume.announced >= volume.size));
        let failure = failure.unwrap_or_else(|| "the cloud supplied less".to_owned());
        is_over.then_some(Err(ResizeError::Failed(failure)))
    }
}
