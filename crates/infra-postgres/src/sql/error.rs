//! Turning sqlx's errors into the store's.

use prism_domain::ports::StoreError;
use sqlx::postgres::PgDatabaseError;

pub(crate) const LOCKS_SETTING: &str = "max_locks_per_transaction";

const HAS_DEPENDENTS: &str = "2BP01";

/// A [`StoreError`] that sqlx's errors convert to with `?`.
#[derive(Debug)]
pub(crate) struct Error {
    error: StoreError,
    /// Whether the same statement would fail in the same way on a new connection.
    is_lasting: bool,
    /// The server's SQLSTATE.
    code: Option<String>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// `start` is an SQLSTATE, or the class that some begin with.
    pub(crate) fn has_code(&self, start: &str) -> bool {
        self.code.as_ref().is_some_and(|code| code.starts_with(start))
    }

    /// The server's own words, if the same statement would fail again.
    pub(crate) fn lasting_message(&self) -> Option<&str> {
        match &self.error {
            StoreError::Unavailable(message) | StoreError::Refused(message) if self.is_lasting => {
                Some(message)
            }
            _ => None,
        }
    }

    /// For start-up, which gives up on a missing privilege where a running loop would wait for it.
    pub(crate) fn refusing_if_lasting(self) -> StoreError {
        match self.error {
            StoreError::Unavailable(_) if self.is_lasting => {
                StoreError::Refused(self.error.to_string())
            }
            error => error,
        }
    }
}

/// Whether the connection was lost, or the server gave up on a transaction that may be repeated.
pub(crate) fn is_passing(error: &sqlx::Error) -> bool {
    // A broken connection, a deadlock, no free connection, a shutdown, and a stalled client.
    const CODES: [&str; 5] = ["08", "40", "53300", "57P", "25P03"];
    match error {
        sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut => true,
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| CODES.iter().any(|start| code.starts_with(start)))
        }
        _ => false,
    }
}

/// In any language, the server's hint names the setting.
fn lacks_locks(error: &PgDatabaseError) -> bool {
    error.hint().is_some_and(|hint| hint.contains(LOCKS_SETTING))
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let is_lasting = !is_passing(&error);
        let code = error.as_database_error().and_then(|it| Some(it.code()?.into_owned()));
        let error = StoreError::Unavailable(match error {
            sqlx::Error::Database(error) if lacks_locks(error.downcast_ref()) => {
                format!("{}; raise PostgreSQL's `{LOCKS_SETTING}`", error.message())
            }
            sqlx::Error::Database(error) if code.as_deref() == Some(HAS_DEPENDENTS) => {
                let dependents =
                    error.downcast_ref::<PgDatabaseError>().detail().unwrap_or_default();
                format!("{} ({})", error.message(), dependents.replace('\n', "; "))
            }
            sqlx::Error::Database(error) => error.message().to_owned(),
            sqlx::Error::PoolTimedOut => "no connection could be made; is it running?".to_owned(),
            other => other.to_string(),
        });
        Self { error, is_lasting, code }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self { error, is_lasting: true, code: None }
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        error.error
    }
}

/// Runs the body of a port's method, in which `?` takes sqlx's errors too.
pub(crate) async fn port<T>(body: impl Future<Output = Result<T>>) -> Result<T, StoreError> {
    Ok(body.await?)
}
