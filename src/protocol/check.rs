//! What a cloud or an engine tells `snugfit doctor`.

/// The result of one check, with the cure if something is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Check {
    pub subject: String,
    pub found: String,
    pub cure: Option<String>,
    /// Whether nothing would run without the cure.
    pub is_vital: bool,
}

impl Check {
    pub(crate) fn fine(subject: &str, found: impl ToString) -> Self {
        Self { subject: subject.to_owned(), found: found.to_string(), cure: None, is_vital: false }
    }

    pub(crate) fn doubtful(subject: &str, found: impl ToString, cure: impl ToString) -> Self {
        Self { cure: Some(cure.to_string()), ..Self::fine(subject, found) }
    }

    pub(crate) fn failed(subject: &str, found: impl ToString, cure: impl ToString) -> Self {
        Self { is_vital: true, ..Self::doubtful(subject, found, cure) }
    }

    pub(crate) fn of(subject: &str, finding: Result<String, Fault>) -> Self {
        match finding {
            Ok(found) => Self::fine(subject, found),
            Err(Fault { problem, cure }) => Self::failed(subject, problem, cure),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {cure}")]
pub(crate) struct Fault {
    pub problem: String,
    pub cure: String,
}

impl Fault {
    pub(crate) fn new(problem: impl ToString, cure: impl Into<String>) -> Self {
        Self { problem: problem.to_string(), cure: cure.into() }
    }
}
