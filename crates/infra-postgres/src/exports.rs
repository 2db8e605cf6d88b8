//! What exports have written, and the rows that they write.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    BlockNumber, ChainId, Name, Position, ReorgSource,
    internal::{
        BlockSet, Draft, ExportError, ExportPlan, ExportState, ExportStatus, Exports, Ledger, Table,
    },
    ports::StoreError,
};
use sqlx::postgres::PgRow;

use crate::{
    Database,
    gaps::{gap, select_gaps},
    networks::read_network,
    rows::{decode, refuse_if_emptied},
    sql::{Error, ReadColumn, Result, Tx, int, port, query},
};

/// Rows are handed over once they have this weight.
const PAGE_BYTES: usize = 1 << 20;

pub(crate) struct PgExports {
    pub database: Database,
    pub chain_id: ChainId,
}

/// The blocks that operators have rolled back since `epoch`. No other reorg takes back a final block.
async fn rolled_back(tx: &mut Tx, chain_id: ChainId, epoch: u64) -> Result<BlockSet> {
    let select = query(
        "SELECT fork_block + 1, fork_block + 1 + depth FROM reorgs WHERE chain_id = $1 AND epoch > $2 AND source = $3",
    );
    let select = select.bind(int(chain_id.0)).bind(int(epoch)).bind(ReorgSource::Manual.as_str());
    select
        .fetch_all(&mut **tx)
        .await?
        .iter()
        .map(|row| Ok(row.read_at(0)?..row.read_at(1)?))
        .collect()
}

/// The lowest block that a rollback may keep as its last. Below it, a file that has pruned blocks
/// would have to be written again.
pub(crate) async fn lowest_fork(tx: &mut Tx, chain_id: ChainId, pruned_before: u64) -> Result<u64> {
    let select = query(
        "SELECT greatest($2, max(($2 + blocks_per_file - 1) / blocks_per_file * blocks_per_file - 1))
         FROM exports WHERE chain_id = $1",
    );
    select.bind(int(chain_id.0)).bind(int(pruned_before)).fetch_one(&mut **tx).await?.read_at(0)
}

impl Database {
    pub(crate) async fn export_state(
        &self,
        tx: &mut Tx,
        chain_id: ChainId,
        export: &Name,
    ) -> Result<ExportState> {
        let coverage = self.read_coverage(tx, chain_id).await?;
        let select = query("SELECT ledger, turn FROM exports WHERE chain_id = $1 AND name = $2");
        let row =
            select.bind(int(chain_id.0)).bind(export.as_str()).fetch_optional(&mut **tx).await?;
        let (ledger, turn): (Option<Ledger>, u64) = match row {
            Some(row) => (row.read("ledger")?, row.read("turn")?),
            None => (None, 0),
        };
        let (epoch, last_gap) = ledger.as_ref().map_or((u64::MAX, 0), |it| (it.epoch, it.last_gap));
        let select = query(select_gaps!("", "WHERE chain_id = $1 AND id > $2"));
        let gaps = select.bind(int(chain_id.0)).bind(int(last_gap)).fetch_all(&mut **tx).await?;
        let new_gaps = gaps.iter().map(gap).collect::<Result<_>>()?;
        let rolled_back = rolled_back(tx, chain_id, epoch).await?;
        Ok(ExportState { coverage, ledger, turn, new_gaps, rolled_back })
    }

    /// Every export that has run, by name and network.
    pub async fn export_statuses(&self) -> Result<Vec<ExportStatus>, StoreError> {
        let select = query(
            "SELECT e.*, n.name AS network,
                    greatest(0, finalized_block + 1 - coalesce(next_block, CASE WHEN ledger IS NULL THEN start_block END)) / blocks_per_file * blocks_per_file AS lag
             FROM exports e JOIN networks n USING (chain_id) ORDER BY e.name, n.name",
        );
        let status = |row: &PgRow| {
            Ok(ExportStatus {
                export: row.read("name")?,
                network: row.read("network")?,
                next_block: row.read("next_block")?,
                lag: row.read("lag")?,
                failures: row.read("failures")?,
                error: row.read("error")?,
            })
        };
        port(async {
            select.fetch_all(&mut *self.snapshot().await?).await?.iter().map(status).collect()
        })
        .await
    }
}

impl PgExports {
    /// One in which `blocks` have the rows that they had at `position`.
    async fn snapshot(&self, blocks: &Range<BlockNumber>, position: &Position) -> Result<Tx> {
        // A busy disk may keep the reader waiting, and the order of the key needs no sort.
        let settings = "SET LOCAL idle_in_transaction_session_timeout = '5min'; SET LOCAL enable_seqscan = off";
        let mut tx = self.database.snapshot_with(settings).await?;
        let now = read_network(&mut tx, self.chain_id).await?.position;
        let taken = rolled_back(&mut tx, self.chain_id, position.epoch.0).await?;
        let has_changed = now.revision != position.revision
            || now.finalized < position.finalized
            || now.pruned_before > position.pruned_before.max(blocks.start)
            || !taken.within(blocks).ranges().is_empty();
        if has_changed { Err(StoreError::Conflict.into()) } else { Ok(tx) }
    }
}

#[async_trait]
impl Exports for PgExports {
    async fn state(&self, export: &Name) -> Result<ExportState, StoreError> {
        let mut tx = self.database.snapshot().await?;
        Ok(self.database.export_state(&mut tx, self.chain_id, export).await?)
    }

    async fn copy(
        &self,
        table: &Arc<Table>,
        blocks: Range<BlockNumber>,
        position: &Position,
        draft: &mut dyn Draft,
    ) -> Result<(), ExportError> {
        let failed = |error: Error| ExportError::Store(error.into());
        let mut tx = self.snapshot(&blocks, position).await.map_err(failed)?;
        let select =
            self.database.select_rows(self.chain_id, table, &(blocks.start..=blocks.end - 1));
        let (mut rows, mut page, mut weight) = (select.fetch(&mut *tx), Vec::new(), 0);
        while let Some(row) = rows.try_next().await.map_err(|error| failed(error.into()))? {
            let row = decode(table, &row).map_err(failed)?;
            weight += row.weight();
            page.push(row);
            if weight >= PAGE_BYTES {
                draft.append(std::mem::take(&mut page)).await?;
                weight = 0;
            }
        }
        drop(rows);
        if table.contract().is_some() {
            refuse_if_emptied(&mut tx, &self.database.sql_name(table)).await.map_err(failed)?;
        }
        Ok(draft.append(page).await?)
    }

    async fn record(&self, export: &Name, turn: u64, plan: &ExportPlan) -> Result<(), StoreError> {
        let upsert = query(
            "INSERT INTO exports AS e (chain_id, name, turn, ledger, blocks_per_file, next_block) VALUES ($1, $2, $3 + 1, $4, $5, $6)
             ON CONFLICT (chain_id, name) DO UPDATE
             SET turn = $3 + 1, ledger = $4, blocks_per_file = $5, next_block = $6, failures = 0, error = NULL
             WHERE e.turn = $3",
        )
        .bind(int(self.chain_id.0))
        .bind(export.as_str())
        .bind(int(turn))
        .bind(serde_json::json!(plan.ledger).to_string())
        .bind(int(plan.ledger.target.blocks_per_file.get()))
        .bind(plan.next_block().map(int));
        Ok(self.database.execute_or_conflict(upsert).await?)
    }

    async fn note_failure(&self, export: &Name, reason: &str) -> Result<(), StoreError> {
        let upsert = query(
            "INSERT INTO exports AS e (chain_id, name, failures, error) VALUES ($1, $2, 1, $3)
             ON CONFLICT (chain_id, name) DO UPDATE SET failures = e.failures + 1, error = $3",
        );
        let upsert = upsert.bind(int(self.chain_id.0)).bind(export.as_str());
        Ok(self.database.execute(upsert.bind(reason.replace('\0', ""))).await?)
    }
}
