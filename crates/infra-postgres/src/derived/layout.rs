//! A definition with the types that PostgreSQL has found for it, and the SQL that follows from it.
//!
//! That SQL calls the query's values `i0`, `i1` and so on, and the table's `c0`, `c1` and so on.

use std::{fmt, ops::Range, sync::Arc};

use prism_domain::{
    BlockNumber, ChainId,
    internal::{Column, ColumnType, Function, Origin, SourceNames, Table},
};
use serde::{Deserialize, Serialize};

use super::list;
use crate::sql::{FromColumn, int, quoted};

/// A derived table that is ready to be built. Its JSON is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub(super) name: String,
    /// As PostgreSQL prints it, so that its spelling doesn't matter.
    pub(super) query: String,
    pub(super) sources: SourceNames,
    /// The first is `block_number`.
    pub(super) inputs: Vec<Input>,
    /// The inputs that `first` and `last` go by.
    pub(super) order: Vec<usize>,
    /// Those of the key come first.
    pub(super) outputs: Vec<Output>,
    pub(super) indexes: Vec<Vec<String>>,
    /// Whether a block's rows may depend on other blocks, as far as the plan shows.
    pub(super) has_join: bool,
    /// The config's word that they don't. A change of it needs no new build.
    #[serde(skip)]
    pub(super) same_block: bool,
}

/// A value that is taken from each of the query's rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Input {
    pub expression: String,
    pub sql_type: String,
}

/// A column of the table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Output {
    pub name: String,
    pub sql_type: String,
    /// For `count(*)`, the block's number.
    pub input: usize,
    /// `None` in the key.
    pub function: Option<Function>,
}

impl FromColumn for Layout {
    type Raw = String;

    fn convert(raw: String) -> Option<Self> {
        serde_json::from_str(&raw).ok()
    }
}

impl Output {
    /// Its value over a group of inputs.
    pub(super) fn aggregate(&self, order: &[usize]) -> String {
        let input = self.input;
        // The value itself breaks ties, so that they don't depend on the plan.
        let by = |way| list(order.iter().chain([&input]).map(|at| format!("i{at} {way}")));
        match self.function {
            None => format!("i{input}"),
            Some(Function::Sum) => format!("sum(i{input})"),
            Some(Function::Count) => format!("count(i{input})"),
            Some(Function::Min) => format!("min(i{input})"),
            Some(Function::Max) => format!("max(i{input})"),
            Some(Function::First) => format!("(array_agg(i{input} ORDER BY {}))[1]", by("ASC")),
            Some(Function::Last) => format!("(array_agg(i{input} ORDER BY {}))[1]", by("DESC")),
        }
    }

    /// Its value over a group of one.
    pub(super) fn of_one(&self) -> String {
        match self.function {
            Some(Function::Count) => format!("num_nonnulls(i{})", self.input),
            _ => format!("i{}", self.input),
        }
    }

    /// Its value from the `old` one, and that of later blocks.
    pub(super) fn merge(&self, old: &str, new: &str) -> String {
        match self.function {
            None | Some(Function::First) => old.to_owned(),
            Some(Function::Last) => new.to_owned(),
            Some(Function::Sum | Function::Count) => {
                format!("coalesce({old} + {new}, {old}, {new})")
            }
            Some(Function::Min) => format!("least({old}, {new})"),
            Some(Function::Max) => format!("greatest({old}, {new})"),
        }
    }

    pub(super) fn kind(&self) -> ColumnType {
        match &*self.sql_type {
            "boolean" => ColumnType::Boolean,
            "smallint" | "integer" | "bigint" => ColumnType::BigInteger,
            "numeric" => ColumnType::Decimal,
            "bytea" => ColumnType::Bytes,
            "jsonb" => ColumnType::Json,
            _ => ColumnType::Text,
        }
    }
}

impl Layout {
    /// Its entry in the catalog.
    pub fn table(&self) -> Arc<Table> {
        let column = |output: &Output| Column {
            name: output.name.clone(),
            kind: output.kind(),
            is_nullable: output.function != Some(Function::Count),
            is_key: output.function.is_none(),
            is_indexed: self.indexes.iter().any(|index| index.first() == Some(&output.name)),
            role: None,
        };
        let origin = Origin::Derived { indexes: self.indexes.clone() };
        Arc::new(Table {
            name: self.name.clone(),
            columns: self.outputs.iter().map(column).collect(),
            origin,
        })
    }

    /// What its author may have overlooked.
    pub fn warning(&self) -> Option<String> {
        let is_ordered = self
            .outputs
            .iter()
            .any(|it| matches!(it.function, Some(Function::First | Function::Last)));
        let has_only_blocks = self.sources.contracts.is_empty()
            && self.sources.built_in.iter().all(|it| it == "blocks");
        (is_ordered && self.order.len() == 1 && !has_only_blocks).then(|| {
            format!("`first` and `last` of `{}` can't tell the rows of one block apart; have its query give `tx_index` and `log_index`", self.name)
        })
    }

    pub(super) fn key(&self) -> &[Output] {
        &self.outputs[..self.outputs.partition_point(|output| output.function.is_none())]
    }

    /// Each column's position and quoted name.
    pub(super) fn columns(&self) -> impl Iterator<Item = (usize, String)> + Clone {
        self.outputs.iter().map(|output| quoted(&output.name)).enumerate()
    }

    /// What `CREATE TABLE` has in its brackets.
    pub(super) fn declaration(&self) -> String {
        let own = self.outputs.iter().map(|it| format!("{} {}", quoted(&it.name), it.sql_type));
        format!("chain_id bigint NOT NULL, {}", list(own))
    }

    /// What follows the table in `CREATE INDEX`. `chain_id` is last, since a partition has only one.
    pub(super) fn key_index(&self) -> String {
        format!(
            "({})",
            list(self.key().iter().map(|it| quoted(&it.name)).chain(["chain_id".into()]))
        )
    }

    /// The same for each of the others.
    pub(super) fn other_indexes(&self) -> Vec<String> {
        let columns = |order: &Vec<&str>| format!("({})", list(order.iter().map(|it| quoted(it))));
        self.table().orders()[1..].iter().map(columns).collect()
    }

    /// A query for the inputs of `blocks`.
    pub(super) fn select_inputs(&self, chain_id: ChainId, blocks: &Range<BlockNumber>) -> String {
        let inputs =
            self.inputs.iter().enumerate().map(|(at, it)| format!("({}) AS i{at}", it.expression));
        format!(
            "SELECT {} FROM ({}) q WHERE chain_id = {} AND block_number >= {} AND block_number < {}",
            list(inputs),
            self.query,
            int(chain_id.0),
            int(blocks.start),
            int(blocks.end),
        )
    }

    /// A query for the rows that `inputs`, a query, gives by itself.
    pub(super) fn select_grouped(&self, inputs: &str) -> String {
        let outputs = self
            .outputs
            .iter()
            .enumerate()
            .map(|(at, it)| format!("{} AS c{at}", it.aggregate(&self.order)));
        let grouping = match self.key().len() {
            0 => "HAVING count(*) > 0".to_owned(),
            // In the order of the key's index, the rows take half the time to merge.
            columns => {
                format!("GROUP BY {0} ORDER BY {0}", list((1..=columns).map(|at| at.to_string())))
            }
        };
        format!("SELECT {} FROM ({inputs}) inputs {grouping}", list(outputs))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.outputs.iter().map(|it| format!("{} {}", it.name, it.sql_type));
        write!(f, "`{}` has {}", self.name, list(columns))
    }
}
