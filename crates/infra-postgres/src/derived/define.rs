//! Recording which derived tables a config has.

use prism_domain::{Name, ports::StoreError};

use super::{Layout, build::run};
use crate::{
    Database,
    sql::{Error, ReadColumn, Result, Tx, int, query, quoted},
};

impl Database {
    /// From now on, `networks` have these derived tables, and keep no other up to date.
    pub async fn define(&self, networks: &[Name], layouts: &[Layout]) -> Result<(), StoreError> {
        self.record_layouts(networks, layouts).await.map_err(Error::refusing_if_lasting)
    }

    async fn record_layouts(&self, networks: &[Name], layouts: &[Layout]) -> Result<()> {
        let (mut tx, networks) =
            (self.write().await?, Vec::from_iter(networks.iter().map(Name::as_str)));
        if !layouts.is_empty() {
            Self::ensure_schema(&mut tx, &self.side_schema("derived")).await?;
        }
        let withdraw = query(
            "UPDATE derived_tables SET networks = ARRAY(SELECT unnest(networks) EXCEPT SELECT unnest($1::text[])), error = NULL",
        );
        withdraw.bind(&networks).execute(&mut *tx).await?;
        for layout in layouts {
            let id = query(
                "WITH known AS (SELECT id FROM derived_layouts WHERE name = $1 AND layout = $2),
                      added AS (INSERT INTO derived_layouts (name, layout, built_in, contracts)
                                SELECT $1, $2, $3, $4 WHERE NOT EXISTS (TABLE known) RETURNING id)
                 TABLE known UNION ALL TABLE added",
            )
            .bind(&layout.name)
            .bind(serde_json::json!(layout).to_string())
            .bind(Vec::from_iter(layout.sources.built_in.iter().map(String::as_str)))
            .bind(Vec::from_iter(layout.sources.contracts.iter().map(String::as_str)));
            let id: u64 = id.fetch_one(&mut *tx).await?.read("id")?;
            // The networks of other configs would never catch up with a new definition.
            let update = query(
                "UPDATE derived_tables SET networks = CASE wanted WHEN $2 THEN networks END || $3, wanted = $2, same_block = $4 WHERE name = $1",
            );
            if update
                .bind(&layout.name)
                .bind(int(id))
                .bind(&networks)
                .bind(layout.same_block)
                .execute(&mut *tx)
                .await?
                .rows_affected()
                == 0
            {
                let insert = query("INSERT INTO derived_tables VALUES ($1, $2, $2, $3, $4)");
                let insert = insert.bind(&layout.name).bind(int(id)).bind(&networks);
                insert.bind(layout.same_block).execute(&mut *tx).await?;
                self.create_parent(&mut tx, layout).await?;
            }
        }
        // What failed in an earlier run gets another try before it is reported.
        query("UPDATE derived_builds SET is_stuck = false WHERE is_stuck")
            .execute(&mut *tx)
            .await?;
        Ok(tx.commit().await?)
    }

    /// The table that readers have, with no partition yet.
    pub(super) async fn create_parent(&self, tx: &mut Tx, layout: &Layout) -> Result<()> {
        let parent = self.in_derived(&layout.name);
        let create = format!(
            "CREATE TABLE {parent} ({}) PARTITION BY LIST (chain_id)",
            layout.declaration()
        );
        run(tx, [create, self.index_parent_by_key(layout)]).await
    }

    pub(super) fn index_parent_by_key(&self, layout: &Layout) -> String {
        let (name, parent) =
            (quoted(&format!("{}$key", layout.name)), self.in_derived(&layout.name));
        format!("CREATE UNIQUE INDEX {name} ON {parent} {}", layout.key_index())
    }

    pub(super) async fn live_layout(&self, tx: &mut Tx, name: &str) -> Result<Option<Layout>> {
        let select = query(
            "SELECT layout FROM derived_tables t JOIN derived_layouts ON id = live WHERE t.name = $1",
        );
        select.bind(name).fetch_optional(&mut **tx).await?.map(|row| row.read("layout")).transpose()
    }
}
