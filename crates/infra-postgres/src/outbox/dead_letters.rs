//! The message at which a stream is stuck, and those that an operator has skipped.

use std::collections::HashSet;

use prism_domain::{
    Message, Name,
    internal::{Backlog, DeadLetter, Refusal},
    ports::StoreError,
};
use sqlx::{AssertSqlSafe, postgres::PgRow};

use super::PgOutbox;
use crate::sql::{ReadColumn, Result, Tx, int};

/// As SQL, of a row of `dead_letters` that is called `letter`.
pub(super) const IS_ORPHANED: &str =
    "EXISTS (SELECT FROM reorgs r WHERE r.chain_id = letter.chain_id
    AND r.epoch > letter.epoch AND r.fork_block < letter.block_number)";

fn message(row: &PgRow, network: Name) -> Result<Message> {
    let (id, body) = (row.read::<String>("id")?, row.read::<String>("message")?);
    Ok(Message::new(id, row.read("type")?, network, body))
}

impl PgOutbox {
    pub(super) async fn record_failure(
        &self,
        reason: &str,
        refused: Option<&Message>,
    ) -> Result<()> {
        let mut tx = self.database.write().await?;
        let count = self.keyed("UPDATE stream_cursors SET failures = failures + 1, error = $3 WHERE stream = $1 AND chain_id = $2");
        count.bind(reason).execute(&mut *tx).await?;
        let note = match refused {
            None => self.keyed("DELETE FROM refused_messages WHERE stream = $1 AND chain_id = $2"),
            Some(Message { id, kind, body, .. }) => self
                .keyed(
                    "INSERT INTO refused_messages AS old VALUES ($1, $2, $3, $4, $5) ON CONFLICT (stream, chain_id)
                     DO UPDATE SET id = $3, type = $4, message = $5 WHERE old.message <> $5",
                )
                .bind(id)
                .bind(kind.as_str())
                .bind(body),
        };
        note.execute(&mut *tx).await?;
        Ok(tx.commit().await?)
    }

    pub(super) async fn read_refusal(&self) -> Result<Option<Refusal>> {
        let select = self.keyed(
            "SELECT m.*, c.error, n.name FROM refused_messages m JOIN stream_cursors c USING (stream, chain_id)
             JOIN networks n USING (chain_id) WHERE stream = $1 AND chain_id = $2 AND failures > 0",
        );
        let row = select.fetch_optional(&mut *self.database.snapshot().await?).await?;
        let refusal = |row: PgRow| {
            Ok(Refusal { message: message(&row, row.read("name")?)?, error: row.read("error")? })
        };
        row.map(refusal).transpose()
    }

    pub(super) async fn set_aside(&self, message: &Message) -> Result<()> {
        let (block, epoch) = message.block().ok_or(StoreError::Conflict)?;
        let skip = self.keyed(
            "WITH taken AS (
                 DELETE FROM refused_messages m USING stream_cursors c
                 WHERE (m.stream, m.chain_id, m.id) = ($1, $2, $3) AND (c.stream, c.chain_id) = ($1, $2) AND failures > 0
                 RETURNING m.type, m.message, c.error
             )
             INSERT INTO dead_letters (stream, chain_id, id, type, epoch, block_number, message, error)
             SELECT $1, $2, $3, type, $4, $5, message, error FROM taken
             ON CONFLICT (stream, chain_id, block_number, id) DO UPDATE SET message = excluded.message",
        );
        self.database
            .execute_or_conflict(skip.bind(&message.id).bind(int(epoch.0)).bind(int(block)))
            .await
    }

    /// The ids of the dead letters among the blocks of `backlog`.
    pub(super) async fn skipped(&self, tx: &mut Tx, backlog: &Backlog) -> Result<HashSet<String>> {
        let numbers = match backlog {
            Backlog::Blocks { blocks, .. } | Backlog::History { blocks, .. } => {
                blocks.iter().map(|block| int(block.content.id.number)).collect()
            }
            Backlog::Finalized(block, _) => vec![int(block.number)],
            _ => return Ok(HashSet::new()),
        };
        let select = self.keyed("SELECT id FROM dead_letters WHERE stream = $1 AND chain_id = $2 AND block_number = ANY($3)");
        select.bind(numbers).fetch_all(&mut **tx).await?.iter().map(|row| row.read("id")).collect()
    }

    pub(super) async fn make_due(&self, id: Option<&str>) -> Result<Vec<DeadLetter>> {
        let update = self.keyed(AssertSqlSafe(format!(
            "WITH chosen AS (
                 UPDATE dead_letters letter SET is_due = NOT {IS_ORPHANED}
                 WHERE stream = $1 AND chain_id = $2 AND id = coalesce($3, id)
                 RETURNING id, block_number, NOT is_due AS is_orphaned, skipped_at
             )
             SELECT * FROM chosen ORDER BY block_number, skipped_at"
        )));
        let mut tx = self.database.write().await?;
        let rows = update.bind(id).fetch_all(&mut *tx).await?;
        tx.commit().await?;
        let letter = |row: &PgRow| {
            let (id, block_number) = (row.read("id")?, row.read("block_number")?);
            Ok(DeadLetter { id, block_number, is_orphaned: row.read("is_orphaned")? })
        };
        rows.iter().map(letter).collect()
    }

    pub(super) async fn due_letter(&self, tx: &mut Tx, network: &Name) -> Result<Option<Backlog>> {
        let select = self.keyed(AssertSqlSafe(format!(
            "SELECT id, type, message FROM dead_letters letter
             WHERE stream = $1 AND chain_id = $2 AND is_due AND NOT {IS_ORPHANED}
             ORDER BY block_number, skipped_at LIMIT 1"
        )));
        let row = select.fetch_optional(&mut **tx).await?;
        row.map(|row| message(&row, network.clone()).map(Backlog::DeadLetter)).transpose()
    }

    pub(super) async fn record_resent(&self, id: &str, failure: Option<String>) -> Result<()> {
        let statement = match failure {
            None => self.keyed("DELETE FROM dead_letters WHERE (stream, chain_id, id) = ($1, $2, $3)").bind(id),
            Some(reason) => self
                .keyed("UPDATE dead_letters SET is_due = false, error = $4 WHERE (stream, chain_id, id) = ($1, $2, $3)")
                .bind(id)
                .bind(reason),
        };
        self.database.execute(statement).await
    }
}
