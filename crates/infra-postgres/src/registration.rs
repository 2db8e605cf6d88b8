//! Applying a config to the store: what it adds is recorded, and what it takes away is refused.

use std::collections::BTreeMap;

use prism_domain::{
    ChainId, Name,
    internal::{
        ACCOUNTS, ConfiguredStart, Contract, IndexSettings, NetworkPlan, Registration,
        StoredNetwork, plan_network,
    },
    ports::StoreError,
};
use sqlx::AssertSqlSafe;

use crate::{
    Database,
    chain::coverage,
    contracts::Verdict,
    gaps,
    networks::{lock_history, lock_network, read_networks, revise},
    sql::{ReadColumn, Result, Tx, int, port, query, quoted},
};

const STORED_WINS: &str = "other instances run, so the stored definition wins";

/// What registering would do.
struct Rehearsal<'a> {
    /// The contracts that it would write.
    changed: Vec<&'a Contract>,
    /// What it would leave out, because there are replicas.
    warnings: Vec<String>,
}

/// Makes every config that the network has had an older one.
pub(crate) async fn supersede_configs(tx: &mut Tx, chain_id: ChainId) -> Result<()> {
    let update = query(
        "UPDATE networks SET configs = array_remove(configs, '') || ''::text WHERE chain_id = $1",
    );
    update.bind(int(chain_id.0)).execute(&mut **tx).await?;
    Ok(())
}

/// A network that has never had a block is whatever the config says.
async fn plan(tx: &mut Tx, wanted: &Registration, stored: &StoredNetwork) -> Result<NetworkPlan> {
    if stored.is_unused() {
        let (index, history_from) = (wanted.spec.index.clone(), wanted.spec.start_block);
        return Ok(NetworkPlan {
            index,
            history_from,
            gaps: Vec::new(),
            warning: None,
            refusal: None,
        });
    }
    Ok(plan_network(wanted, stored, coverage::blocks_from(tx, stored).await?))
}

impl Database {
    /// A write that no other registration overlaps, since networks share their contracts' tables.
    pub(crate) async fn registering(&self) -> Result<Tx> {
        let mut tx = self.write().await?;
        query("SELECT pg_advisory_xact_lock(hashtext('prism registration'), hashtext(current_schema()))")
            .execute(&mut *tx)
            .await?;
        Ok(tx)
    }

    /// A registration that has the network and its history to itself.
    async fn redefining(&self, chain_id: ChainId) -> Result<(Tx, StoredNetwork)> {
        let mut tx = self.registering().await?;
        lock_history(&mut tx, chain_id).await?;
        let network = lock_network(&mut tx, chain_id).await?;
        Ok((tx, network))
    }

    /// Refuses as registering would, and writes nothing. Unless it `counts_replicas`, it goes by
    /// what would happen if this were the only instance.
    pub async fn preflight(
        &self,
        wanted: &Registration,
        counts_replicas: bool,
    ) -> Result<(), StoreError> {
        let has_replicas = counts_replicas && self.has_replicas(&wanted.spec.name).await?;
        Ok(self.rehearse(wanted, has_replicas).await.map(drop)?)
    }

    async fn rehearse<'a>(
        &self,
        wanted: &'a Registration,
        has_replicas: bool,
    ) -> Result<Rehearsal<'a>> {
        let (is_set_up, mut tx) = (self.is_set_up().await?, self.snapshot().await?);
        let networks = if is_set_up { read_networks(&mut tx).await? } else { Vec::new() };
        let mut network = (networks
            .into_iter()
            .find(|it| it.spec.chain_id == wanted.spec.chain_id))
        .unwrap_or(StoredNetwork {
            spec: wanted.spec.clone(),
            position: <_>::default(),
            configured_start: None,
        });
        let NetworkPlan { history_from, refusal, .. } = plan(&mut tx, wanted, &network).await?;
        network.position.history_from = history_from;
        let (mut changed, mut refusals) = (Vec::new(), Vec::from_iter(refusal));
        for contract in &wanted.contracts {
            match self.judge_contract(&mut tx, contract, &network, is_set_up).await? {
                Verdict::Unchanged => {}
                Verdict::Refusal(why) => refusals.push(why),
                Verdict::Addition(..) | Verdict::Replacement => changed.push(&**contract),
            }
        }
        match has_replicas || refusals.is_empty() {
            true => Ok(Rehearsal { changed, warnings: refusals }),
            false => Err(StoreError::Refused(refusals.join("\n")).into()),
        }
    }

    async fn is_superseded(&self, wanted: &Registration) -> Result<bool> {
        let select = query(
            "SELECT FROM networks WHERE chain_id = $1 AND $2 = ANY(configs) AND $2 <> configs[cardinality(configs)]",
        );
        let select = select.bind(int(wanted.spec.chain_id.0)).bind(wanted.digest());
        Ok(select.fetch_optional(&mut *self.snapshot().await?).await?.is_some())
    }

    /// Each contract has a transaction of its own, since the locks of thousands of new tables would
    /// not fit in one. What a crash leaves undone is done by the next start.
    pub(crate) async fn apply(&self, wanted: &Registration) -> Result<()> {
        self.notice_restore().await?;
        let (network, chain_id) = (&wanted.spec.name, wanted.spec.chain_id);
        let has_replicas = self.has_replicas(network).await?;
        if has_replicas && self.is_superseded(wanted).await? {
            tracing::warn!(%network, "a later config has replaced this one, and {STORED_WINS}; to go back, stop them first");
            return Ok(());
        }
        let Rehearsal { changed, mut warnings } = self.rehearse(wanted, has_replicas).await?;
        self.apply_to_network(wanted).await?;
        for contract in changed {
            let (mut tx, stored) = self.redefining(chain_id).await?;
            match self.judge_contract(&mut tx, contract, &stored, true).await? {
                Verdict::Unchanged => {}
                Verdict::Refusal(why) => warnings.push(why),
                Verdict::Addition(plan, statements) => {
                    self.add_to_contract(&mut tx, contract, chain_id, plan, statements).await?;
                    tx.commit().await?;
                }
                Verdict::Replacement => {
                    drop(tx);
                    self.reindex(&BTreeMap::from([(chain_id, contract)])).await?;
                }
            }
        }
        warnings.iter().for_each(|why| tracing::warn!(%network, "{STORED_WINS} for now: {why}"));
        // One that was overruled is likely an older config, and must not stop a newer contract.
        if warnings.is_empty() { self.retire_others(wanted).await } else { Ok(()) }
    }

    async fn apply_to_network(&self, wanted: &Registration) -> Result<()> {
        let (spec, id) = (&wanted.spec, int(wanted.spec.chain_id.0));
        let insert = query(
            "INSERT INTO networks (chain_id, name, start_block, indexed_tables, large_transfer_threshold, window_size)
             VALUES ($1, $2, $3, '{}', 0, 0) ON CONFLICT (chain_id) DO NOTHING",
        );
        let mut tx = self.registering().await?;
        lock_history(&mut tx, spec.chain_id).await?;
        insert
            .bind(id)
            .bind(spec.name.as_str())
            .bind(int(spec.start_block))
            .execute(&mut *tx)
            .await?;
        let stored = lock_network(&mut tx, spec.chain_id).await?;
        let plan = plan(&mut tx, wanted, &stored).await?;
        let start_block =
            if stored.is_unused() { spec.start_block } else { stored.spec.start_block };
        query(
            "UPDATE networks SET name = $2, start_block = $3, history_from = $4, configured_start = $5,
                    indexed_tables = $6, large_transfer_threshold = $7::numeric, window_size = $8, revision = revision + 1
             WHERE chain_id = $1",
        )
        .bind(id)
        .bind(spec.name.as_str())
        .bind(int(start_block))
        .bind(int(plan.history_from))
        .bind(wanted.start.to_string())
        .bind(&plan.index.entries)
        .bind(plan.index.large_transfer_threshold.to_string())
        .bind(int(spec.window_size))
        .execute(&mut *tx)
        .await?;
        if stored.is_unused() || plan.index.needs_bodies() {
            coverage::reset(&mut tx, spec.chain_id, &plan.index, plan.history_from).await?;
        }
        for gap in &plan.gaps {
            gaps::insert(&mut tx, spec.chain_id, gap).await?;
        }
        if stored.spec.name != spec.name {
            let forget = query("DELETE FROM network_conditions WHERE name = $1");
            forget.bind(stored.spec.name.as_str()).execute(&mut *tx).await?;
        }
        tx.commit().await?;
        plan.warning.iter().for_each(|warning| tracing::warn!(network = %spec.name, "{warning}"));
        Ok(())
    }

    /// Ends a registration: the contracts that the config lacks are no longer followed.
    async fn retire_others(&self, wanted: &Registration) -> Result<()> {
        let (mut tx, _) = self.redefining(wanted.spec.chain_id).await?;
        let retire = query(
            "WITH applied AS (UPDATE networks SET configs = array_remove(configs, $3) || $3 WHERE chain_id = $1),
                  unused AS (DELETE FROM definitions WHERE digest NOT IN (SELECT definition FROM contracts))
             UPDATE contracts SET retired = true WHERE chain_id = $1 AND NOT retired AND name <> ALL($2) RETURNING name",
        )
        .bind(int(wanted.spec.chain_id.0))
        .bind(wanted.contracts.iter().map(|it| it.name.as_str()).collect::<Vec<_>>())
        .bind(wanted.digest());
        for row in retire.fetch_all(&mut *tx).await? {
            let name: Name = row.read("name")?;
            tracing::warn!(network = %wanted.spec.name, "contract `{name}` is not in the config, so it is no longer followed; its rows stay");
        }
        revise(&mut tx, wanted.spec.chain_id).await?;
        Ok(tx.commit().await?)
    }

    /// Notes what a network's start was at the upgrade from the first release, unless that is known.
    pub async fn note_configured_start(
        &self,
        network: &Name,
        start: ConfiguredStart,
    ) -> Result<(), StoreError> {
        let update = query(
            "UPDATE networks SET configured_start = $2 WHERE name = $1 AND configured_start IS NULL",
        );
        Ok(self.execute(update.bind(network.as_str()).bind(start.to_string())).await?)
    }

    /// Takes `entries` out of a network's `index`, and deletes their rows. Its blocks wait meanwhile.
    pub async fn drop_from_index(
        &self,
        chain_id: ChainId,
        entries: &[&str],
    ) -> Result<(), StoreError> {
        port(async {
            let (mut tx, StoredNetwork { spec, .. }) = self.redefining(chain_id).await?;
            let mut kept = spec.index.entries.clone();
            kept.retain(|entry| !entries.contains(entry));
            let index = IndexSettings::new(&kept, spec.index.large_transfer_threshold);
            if index.has(ACCOUNTS) && !index.has("transactions") {
                let why = "`accounts` counts over `transactions`; drop that too";
                return Err(StoreError::Refused(why.into()).into());
            }
            for table in spec.index.names().into_iter().filter(|it| !index.names().contains(it)) {
                let delete = format!(
                    "WITH start AS (DELETE FROM table_starts WHERE chain_id = $1 AND name = $2)
                     DELETE FROM {} WHERE chain_id = $1",
                    quoted(table)
                );
                query(AssertSqlSafe(delete))
                    .bind(int(chain_id.0))
                    .bind(table)
                    .execute(&mut *tx)
                    .await?;
                gaps::forget(&mut tx, chain_id, (table, false), None).await?;
            }
            if !index.needs_bodies() {
                coverage::leave_out_old_blocks(&mut tx, chain_id).await?;
            }
            let update = query("UPDATE networks SET indexed_tables = $2 WHERE chain_id = $1");
            update.bind(int(chain_id.0)).bind(&index.entries).execute(&mut *tx).await?;
            revise(&mut tx, chain_id).await?;
            supersede_configs(&mut tx, chain_id).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}
