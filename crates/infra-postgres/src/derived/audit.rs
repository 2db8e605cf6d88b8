//! Comparing a derived table with what its definition gives, all at once.

use prism_domain::internal::Differences;
use sqlx::AssertSqlSafe;

use super::{PgDerived, build::select_builds, list};
use crate::sql::{ReadColumn, Result, int, query, spelled};

const EXAMPLES: usize = 10;

impl PgDerived {
    pub(super) async fn compare(&self, name: &str) -> Result<Option<Differences>> {
        let mut tx = self.database.reading_derived([name].into_iter()).await?;
        let select = query(select_builds!("WHERE is_live AND chain_id = $1 AND name = $2"));
        let Some(row) =
            select.bind(int(self.chain_id.0)).bind(name).fetch_optional(&mut *tx).await?
        else {
            return Ok(None);
        };
        let build = self.database.build(&row)?;
        let (layout, blocks) = (&build.layout, self.covered(&mut tx, &build).await?);
        if blocks.is_empty() {
            return Ok(None);
        }
        let select = query(AssertSqlSafe(format!(
            "WITH defined AS MATERIALIZED ({defined}), stored AS (SELECT {stored} FROM {rows}), differing AS (
                 SELECT DISTINCT ROW({key})::text AS key
                 FROM ((TABLE defined EXCEPT ALL TABLE stored) UNION ALL (TABLE stored EXCEPT ALL TABLE defined)) rows
             )
             SELECT (SELECT count(*) FROM differing), ARRAY(SELECT key FROM differing ORDER BY key LIMIT {EXAMPLES})",
            defined = layout.select_grouped(&layout.select_inputs(self.chain_id, &blocks)),
            stored = list(layout.columns().map(|(at, name)| format!("{name} AS c{at}"))),
            rows = build.rows,
            key = list(layout.key().iter().enumerate().map(|(at, it)| spelled(&format!("c{at}"), &it.sql_type))),
        )));
        let row = select.fetch_one(&mut *tx).await?;
        Ok(Some(Differences { keys: row.read_at(0)?, examples: row.read_at(1)? }))
    }
}
