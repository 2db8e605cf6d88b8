//! Applying a config to the store: what it adds is recorded, and what it takes away is refused.

mod removal;
mod retirement;

use prism_domain::{
    ChainId, Name,
    internal::{
        ConfiguredStart, Contract, NetworkPlan, NewGap, Registration, StoredNetwork, plan_network,
        plan_unused_network,
    },
    ports::StoreError,
};

use crate::{
    Database,
    chain::coverage,
    contracts::Verdict,
    gaps,
    networks::{lock_history, lock_network, read_networks},
    precedence::{ConfigAge, Configs, record_config},
    sql::{Result, Tx, int, query},
};

const STORED_WINS: &str = "other instances run, so the stored definition wins";

/// What registering would do.
struct Rehearsal<'a> {
    /// The contracts that it would write.
    changed: Vec<&'a Contract>,
    /// What it would take away.
    refusals: Vec<String>,
}

impl Rehearsal<'_> {
    fn allow(&self) -> Result<(), StoreError> {
        match self.refusals.is_empty() {
            true => Ok(()),
            false => Err(StoreError::Refused(self.refusals.join("\n"))),
        }
    }
}

/// What a config may do to the store.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Authority {
    /// All that is an addition. It becomes the newest.
    Full,
    /// Add tables, rows and contracts, and replace nothing.
    AddsOnly,
}

async fn plan(tx: &mut Tx, wanted: &Registration, stored: &StoredNetwork) -> Result<NetworkPlan> {
    if stored.is_unused() {
        return Ok(plan_unused_network(wanted, stored));
    }
    Ok(plan_network(wanted, stored, coverage::blocks_from(tx, stored).await?))
}

/// What a network's first config has is as old as its streams, so they owe nothing for it.
fn drop_if_original(
    gaps: &mut Vec<NewGap>,
    wanted: &Registration,
    stored: &StoredNetwork,
    configs: &Configs,
) {
    if stored.is_unused() && configs.has_none_but(&wanted.digest) {
        gaps.retain(|gap| !gap.is_first);
    }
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

    /// Refuses as registering would if this were the only instance, and writes nothing.
    pub async fn preflight(&self, wanted: &Registration) -> Result<(), StoreError> {
        self.rehearse(wanted).await?.allow()
    }

    async fn rehearse<'a>(&self, wanted: &'a Registration) -> Result<Rehearsal<'a>> {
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
        Ok(Rehearsal { changed, refusals })
    }

    /// Each contract has a transaction of its own, since the locks of thousands of new tables would
    /// not fit in one. What a crash leaves undone is done by the next start.
    pub(crate) async fn apply(&self, wanted: &Registration) -> Result<()> {
        self.notice_restore().await?;
        let network = &wanted.spec.name;
        loop {
            let mut tx = self.snapshot().await?;
            let configs = Configs::read(&mut tx, wanted.spec.chain_id).await?;
            let age = configs.age(&mut tx, wanted).await?;
            drop(tx);
            let (rehearsal, is_newest) = (self.rehearse(wanted).await?, age == ConfigAge::Newest);
            let yields = match is_newest {
                true => rehearsal.allow().is_err() && self.has_replicas(network).await?,
                false => wanted.is_repeated || self.has_replicas(network).await?,
            };
            let authority = if yields {
                Authority::AddsOnly
            } else {
                rehearsal.allow().map(|()| Authority::Full)?
            };
            if !yields || age != ConfigAge::Obsolete {
                if !self.apply_to_network(wanted, authority, &configs).await? {
                    continue;
                }
                for contract in &rehearsal.changed {
                    self.apply_to_contract(wanted, contract, authority, &configs).await?;
                }
            }
            for why in &rehearsal.refusals {
                tracing::warn!(%network, "{STORED_WINS} for now: {why}");
            }
            if yields && rehearsal.refusals.is_empty() {
                tracing::warn!(%network, "a later config or a reindex has followed this config, and {STORED_WINS} where they differ; to go back, stop the others first");
            }
            return self.settle_retirements(wanted).await;
        }
    }

    async fn apply_to_contract(
        &self,
        wanted: &Registration,
        contract: &Contract,
        authority: Authority,
        configs: &Configs,
    ) -> Result<()> {
        let (network, chain_id) = (&wanted.spec.name, wanted.spec.chain_id);
        let (mut tx, stored) = self.redefining(chain_id).await?;
        match self.judge_contract(&mut tx, contract, &stored, true).await? {
            Verdict::Addition(mut plan, statements) => {
                drop_if_original(&mut plan.gaps, wanted, &stored, configs);
                self.add_to_contract(&mut tx, contract, chain_id, plan, statements).await?
            }
            Verdict::Replacement if authority == Authority::Full => {
                drop(tx);
                self.replace(contract, &stored).await?;
                tx = self.registering().await?;
                record_config(&mut tx, chain_id, &wanted.digest).await?;
            }
            Verdict::Refusal(why) => tracing::warn!(%network, "{STORED_WINS} for now: {why}"),
            Verdict::Replacement | Verdict::Unchanged => {}
        }
        Ok(tx.commit().await?)
    }

    /// Returns false, and does nothing, if `authority` was judged by `configs` that are out of date.
    async fn apply_to_network(
        &self,
        wanted: &Registration,
        authority: Authority,
        configs: &Configs,
    ) -> Result<bool> {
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
        if Configs::read(&mut tx, spec.chain_id).await? != *configs {
            return Ok(false);
        }
        let mut allowed = wanted.clone();
        match authority {
            Authority::Full => record_config(&mut tx, spec.chain_id, &wanted.digest).await?,
            Authority::AddsOnly if configs.is_empty() && stored.is_unused() => {}
            // The plan would replace all that the network has.
            Authority::AddsOnly if stored.is_unused() => return Ok(true),
            Authority::AddsOnly => {
                allowed.spec.index.large_transfer_threshold =
                    stored.spec.index.large_transfer_threshold
            }
        }
        let mut plan = plan(&mut tx, &allowed, &stored).await?;
        drop_if_original(&mut plan.gaps, wanted, &stored, configs);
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
        Ok(true)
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
}
