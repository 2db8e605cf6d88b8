//! Finding out what state the server is in, without writing.

use std::sync::Arc;

use prism_domain::{internal::Table, ports::StoreError};

use crate::{
    Database,
    sql::{LOCKS_SETTING, ReadColumn, port, query},
};

impl Database {
    /// Whether prism has its tables here, even if they have yet to be migrated.
    pub async fn is_set_up(&self) -> Result<bool, StoreError> {
        port(async {
            let select = query("SELECT WHERE to_regclass('prism_migrations') IS NOT NULL");
            Ok(select.fetch_optional(&mut *self.snapshot().await?).await?.is_some())
        })
        .await
    }

    /// What to tell the operator, if a reorg of rows in all of `tables` could not lock them.
    pub async fn lock_shortage(&self, tables: &[Arc<Table>]) -> Result<Option<String>, StoreError> {
        let indexes = tables.iter().flat_map(|it| &it.columns).filter(|it| it.is_indexed).count();
        // Each table, its key and its look-up indexes.
        let needed = (2 * tables.len() + indexes) as u64;
        let select =
            query("SELECT current_setting($1)::bigint, current_setting('max_connections')::bigint");
        port(async {
            let row = select.bind(LOCKS_SETTING).fetch_one(&mut *self.snapshot().await?).await?;
            let (each, connections): (u64, u64) = (row.read_at(0)?, row.read_at(1)?);
            Ok((needed > each * connections).then(|| format!(
                "a reorg of rows in all {} event tables would need more locks than PostgreSQL has; \
                 raise its `{LOCKS_SETTING}` from {each} to {}",
                tables.len(),
                needed.div_ceil(connections).next_power_of_two(),
            )))
        })
        .await
    }
}
