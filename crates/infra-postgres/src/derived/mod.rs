//! Derived tables.
//!
//! `derived.<name>` has a partition for each network, which is a *build*. A build takes in its
//! sources' blocks step by step, and keeps a journal of each step, by which a rollback undoes it
//! without running the query. A changed definition or source gets a new build beside the old.

mod array;
mod audit;
mod build;
mod define;
mod increment;
mod layout;
mod listing;
mod merge;
mod plan;
mod prepare;
mod promotion;
mod retention;
mod rollback;
mod seen_keys;
mod status;
mod step;
mod upkeep;

use async_trait::async_trait;
use prism_domain::{
    ChainId,
    internal::{Advance, BuildId, DerivedStatus, DerivedTables, Differences},
    ports::StoreError,
};

pub use self::layout::Layout;
pub(crate) use self::listing::last_block;
use self::seen_keys::SeenKeys;
use crate::{Database, sql::quoted};

/// What makes a query mean the same on any server and for any role.
const QUERY_SETTINGS: &str = "SET LOCAL timezone = 'UTC'; SET LOCAL datestyle = 'ISO, YMD'; SET LOCAL extra_float_digits = 1";

/// One network's derived tables.
pub(crate) struct PgDerived {
    database: Database,
    chain_id: ChainId,
    seen_keys: SeenKeys,
}

impl PgDerived {
    pub(crate) fn new(database: Database, chain_id: ChainId) -> Self {
        Self { database, chain_id, seen_keys: SeenKeys::default() }
    }
}

impl Database {
    /// A table or an index in the schema of derived tables, as SQL.
    pub(crate) fn in_derived(&self, name: &str) -> String {
        format!("{}.{}", quoted(&self.side_schema("derived")), quoted(name))
    }
}

/// `items`, with commas between them.
fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

#[async_trait]
impl DerivedTables for PgDerived {
    async fn builds(&self) -> Result<Vec<(BuildId, String)>, StoreError> {
        let builds = self.keep_up().await?;
        self.seen_keys.retain(|id| builds.iter().any(|it| it.0 == id));
        Ok(builds)
    }

    async fn advance(&self, build: BuildId, blocks: u64) -> Result<Advance, StoreError> {
        Ok(self.step(build, blocks).await?)
    }

    async fn finish(&self, build: BuildId) -> Result<(), StoreError> {
        Ok(self.make_ready(build).await?)
    }

    async fn statuses(&self) -> Result<Vec<DerivedStatus>, StoreError> {
        Ok(self.read_statuses().await?)
    }

    async fn differences(&self, table: &str) -> Result<Option<Differences>, StoreError> {
        Ok(self.compare(table).await?)
    }
}
