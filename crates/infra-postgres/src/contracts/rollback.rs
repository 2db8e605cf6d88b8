//! The contracts' share of a rollback.

use prism_domain::{BlockNumber, Position};

use super::PgContracts;
use crate::sql::{ReadColumn, Result, Tx, int, query};

impl PgContracts {
    /// The lowest block above the finalized one that only contracts rely on.
    pub(crate) async fn lowest_unfinal_block(
        &self,
        tx: &mut Tx,
        position: &Position,
    ) -> Result<Option<BlockNumber>> {
        let select = query(
            "SELECT min(block_number) FROM event_blocks WHERE chain_id = $1 AND block_number > $2",
        );
        let select = select.bind(self.id()).bind(int(position.finalized.unwrap_or(0)));
        select.fetch_one(&mut **tx).await?.read_at(0)
    }

    /// Moves checkpoints back and forgets orphaned children. Returns the tables, as SQL, whose
    /// rows have to go; those of a contract that has left the config are among them.
    pub(crate) async fn rewind(&self, tx: &mut Tx, fork_block: BlockNumber) -> Result<Vec<String>> {
        let rewind = query(
            "WITH children AS (
                 DELETE FROM factory_children
                 WHERE contract = ANY(ARRAY(SELECT name FROM contracts WHERE chain_id = $1))
                   AND chain_id = $1 AND block_number > $2
             ), undecoded AS MATERIALIZED (
                 SELECT contract, count(*) FROM raw_logs
                 WHERE chain_id = $1 AND block_number > $2 AND NOT decoded GROUP BY contract
             ), checkpoints AS (
                 UPDATE contracts
                 SET next_block = greatest(start_block, $2 + 1),
                     undecoded_logs = undecoded_logs - coalesce((SELECT count FROM undecoded WHERE contract = name), 0)
                 WHERE chain_id = $1 AND next_block > $2 + 1
             )
             UPDATE event_tables SET last_block = $2 WHERE chain_id = $1 AND last_block > $2 RETURNING name",
        );
        let rows = rewind.bind(self.id()).bind(int(fork_block)).fetch_all(&mut **tx).await?;
        rows.iter().map(|row| Ok(self.database.in_events(&row.read::<String>("name")?))).collect()
    }
}
