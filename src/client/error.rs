//! Why a call to a server failed.

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    /// Nothing was sent.
    #[error("{0}")]
    Setup(String),
    /// Nothing was sent.
    #[error("cannot connect to {server}: {cause}; {cure}")]
    Unreachable { server: String, cause: String, cure: &'static str },
    /// The server may have acted.
    #[error("no answer from {server}: {cause}")]
    Unanswered { server: String, cause: String },
    /// The server refused, with this message.
    #[error("{0}")]
    Refused(String),
    #[error("{server} does not answer as a snugfit server does ({what}); check --server")]
    NotSnugfit { server: String, what: String },
}
