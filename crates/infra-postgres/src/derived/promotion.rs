//! Giving readers a build that has caught up. Their table itself stays, with its views and grants.

use prism_domain::{ChainId, internal::BuildId, ports::StoreError};
use sqlx::{AssertSqlSafe, raw_sql};

use super::{
    Layout, PgDerived,
    build::{Build, run},
};
use crate::{
    Database,
    indexes::WantedIndex,
    locks::LOCK_NOT_AVAILABLE,
    sql::{ReadColumn, Result, Tx, int, query, quoted},
};

/// A reader or a backup may have the table, and a rollback must not queue behind the wait for it.
pub(super) const BRIEF_WAIT: &str = "SET LOCAL lock_timeout = '100ms'";

impl PgDerived {
    pub(super) async fn make_ready(&self, id: BuildId) -> Result<()> {
        let database = &self.database;
        let Some(build) = database.read_build(&mut database.snapshot().await?, id).await? else {
            return Ok(());
        };
        let finish = async {
            database.build_missing(database.other_indexes(&build)).await?;
            for index in database.users_indexes(&build).await? {
                // It may be on a column that is to go.
                let _ = database.build_missing(vec![index]).await;
            }
            // Autovacuum may take minutes to come by, and readers are about to.
            let mut tx = database.write().await?;
            run(
                &mut tx,
                [format!(
                    "SET LOCAL default_statistics_target = 10; ANALYZE (SKIP_LOCKED) {}",
                    build.rows
                )],
            )
            .await?;
            tx.commit().await?;
            database.promote(&build.layout.name, Some(id)).await
        };
        let outcome = finish.await;
        database.note_upkeep(&build.layout.name, outcome).await
    }
}

impl Database {
    /// What users have put on the table that `build` is to join. Attaching it would build those
    /// while readers and rollbacks wait.
    async fn users_indexes(&self, build: &Build) -> Result<Vec<WantedIndex>> {
        let select = query(
            "SELECT indexrelid::bigint, substring(pg_get_indexdef(indexrelid) FROM ' USING .*')
             FROM pg_index JOIN pg_class c ON c.oid = indexrelid
             WHERE indrelid = to_regclass($1) AND NOT indisunique AND relname !~ '[$]' AND NOT $2",
        );
        let select = select.bind(self.in_derived(&build.layout.name)).bind(build.is_live);
        let rows = select.fetch_all(&mut *self.snapshot().await?).await?;
        rows.iter()
            .map(|row| Ok(self.index_of(build, row.read_at(0)?, &row.read_at::<String>(1)?)))
            .collect()
    }

    /// Records a failure that will last, for the operator to see.
    pub(super) async fn note_upkeep(&self, name: &str, outcome: Result<()>) -> Result<()> {
        let message = match outcome {
            Ok(()) => None,
            Err(error) if error.has_code(LOCK_NOT_AVAILABLE) => return Ok(()),
            Err(error) => Some(error.lasting_message().map(str::to_owned).ok_or(error)?),
        };
        let update = query(
            "UPDATE derived_tables SET error = $2 WHERE name = $1 AND error IS DISTINCT FROM $2",
        );
        match (
            self.execute_or_conflict(update.bind(name).bind(&message))
                .await
                .map_err(StoreError::from),
            message,
        ) {
            (Ok(()), Some(message)) => {
                tracing::warn!(table = %name, "a derived table can't be replaced: {message}")
            }
            (Ok(()) | Err(StoreError::Conflict), _) => {}
            (Err(error), _) => return Err(error.into()),
        }
        Ok(())
    }

    /// Notes that a build is `ready`, and makes live those that can be. A new definition waits
    /// for all its networks, since they share the table's columns.
    pub(super) async fn promote(&self, name: &str, ready: Option<BuildId>) -> Result<()> {
        let mut tx = self.write().await?;
        let select = query("SELECT * FROM derived_tables WHERE name = $1 FOR UPDATE").bind(name);
        let Some(table) = select.fetch_optional(&mut *tx).await? else { return Ok(()) };
        let mut builds = self.builds_of(&mut tx, name).await?;
        if let Some(build) = builds.iter_mut().find(|build| Some(build.id) == ready) {
            build.is_ready = true;
            run(
                &mut tx,
                [format!("UPDATE derived_builds SET is_ready = true WHERE id = {}", build.id.0)],
            )
            .await?;
        }
        let (wanted, live): (u64, u64) = (table.read("wanted")?, table.read("live")?);
        let select = query(
            "SELECT chain_id, signature FROM derived_sources JOIN networks USING (chain_id) WHERE layout = $1 AND name = ANY($2)",
        );
        let select = select.bind(int(wanted)).bind(table.read::<Vec<String>>("networks")?);
        let (mut successors, mut lacks_one) = (Vec::new(), false);
        for row in select.fetch_all(&mut *tx).await? {
            let fit: (ChainId, &String, u64) =
                (row.read("chain_id")?, &row.read("signature")?, wanted);
            let fitting =
                builds.iter().filter(|it| (it.chain_id, &it.signature, it.layout_id) == fit);
            match fitting.max_by_key(|it| it.is_live).filter(|it| it.is_ready) {
                Some(build) => successors.extend((!build.is_live).then_some(build)),
                None => lacks_one = true,
            }
        }
        // With no successor, no config has the table any longer.
        lacks_one |= wanted != live && successors.is_empty();
        let mut statements = Vec::new();
        if wanted == live || !lacks_one {
            statements = self.swap(&mut tx, name, &builds, &successors, wanted != live).await?;
        }
        let layout =
            builds.iter().find(|build| build.layout_id == wanted).map(|build| &build.layout);
        if let Some(layout) = layout
            .filter(|_| !lacks_one && (wanted != live || !table.read("is_indexed").unwrap_or(true)))
        {
            // Every partition has them by now, so this only ties those together.
            let parent = self.in_derived(name);
            let index = |(at, columns)| {
                format!("CREATE INDEX {} ON {parent} {columns}", quoted(&format!("{name}$by{at}")))
            };
            statements.extend(layout.other_indexes().into_iter().enumerate().map(index));
            statements.push(format!(
                "UPDATE derived_tables SET live = wanted, is_indexed = true WHERE wanted = {wanted}"
            ));
        }
        // If they fail, the build is ready all the same.
        run(&mut tx, [format!("SAVEPOINT promoting; {BRIEF_WAIT}")]).await?;
        let outcome = raw_sql(AssertSqlSafe(statements.join(";"))).execute(&mut *tx).await;
        if outcome.is_err() {
            run(&mut tx, ["ROLLBACK TO SAVEPOINT promoting".into()]).await?;
        }
        tx.commit().await?;
        outcome?;
        if !successors.is_empty() && (wanted == live || !lacks_one) {
            tracing::info!(table = %name, "a derived table has caught up, and readers have it now");
        }
        Ok(())
    }

    /// The statements that put `successors` in the place of their networks' live builds, or of all
    /// if the table `is_redefined`.
    async fn swap(
        &self,
        tx: &mut Tx,
        name: &str,
        builds: &[Build],
        successors: &[&Build],
        is_redefined: bool,
    ) -> Result<Vec<String>> {
        let Some(first) = successors.first() else { return Ok(Vec::new()) };
        let parent = self.in_derived(name);
        let mut statements = vec![format!("LOCK TABLE {parent} IN ACCESS EXCLUSIVE MODE")];
        let is_replaced = |it: &&Build| {
            it.is_live && (is_redefined || successors.iter().any(|new| new.chain_id == it.chain_id))
        };
        statements.extend(builds.iter().filter(is_replaced).flat_map(Build::delete));
        if let (true, Some(old)) = (is_redefined, self.live_layout(tx, name).await?) {
            statements.extend(self.reshape(&old, &first.layout));
        }
        for build in successors {
            statements.push(build.attach(&parent));
            statements.push(format!(
                "UPDATE derived_builds SET is_live = true WHERE id = {}",
                build.id.0
            ));
        }
        Ok(statements)
    }

    /// For a table with no partitions.
    fn reshape(&self, old: &Layout, new: &Layout) -> Vec<String> {
        let (name, parent) = (&new.name, self.in_derived(&new.name));
        let indexes = (0..old.indexes.len())
            .map(|at| format!("{name}$by{at}"))
            .chain([format!("{name}$key")]);
        let mut statements = Vec::from_iter(
            indexes.map(|it| format!("DROP INDEX IF EXISTS {}", self.in_derived(&it))),
        );
        let only_in = |these: &Layout, those: &Layout| {
            let columns = these.outputs.iter().filter(|own| {
                !those
                    .outputs
                    .iter()
                    .any(|it| (&it.name, &it.sql_type) == (&own.name, &own.sql_type))
            });
            Vec::from_iter(columns.map(|it| (quoted(&it.name), it.sql_type.clone())))
        };
        statements.extend(
            only_in(old, new)
                .into_iter()
                .map(|(column, _)| format!("ALTER TABLE {parent} DROP {column}")),
        );
        statements.extend(
            only_in(new, old)
                .into_iter()
                .map(|(column, sql_type)| format!("ALTER TABLE {parent} ADD {column} {sql_type}")),
        );
        statements.push(self.index_parent_by_key(new));
        statements
    }
}
