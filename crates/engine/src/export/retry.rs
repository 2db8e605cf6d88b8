//! Trying again, in a job that has to end some time.

use std::time::Duration;

use prism_domain::{
    internal::{ExportError, LakeError},
    ports::{SourceError, SourceFault},
};
use tokio::time::{Instant, sleep};

use crate::{Backoff, Complaints};

/// Then a scheduler is better placed to try again.
const PATIENCE: Duration = Duration::from_secs(300);

/// The failures of one piece of work.
#[derive(Default)]
pub(super) struct Retries {
    failing_since: Option<Instant>,
    backoff: Backoff,
    complaints: Complaints,
}

impl Retries {
    /// Says why it waits, and pauses before the next attempt. Fails if there is to be none.
    pub(super) async fn after(&mut self, error: impl Into<ExportError>) -> Result<(), ExportError> {
        use SourceFault::{Unsupported, WrongChain};
        let error = error.into();
        if let ExportError::Lake(LakeError::Refused(_))
        | ExportError::Source(SourceError {
            fault: Unsupported(_) | WrongChain { .. }, ..
        }) = error
        {
            return Err(error);
        }
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            let why = format!("{error}; it has failed for {} minutes", PATIENCE.as_secs() / 60);
            return Err(LakeError::Refused(why).into());
        }
        if self.complaints.is_due(&error.to_string()) {
            tracing::warn!("waiting: {error}");
        }
        sleep(self.backoff.pause()).await;
        Ok(())
    }
}

/// Repeats `attempt` until it succeeds, or there is no point.
pub(super) async fn with_retries<T, E: Into<ExportError>>(
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> Result<T, ExportError> {
    let mut retries = Retries::default();
    loop {
        match attempt().await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => retries.after(error).await?,
        }
    }
}
