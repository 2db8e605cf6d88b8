//! Which stored contracts are followed: those of the newest config, and of any running instance's.

use prism_domain::{
    Name,
    internal::{Checkpoint, Registration},
};
use sqlx::{AssertSqlSafe, postgres::PgRow};

use crate::{
    Database,
    contracts::Verdict,
    gaps,
    leases::is_replica,
    networks::revise,
    sql::{ReadColumn, Result, Tx, int, query},
};

impl Database {
    /// The contracts that are out of step with this instance's config.
    async fn unsettled(&self, tx: &mut Tx, wanted: &Registration) -> Result<Vec<PgRow>> {
        let select = query(AssertSqlSafe(format!(
            "SELECT * FROM (
                 SELECT c.name, is_own, wanted_by,
                        is_own AND retired AND definition IN (SELECT digest FROM definitions) AS is_missed,
                        NOT (is_own OR retired OR wanted_by && ARRAY(SELECT id FROM instances WHERE {}))
                          AND configs[cardinality(configs)] IS NOT DISTINCT FROM $5 AS is_unwanted
                 FROM contracts c JOIN networks USING (chain_id), LATERAL (SELECT c.name = ANY($2)) own (is_own)
                 WHERE chain_id = $1
             ) judged WHERE is_missed OR is_unwanted OR is_own <> ($3 = ANY(wanted_by))",
            is_replica("$3", "$4")
        )))
        .bind(int(wanted.spec.chain_id.0))
        .bind(wanted.contracts.iter().map(|it| it.name.as_str()).collect::<Vec<_>>())
        .bind(int(self.instance.0))
        .bind(wanted.spec.name.as_str())
        .bind(&wanted.digest);
        Ok(select.fetch_all(&mut **tx).await?)
    }

    pub(crate) async fn settle_retirements(&self, wanted: &Registration) -> Result<()> {
        if self.unsettled(&mut self.snapshot().await?, wanted).await?.is_empty() {
            return Ok(());
        }
        let chain_id = wanted.spec.chain_id;
        let (mut tx, network) = self.redefining(chain_id).await?;
        let (checkpoints, mut retired) = (self.checkpoints(&mut tx, chain_id).await?, Vec::new());
        for row in self.unsettled(&mut tx, wanted).await? {
            let (name, is_unwanted): (Name, bool) = (row.read("name")?, row.read("is_unwanted")?);
            // The oldest are forgotten. One that still runs enters itself again.
            query(
                "UPDATE contracts
                 SET wanted_by = (CASE WHEN $4 THEN ARRAY[$3] END || array_remove(wanted_by, $3))[:100], retired = retired OR $5
                 WHERE chain_id = $1 AND name = $2",
            )
            .bind(int(chain_id.0))
            .bind(name.as_str())
            .bind(int(self.instance.0))
            .bind(row.read::<bool>("is_own")?)
            .bind(is_unwanted)
            .execute(&mut *tx)
            .await?;
            // As it is stored, since the config may be an older one.
            if row.read("is_missed")?
                && let Some(Checkpoint { definition: Some(contract), .. }) =
                    Checkpoint::find(&checkpoints, &name)
                && let Verdict::Addition(plan, statements) =
                    self.judge_contract(&mut tx, contract, &network, true).await?
            {
                self.add_to_contract(&mut tx, contract, chain_id, plan, statements).await?;
            }
            if is_unwanted && let Some(contract) = Checkpoint::find(&checkpoints, &name) {
                gaps::retire(&mut tx, chain_id, contract).await?;
                retired.push(name);
            }
        }
        if !retired.is_empty() {
            revise(&mut tx, chain_id).await?;
        }
        tx.commit().await?;
        for name in retired {
            tracing::warn!(network = %wanted.spec.name, "contract `{name}` is not in the config, so it is no longer followed; its rows stay");
        }
        Ok(())
    }
}
