//! The contracts' share of a rollback.

use prism_domain::{BlockNumber, Position};

use crate::{
    chain::PgChain,
    sql::{ReadColumn, Result, Tx, int, query},
};

impl PgChain {
    /// A contract may start before its network. If the network's first block is orphaned, the
    /// fork is somewhere below it, so all that contracts hold there and isn't final has to go too.
    pub(crate) async fn widen_fork(
        &self,
        tx: &mut Tx,
        position: &Position,
        fork_block: BlockNumber,
    ) -> Result<BlockNumber> {
        if fork_block + 1 != position.start_block {
            return Ok(fork_block);
        }
        let select = query(
            "SELECT min(block_number) AS lowest FROM event_blocks WHERE chain_id = $1 AND block_number > $2",
        );
        let row = select
            .bind(self.id())
            .bind(int(position.finalized.unwrap_or(0)))
            .fetch_one(&mut **tx)
            .await?;
        Ok(row
            .read::<Option<u64>>("lowest")?
            .map_or(fork_block, |lowest| fork_block.min(lowest - 1)))
    }

    /// Moves checkpoints back and forgets orphaned children. Returns the tables, as SQL, whose
    /// rows have to go; those of a contract that has left the config are among them.
    pub(crate) async fn rewind_contracts(
        &self,
        tx: &mut Tx,
        fork_block: BlockNumber,
    ) -> Result<Vec<String>> {
        let rewind = query(
            "WITH children AS (
                 DELETE FROM factory_children
                 WHERE contract = ANY(ARRAY(SELECT name FROM contracts WHERE chain_id = $1)) AND block_number > $2
             )
             UPDATE contracts
             SET next_block = greatest(start_block, $2 + 1),
                 undecoded_logs = undecoded_logs - (
                     SELECT count(*) FROM raw_logs
                     WHERE chain_id = $1 AND block_number > $2 AND contract = name AND NOT decoded)
             WHERE chain_id = $1 AND next_block > $2 + 1
             RETURNING event_tables",
        );
        let mut tables = vec!["raw_logs".to_owned()];
        for row in rewind.bind(self.id()).bind(int(fork_block)).fetch_all(&mut **tx).await? {
            tables.extend(
                row.read::<Vec<String>>("event_tables")?
                    .iter()
                    .map(|table| self.database.event_table(table)),
            );
        }
        Ok(tables)
    }
}
