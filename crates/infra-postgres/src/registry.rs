//! Recording networks, and what followers report about themselves.

use async_trait::async_trait;
use prism_domain::{
    ChainId, Epoch, Name,
    internal::{
        Condition, NetworkRegistry, NetworkStatus, NetworkStore, Registration, ReorgSummary,
        StoredNetwork,
    },
    ports::StoreError,
};
use sqlx::postgres::PgRow;

use crate::{
    Database,
    chain::PgChain,
    networks::read_networks,
    sql::{ReadColumn, Result, int, port, query},
};

#[async_trait]
impl NetworkRegistry for Database {
    async fn networks(&self) -> Result<Vec<StoredNetwork>, StoreError> {
        port(async { read_networks(&mut self.snapshot().await?).await }).await
    }

    async fn register(&self, wanted: &Registration) -> Result<(), StoreError> {
        Ok(self.apply(wanted).await?)
    }

    async fn reconcile(&self, wanted: &Registration) -> Result<(), StoreError> {
        Ok(self.settle_retirements(wanted).await?)
    }

    fn chain(&self, chain_id: ChainId) -> NetworkStore {
        PgChain::ports(self.clone(), chain_id)
    }

    async fn report(&self, name: &Name, condition: &Condition) -> Result<(), StoreError> {
        let upsert = query(
            "INSERT INTO network_conditions VALUES ($1, $2, $3, $4, $5, now())
             ON CONFLICT (name) DO UPDATE
             SET activity = $2, block = $3, endpoint = $4, reason = $5, reported_at = now()",
        )
        .bind(name.as_str())
        .bind(condition.activity.as_str())
        .bind(condition.block.map(int))
        .bind(&condition.endpoint)
        .bind(&condition.reason);
        Ok(self.execute(upsert).await?)
    }

    async fn statuses(&self) -> Result<Vec<NetworkStatus>, StoreError> {
        port(async {
            let mut tx = self.snapshot().await?;
            let networks = read_networks(&mut tx).await?;
            let reports = query(
                "SELECT name, coalesce(activity, 'stopped') AS activity, block, endpoint, reason,
                        coalesce(extract(epoch FROM reported_at), 0)::bigint AS reported_at,
                        r.epoch, fork_block, depth, source,
                        extract(epoch FROM detected_at)::bigint AS detected_at
                 FROM network_conditions FULL JOIN networks n USING (name)
                 LEFT JOIN reorgs r ON (r.chain_id, r.epoch) = (n.chain_id, n.epoch)
                 ORDER BY name",
            );
            reports.fetch_all(&mut *tx).await?.iter().map(|row| status(row, &networks)).collect()
        })
        .await
    }
}

fn status(row: &PgRow, networks: &[StoredNetwork]) -> Result<NetworkStatus> {
    let name = row.read("name")?;
    let last_reorg = row.read::<Option<Epoch>>("epoch")?.map(|_| reorg_summary(row)).transpose()?;
    Ok(NetworkStatus {
        stored: networks.iter().find(|network| network.spec.name == name).cloned(),
        name,
        condition: Condition {
            activity: row.read("activity")?,
            block: row.read("block")?,
            endpoint: row.read("endpoint")?,
            reason: row.read("reason")?,
        },
        reported_at: row.read("reported_at")?,
        last_reorg,
    })
}

pub(crate) fn reorg_summary(row: &PgRow) -> Result<ReorgSummary> {
    Ok(ReorgSummary {
        epoch: row.read("epoch")?,
        fork_block: row.read("fork_block")?,
        depth: row.read("depth")?,
        source: row.read("source")?,
        detected_at: row.read("detected_at")?,
    })
}
