//! A column as SQL has it, and its values as the API's text.

use prism_domain::internal::{BLOCK_NUMBER, BLOCK_TIME, Column, ColumnType, Table};

use crate::{
    rows::sql_type,
    sql::{TIME, quoted, spelled},
};

#[derive(Clone)]
pub(super) struct SqlColumn {
    pub name: String,
    pub sql_type: String,
    pub is_nullable: bool,
}

impl SqlColumn {
    /// Those of a table that is not derived.
    pub(super) fn all_of(table: &Table) -> Vec<Self> {
        let new = |name: &str, sql_type: &str, is_nullable| Self {
            name: name.to_owned(),
            sql_type: sql_type.to_owned(),
            is_nullable,
        };
        // A value is compared as it is given, and not cut to its column's width.
        let own = |Column { name, kind, is_nullable, .. }: &Column| match kind {
            ColumnType::Integer => new(name, "bigint", *is_nullable),
            ColumnType::Numeric => new(name, "numeric", *is_nullable),
            kind => new(name, sql_type(*kind), *is_nullable),
        };
        let shared = [new(BLOCK_NUMBER, "bigint", false), new(BLOCK_TIME, TIME, true)];
        let shared = shared.into_iter().filter(|_| table.has_blocks());
        shared.chain(table.columns.iter().map(own)).collect()
    }

    /// It, in the table called `t`.
    pub(super) fn sql(&self) -> String {
        format!("t.{}", quoted(&self.name))
    }

    /// Its value as text.
    pub(super) fn spelled(&self) -> String {
        spelled(&self.sql(), &self.sql_type)
    }

    /// The reverse, for SQL of type `text`.
    pub(super) fn parse(&self, text: &str) -> String {
        match &*self.sql_type {
            "bytea" => format!("decode(regexp_replace({text}, '^0[xX]', ''), 'hex')"),
            sql_type => format!("{text}::{sql_type}"),
        }
    }
}
