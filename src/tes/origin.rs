//! Where a task comes from, which decides how strictly it is read.

use std::cell::OnceCell;

/// Why a task was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Invalid(pub(super) String);

/// The one parameter of the parser.
#[derive(Debug)]
pub(super) enum Origin {
    /// The body of a create. The task is going to run, so any fault refuses it.
    Request,
    /// A task file. Its tasks may only be planned, or run without a container, so the first fault
    /// that matters only to the runner is kept for later.
    File { deferred: OnceCell<Invalid> },
}

impl Origin {
    pub(super) fn file() -> Self {
        Self::File { deferred: OnceCell::new() }
    }

    /// Whether a number or a switch can stand for a string, and a null for a missing entry.
    pub(super) fn is_loose_about_strings(&self) -> bool {
        matches!(self, Self::Request)
    }

    /// Reports a fault that matters only to the runner. Reading goes on if this returns `Ok`.
    pub(super) fn defer(&self, fault: Invalid) -> Result<(), Invalid> {
        let Self::File { deferred } = self else { return Err(fault) };
        deferred.get_or_init(|| fault);
        Ok(())
    }

    /// Like [`Self::defer`], for a value that only the runner uses.
    pub(super) fn defer_or_default<T: Default>(
        &self,
        value: Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        value.or_else(|fault| self.defer(fault).map(|()| T::default()))
    }

    pub(super) fn into_deferred(self) -> Option<Invalid> {
        match self {
            Self::Request => None,
            Self::File { deferred } => deferred.into_inner(),
        }
    }
}
