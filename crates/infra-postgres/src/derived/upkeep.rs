//! Giving each table the builds that its definition and its sources call for.

use prism_domain::{BlockNumber, internal::BuildId};

use super::{
    Layout, PgDerived,
    build::{Build, run, select_builds},
    promotion::BRIEF_WAIT,
};
use crate::{
    Database,
    networks::{lock_history, read_network},
    sql::{ReadColumn, Result, Tx, int, query},
};

/// What the network has of the wanted definition's sources.
pub(super) struct Sources {
    signature: String,
    pub first_block: BlockNumber,
    pub is_filling: bool,
}

/// One table on one network.
pub(super) struct TableState {
    pub wanted: Layout,
    pub same_block: bool,
    wanted_id: u64,
    live_id: u64,
    pub is_followed: bool,
    is_indexed: bool,
    /// Whether a user has dropped it.
    pub is_missing: bool,
    pub error: Option<String>,
    /// Whether its new definition is stuck on some network, and so can't be given to readers.
    pub is_held_back: bool,
    pub sources: Option<Sources>,
    builds: Vec<Build>,
}

enum Chore<'a> {
    Recreate,
    Start(&'a Sources),
    Promote,
    Discard(&'a Build),
}

impl TableState {
    pub(super) fn live(&self) -> Option<&Build> {
        self.builds.iter().find(|build| build.is_live)
    }

    /// The build that is, or is to become, the live one.
    pub(super) fn target(&self) -> Option<&Build> {
        let signature = &self.sources.as_ref()?.signature;
        let fitting = self
            .builds
            .iter()
            .filter(|it| (it.layout_id, &it.signature) == (self.wanted_id, signature));
        fitting.max_by_key(|build| build.is_live)
    }

    /// Where a build would begin. One that replaces no totals, and needs no earlier block, makes do
    /// with the blocks that are left.
    pub(super) fn first_block(&self, pruned_before: BlockNumber) -> Option<BlockNumber> {
        let has_totals = self.live().is_some_and(|it| !it.blocks.is_empty());
        let needs_all = has_totals || self.wanted.has_join && !self.same_block;
        Some(self.sources.as_ref()?.first_block.max(if needs_all { 0 } else { pruned_before }))
    }

    fn chore(&self) -> Option<Chore<'_>> {
        let target = self.target();
        let is_needless = |it: &&Build| {
            !it.is_live && (!self.is_followed || Some(it.id) != target.map(|it| it.id))
        };
        let discard = self.builds.iter().find(is_needless).map(Chore::Discard);
        match (target, &self.sources) {
            _ if self.is_missing => Some(Chore::Recreate),
            _ if !self.is_followed => discard,
            (None, Some(sources)) if !sources.is_filling => Some(Chore::Start(sources)),
            (Some(it), _) if it.is_ready && !(it.is_live && self.is_indexed) => {
                discard.or(Some(Chore::Promote))
            }
            _ => discard,
        }
    }
}

impl PgDerived {
    pub(super) async fn table_states(&self, tx: &mut Tx) -> Result<Vec<TableState>> {
        let select = query(
            "SELECT t.*, l.layout, n.name = ANY(t.networks) AS is_followed, s.signature, s.first_block, s.is_filling,
                    live <> wanted AND EXISTS (SELECT FROM derived_builds b WHERE b.layout = wanted AND is_stuck) AS is_held_back,
                    NOT EXISTS (SELECT FROM pg_class JOIN pg_namespace ns ON ns.oid = relnamespace
                                WHERE (nspname, relname) = ($2::name, t.name::name)) AS is_missing
             FROM derived_tables t JOIN derived_layouts l ON l.id = t.wanted JOIN networks n ON n.chain_id = $1
             LEFT JOIN derived_sources s ON (s.layout, s.chain_id) = (t.wanted, $1) ORDER BY t.name",
        );
        let any = query("SELECT FROM derived_tables LIMIT 1").fetch_optional(&mut **tx).await?;
        if any.is_none() {
            return Ok(Vec::new());
        }
        let chain_id = int(self.chain_id.0);
        let tables = select
            .bind(chain_id)
            .bind(self.database.side_schema("derived"))
            .fetch_all(&mut **tx)
            .await?;
        let builds = query(select_builds!("WHERE chain_id = $1"))
            .bind(chain_id)
            .fetch_all(&mut **tx)
            .await?;
        let mut builds =
            builds.iter().map(|row| self.database.build(row)).collect::<Result<Vec<_>>>()?;
        let state = |row: &sqlx::postgres::PgRow| {
            let wanted: Layout = row.read("layout")?;
            let sources = |signature| -> Result<_> {
                Ok(Sources {
                    signature,
                    first_block: row.read("first_block")?,
                    is_filling: row.read("is_filling")?,
                })
            };
            Ok(TableState {
                same_block: row.read("same_block")?,
                wanted_id: row.read("wanted")?,
                live_id: row.read("live")?,
                is_followed: row.read("is_followed")?,
                is_indexed: row.read("is_indexed")?,
                is_missing: row.read("is_missing")?,
                error: row.read("error")?,
                is_held_back: row.read("is_held_back")?,
                sources: row.read::<Option<String>>("signature")?.map(sources).transpose()?,
                builds: builds.extract_if(.., |build| build.layout.name == wanted.name).collect(),
                wanted,
            })
        };
        tables.iter().map(state).collect()
    }

    pub(super) async fn keep_up(&self) -> Result<Vec<(BuildId, String)>> {
        let mut tables = self.table_states(&mut self.database.snapshot().await?).await?;
        if tables.iter().any(|it| it.chore().is_some()) {
            for table in &tables {
                let name = &table.wanted.name;
                let outcome = match table.chore() {
                    None => continue,
                    Some(Chore::Promote) => self.database.promote(name, None).await,
                    Some(_) => self.rearrange(name).await,
                };
                self.database.note_upkeep(name, outcome).await?;
            }
            tables = self.table_states(&mut self.database.snapshot().await?).await?;
        }
        let followed = tables.iter().filter(|it| it.is_followed && !it.is_missing);
        let builds = followed
            .flat_map(|it| it.live().into_iter().chain(it.target().filter(|it| !it.is_live)));
        Ok(builds.map(|build| (build.id, build.layout.name.clone())).collect())
    }

    async fn rearrange(&self, name: &str) -> Result<()> {
        let mut tx = self.database.write().await?;
        // A rollback that is under way would not know of a new build.
        lock_history(&mut tx, self.chain_id).await?;
        run(&mut tx, [BRIEF_WAIT.into()]).await?;
        query("SELECT FROM derived_tables WHERE name = $1 FOR UPDATE")
            .bind(name)
            .execute(&mut *tx)
            .await?;
        let tables = self.table_states(&mut tx).await?;
        let Some(table) = tables.iter().find(|it| it.wanted.name == name) else {
            return Ok(());
        };
        match table.chore() {
            Some(Chore::Recreate) => self.recreate(&mut tx, table).await?,
            Some(Chore::Start(sources)) => self.start(&mut tx, table, sources).await?,
            Some(Chore::Discard(build)) => run(&mut tx, build.delete()).await?,
            Some(Chore::Promote) | None => {}
        }
        Ok(tx.commit().await?)
    }

    /// A table that no config has is forgotten.
    async fn recreate(&self, tx: &mut Tx, TableState { wanted, .. }: &TableState) -> Result<()> {
        for build in self.database.builds_of(tx, &wanted.name).await? {
            run(tx, build.delete()).await?;
        }
        let reset = query(
            "WITH forgotten AS (DELETE FROM derived_tables WHERE name = $1 AND networks = '{}')
             UPDATE derived_tables SET live = wanted, is_indexed = false WHERE name = $1 AND networks <> '{}'",
        );
        if reset.bind(&wanted.name).execute(&mut **tx).await?.rows_affected() > 0 {
            Database::ensure_schema(tx, &self.database.side_schema("derived")).await?;
            self.database.create_parent(tx, wanted).await?;
        }
        Ok(())
    }

    /// Where readers have nothing yet, they see the build grow.
    async fn start(&self, tx: &mut Tx, table: &TableState, sources: &Sources) -> Result<()> {
        let is_live = table.live().is_none() && table.live_id == table.wanted_id;
        let pruned_before = read_network(tx, self.chain_id).await?.position.pruned_before;
        let first_block = table.first_block(pruned_before).unwrap_or(sources.first_block);
        if first_block > sources.first_block {
            tracing::warn!(table = %table.wanted.name, chain_id = %self.chain_id, "the blocks before {first_block} are pruned, so this table's totals leave them out");
        }
        let insert = query(
            "INSERT INTO derived_builds (layout, chain_id, signature, first_block, next_block, is_live)
             VALUES ($1, $2, $3, $4, $4, $5) RETURNING *, $6::text AS definition",
        )
        .bind(int(table.wanted_id))
        .bind(int(self.chain_id.0))
        .bind(&sources.signature)
        .bind(int(first_block))
        .bind(is_live)
        .bind(serde_json::json!(table.wanted).to_string());
        let build = self.database.build(&insert.fetch_one(&mut **tx).await?)?;
        tracing::info!(table = %build.layout.name, chain_id = %self.chain_id, "building a derived table from block {}", build.blocks.start);
        let mut statements = build.create();
        if is_live {
            // Attaching would make them under names of its own.
            let indexes =
                self.database.other_indexes(&build).into_iter().filter(|_| table.is_indexed);
            statements.extend(indexes.map(|index| format!("CREATE INDEX {}", index.definition)));
            statements.push(build.attach(&self.database.in_derived(&build.layout.name)));
        }
        run(tx, statements).await
    }
}
