//! What an operator's commands do to a stream.

use async_trait::async_trait;
use prism_domain::{
    Address, BlockNumber, Message,
    internal::{DeadLetter, Refusal, StreamControl, refuse_pruned},
    ports::StoreError,
};

use super::PgOutbox;
use crate::{
    networks::lock_network,
    sql::{Result, Tx, int, port},
};

impl PgOutbox {
    /// A write during which `block` stays. Whatever the stream still owes of pruned blocks is let go.
    async fn replaying(&self, block: BlockNumber) -> Result<Tx> {
        let mut tx = self.database.write().await?;
        let kept = lock_network(&mut tx, self.chain_id).await?.position.pruned_before;
        refuse_pruned(block, kept, format_args!("give --from {kept} or higher"))?;
        let forgive = self.keyed(
            "WITH replays AS (UPDATE address_replays SET next_block = $3 WHERE stream = $1 AND chain_id = $2 AND next_block < $3)
             UPDATE stream_debts SET next_block = $3
             WHERE stream = $1 AND next_block < $3 AND gap IN (SELECT id FROM gaps WHERE chain_id = $2)",
        );
        forgive.bind(int(kept)).execute(&mut *tx).await?;
        Ok(tx)
    }
}

#[async_trait]
impl StreamControl for PgOutbox {
    async fn replay(&self, block: BlockNumber) -> Result<(), StoreError> {
        let update = self.keyed(
            "WITH debts AS (
                 UPDATE stream_debts
                 SET next_block = least(next_block, $3), end_block = CASE WHEN end_block > $3 THEN $3 END
                 WHERE stream = $1 AND coalesce(end_block, next_block) > $3 AND gap IN (SELECT id FROM gaps WHERE chain_id = $2)
             ), refusal AS (
                 DELETE FROM refused_messages WHERE stream = $1 AND chain_id = $2
             )
             UPDATE stream_cursors
             SET next_block = $3, first_block = least(first_block, $3), next_final = least(next_final, $3),
                 store_from = least(store_from, $3), replays = replays + 1
             WHERE stream = $1 AND chain_id = $2",
        );
        port(async {
            let mut tx = self.replaying(block).await?;
            match update.bind(int(block)).execute(&mut *tx).await?.rows_affected() {
                0 => Err(StoreError::Conflict.into()),
                _ => Ok(tx.commit().await?),
            }
        })
        .await
    }

    async fn replay_addresses(
        &self,
        addresses: &[Address],
        block: BlockNumber,
    ) -> Result<(), StoreError> {
        let insert = self.keyed(
            "INSERT INTO address_replays (stream, chain_id, addresses, next_block) VALUES ($1, $2, $3, $4)",
        );
        let addresses: Vec<_> = addresses.iter().map(|address| address.into_array()).collect();
        port(async {
            let mut tx = self.replaying(block).await?;
            insert.bind(addresses).bind(int(block)).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn refusal(&self) -> Result<Option<Refusal>, StoreError> {
        Ok(self.read_refusal().await?)
    }

    async fn skip(&self, message: &Message) -> Result<(), StoreError> {
        Ok(self.set_aside(message).await?)
    }

    async fn resend(&self, id: Option<&str>) -> Result<Vec<DeadLetter>, StoreError> {
        Ok(self.make_due(id).await?)
    }
}
