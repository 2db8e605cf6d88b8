//! Why a command ends without success.

use prism_domain::{
    ChainError,
    internal::ExportError,
    ports::{SourceError, SourceFault, StoreError},
};
use prism_engine::StartError;
use prism_private_postgres::PrivateServerError;

use crate::config::ConfigError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The command line or the config asks for something that can't be.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    PrivateServer(#[from] PrivateServerError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The command ran, and found what it says.
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Halted(String),
}

impl Error {
    /// For a step at which the store's refusal is a mistake in the config.
    pub(crate) fn of_config(error: StoreError) -> Self {
        if let StoreError::Refused(message) = error { Self::Usage(message) } else { error.into() }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Config(_)
            | Self::Usage(_)
            | Self::Source(SourceError { fault: SourceFault::WrongChain { .. }, .. }) => 2,
            Self::Halted(_) => 3,
            _ => 1,
        }
    }
}

impl From<ChainError> for Error {
    fn from(error: ChainError) -> Self {
        match error {
            ChainError::Source(error) => error.into(),
            ChainError::Store(error) => error.into(),
        }
    }
}

impl From<ExportError> for Error {
    fn from(error: ExportError) -> Self {
        match error {
            ExportError::Source(error) => error.into(),
            ExportError::Store(error) => error.into(),
            ExportError::Lake(error) => Self::Failed(error.to_string()),
        }
    }
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Usage(message) => Self::Usage(message),
            StartError::Source(error) => error.into(),
            StartError::Store(error) => error.into(),
        }
    }
}
