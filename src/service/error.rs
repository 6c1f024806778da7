//! Why a service did not do as it was asked, typed by what the caller can do about it.

use std::io;

use crate::{
    config::ConfigError, control::ResizeError, gateway::GatewayError, growth::Refusal,
    plan::PolicyError, store::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ServiceError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The request conflicts with the present state.
    #[error("{0}")]
    Conflict(String),
    /// This cloud or engine can never do it.
    #[error("{0}")]
    Unsupported(String),
    /// The same request may work later.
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

impl From<GatewayError> for ServiceError {
    fn from(error: GatewayError) -> Self {
        match error {
            GatewayError::Settings(message) => Self::Invalid(message),
            GatewayError::Io(error) => error.into(),
            GatewayError::Store(error) => error.into(),
        }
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
