//! Why a request, or one of its fields, has no answer.

use prism_domain::ports::StoreError;

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("`{argument}` {problem}")]
    Argument { argument: String, problem: String },
    #[error("the query has over {most} {what}; ask for less")]
    TooLarge { most: usize, what: &'static str },
    #[error("the query took over {0} seconds; filter and sort by indexed columns, or ask for less")]
    TooSlow(u64),
    #[error("network `{network}` doesn't index {table}")]
    NotIndexed { network: String, table: String },
    #[error("network `{0}` has not started yet")]
    NotStarted(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Refusal {
    pub(super) fn argument(argument: &str, problem: impl Into<String>) -> Self {
        Self::Argument { argument: argument.to_owned(), problem: problem.into() }
    }

    /// Fails if `count` is above `most`.
    pub(super) fn unless_within(count: usize, most: usize, what: &'static str) -> Result<(), Self> {
        if count > most { Err(Self::TooLarge { most, what }) } else { Ok(()) }
    }
}
