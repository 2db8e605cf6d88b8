//! The columns of an event's table, and getting there from the table that exists.
//!
//! A table is changed in place, since what users have built on it would not survive a new one.

use prism_domain::internal::Table;

use super::indexes::{index_name, index_names};
use crate::{
    Database,
    rows::sql_columns,
    sql::{ReadColumn, Result, Tx, query, quoted},
};

fn declaration(event: &Table, (name, sql_type): (&str, &str)) -> String {
    let is_nullable = event.columns.iter().any(|it| it.name == name && it.is_nullable);
    let constraint = if is_nullable || name == "block_time" { "" } else { " NOT NULL" };
    format!("{} {sql_type}{constraint}", quoted(name))
}

/// What has to be done to a contract's tables. Working that out writes nothing.
#[derive(Default)]
pub(super) struct Changes {
    pub statements: Vec<String>,
    /// The users' objects that the statements would destroy or fail on, in words.
    pub obstacles: Vec<String>,
}

/// A table as it is stored.
pub(super) struct StoredTable {
    pub name: String,
    /// Its name as SQL.
    pub sql: String,
    /// Each name and type, without the generated columns that a user may have added.
    columns: Vec<(String, String)>,
}

impl StoredTable {
    pub(super) async fn find(tx: &mut Tx, database: &Database, name: &str) -> Result<Option<Self>> {
        let sql = database.in_events(name);
        let select = query(
            "SELECT attname::text AS name, format_type(atttypid, atttypmod) AS type FROM pg_attribute
             WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
             ORDER BY attnum",
        );
        let rows = select.bind(&sql).fetch_all(&mut **tx).await?;
        let columns = rows.iter().map(|row| Ok((row.read("name")?, row.read("type")?)));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        Ok((!columns.is_empty()).then(|| Self { name: name.to_owned(), sql, columns }))
    }

    pub(super) fn has_columns_of(&self, event: &Table) -> bool {
        sql_columns(event).count() == self.columns.len()
            && sql_columns(event)
                .all(|wanted| self.columns.iter().any(|it| (&*it.0, &*it.1) == wanted))
    }

    /// The look-up indexes that prism may have built.
    fn own_indexes(&self) -> Vec<String> {
        self.columns.iter().flat_map(|(column, _)| index_names(&self.name, column)).collect()
    }

    /// What users have built on `column`, or on any part of the table.
    async fn dependents(&self, tx: &mut Tx, column: Option<&str>) -> Result<Vec<Dependent>> {
        let select = query(
            "SELECT DISTINCT coalesce(i.relkind = 'i', false) AS is_index,
                    CASE WHEN r.rulename = '_RETURN' THEN pg_describe_object(refclassid, r.ev_class, 0)
                         ELSE pg_describe_object(classid, objid, 0) END AS description
             FROM pg_depend
             LEFT JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
             LEFT JOIN pg_class i ON classid = 'pg_class'::regclass AND i.oid = objid
             LEFT JOIN pg_constraint c ON classid = 'pg_constraint'::regclass AND c.oid = objid
             LEFT JOIN pg_attribute a ON attrelid = refobjid AND attnum = refobjsubid
             WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::regclass AND deptype IN ('n', 'a')
               AND ($2::text IS NULL OR attname::text = $2)
               AND coalesce(c.contype NOT IN ('p', 'n'), true)
               AND coalesce(i.relname::text <> ALL($3), true)
             ORDER BY description",
        );
        let select = select.bind(&self.sql).bind(column).bind(self.own_indexes());
        let rows = select.fetch_all(&mut **tx).await?;
        rows.iter()
            .map(|row| {
                Ok(Dependent {
                    description: row.read("description")?,
                    is_index: row.read("is_index")?,
                })
            })
            .collect()
    }
}

struct Dependent {
    description: String,
    is_index: bool,
}

impl Changes {
    pub(super) fn create(&mut self, database: &Database, event: &Table) {
        self.statements.push(format!(
            "CREATE TABLE {} ({}, CONSTRAINT {} PRIMARY KEY (chain_id, {}))",
            database.sql_name(event),
            sql_columns(event).map(|it| declaration(event, it)).collect::<Vec<_>>().join(", "),
            quoted(&index_name(&event.name, "")),
            event.key().join(", "),
        ));
    }

    pub(super) async fn remove(&mut self, tx: &mut Tx, table: &StoredTable) -> Result<()> {
        let dependents = table.dependents(tx, None).await?;
        self.note(dependents, &format!("the table {}, which would go", table.sql));
        self.statements.push(format!("DROP TABLE {}", table.sql));
        Ok(())
    }

    /// Empties `table`, and gives it the columns of `event`.
    pub(super) async fn reset(
        &mut self,
        tx: &mut Tx,
        database: &Database,
        table: &StoredTable,
        event: &Table,
    ) -> Result<()> {
        let sql = &table.sql;
        // They would slow the backfill down, and are built again after it.
        let indexes: Vec<_> = table.own_indexes().iter().map(|it| database.in_events(it)).collect();
        self.statements.push(format!("DROP INDEX IF EXISTS {}", indexes.join(", ")));
        self.statements.push(format!("TRUNCATE {sql}"));

        for (name, stored_type) in &table.columns {
            let (column, wanted) = (quoted(name), sql_columns(event).find(|(it, _)| it == name));
            if wanted.is_some_and(|(_, sql_type)| sql_type == stored_type) {
                continue;
            }
            let mut dependents = table.dependents(tx, Some(name)).await?;
            let (change, fate) = match wanted {
                Some((_, sql_type)) => {
                    // PostgreSQL rebuilds an index for the new type.
                    dependents.retain(|dependent| !dependent.is_index);
                    (format!("ALTER {column} TYPE {sql_type} USING NULL"), "change its type")
                }
                None => (format!("DROP {column}"), "go"),
            };
            self.note(dependents, &format!("the column {column} of {sql}, which would {fate}"));
            self.statements.push(format!("ALTER TABLE {sql} {change}"));
        }
        for column in sql_columns(event) {
            if !table.columns.iter().any(|(name, _)| name == column.0) {
                self.statements
                    .push(format!("ALTER TABLE {sql} ADD {}", declaration(event, column)));
            }
        }
        // It may have been a parameter's.
        for column in event.columns.iter().filter(|column| column.is_nullable) {
            self.statements
                .push(format!("ALTER TABLE {sql} ALTER {} DROP NOT NULL", quoted(&column.name)));
        }
        Ok(())
    }

    fn note(&mut self, dependents: Vec<Dependent>, target: &str) {
        let describe = |it: Dependent| format!("{} depends on {target}", it.description);
        self.obstacles.extend(dependents.into_iter().map(describe));
    }
}
