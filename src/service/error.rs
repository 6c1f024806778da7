//! Why a service did not do as it was asked, typed by whose move it is.

use std::io;

use crate::{
    config::ConfigError, control::ResizeError, growth::Refusal, plan::PolicyError,
    store::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ServiceError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// It cannot be done as things stand.
    #[error("{0}")]
    Conflict(String),
    /// It can never be done here.
    #[error("{0}")]
    Unsupported(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl ServiceError {
    pub(super) fn stopping() -> Self {
        Self::Unavailable("the server is stopping; try again once it is back".to_owned())
    }
}

impl From<ConfigError> for ServiceError {
    fn from(error: ConfigError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<PolicyError> for ServiceError {
    fn from(error: PolicyError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<io::Error> for ServiceError {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<ResizeError> for ServiceError {
    fn from(error: ResizeError) -> Self {
        match error {
            ResizeError::Refused(Refusal::Unsupported) => Self::Unsupported(error.to_string()),
            ResizeError::Failed(_) => Self::Unavailable(error.to_string()),
            _ => Self::Conflict(error.to_string()),
        }
    }
}
