//! Telling one history of the tables from another.

use std::fmt;

/// A message's `store`: 16 hex digits. That of a later history sorts after that of an earlier one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoreName(pub String);

impl Default for StoreName {
    /// The earliest, which a message with no `store` belongs to.
    fn default() -> Self {
        Self("0".repeat(16))
    }
}

impl fmt::Display for StoreName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A database, from its creation or its last restore on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreIdentity {
    /// Text that no other store has. Message ids cover it.
    pub id: String,
    /// How messages name it.
    pub name: StoreName,
}
