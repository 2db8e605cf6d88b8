//! The catalog's tables, as GraphQL has them.

use std::{collections::HashSet, sync::Arc};

use prism_domain::internal::{
    ACCOUNTS_TABLE, BLOCK_NUMBER, BLOCK_TIME, BUILT_IN, ColumnType, IndexSettings, Origin,
    RAW_LOGS, Role, TOKENS, Table,
};

use super::names::{Names, capitalized, lower_camel};
use crate::{Api, rest::built_in};

/// The types that every schema has.
const FIXED_TYPES: &str = "Query PageInfo Direction Long JSON Int Float String Boolean ID Mutation Subscription \
    BooleanFilter LongFilter DecimalFilter HexFilter StringFilter FinalizedFilter";

/// A table that a row leads to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Relation {
    Block,
    Transaction,
    Token,
}

impl Relation {
    pub(super) fn target(self) -> Arc<Table> {
        match self {
            Self::Block => built_in("blocks"),
            Self::Transaction => built_in("transactions"),
            Self::Token => TOKENS.clone(),
        }
    }
}

/// Where a field's value comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    ChainId,
    BlockNumber,
    BlockTime,
    /// The table's column at this position.
    Column(usize),
    Finalized,
    Confirmations,
    /// With the position of the column that has the target's key, besides the block.
    Related(Relation, Option<usize>),
}

/// A column that rows can be filtered and sorted by.
pub(super) struct Comparable<'a> {
    pub column: &'a str,
    pub kind: ColumnType,
}

/// One table.
pub(super) struct Entity {
    pub table: Arc<Table>,
    /// Its field of `Query`.
    pub field: String,
    pub row_type: String,
    pub page_type: String,
    pub filter_type: String,
    pub order_type: String,
    pub fields: Vec<(String, Meaning)>,
    /// What its filter calls `or` and `and`, which columns may be called too.
    pub or: String,
    pub and: String,
}

/// Whether a network with this `index` fills `table`, if that is a built-in one.
pub(super) fn is_filled(table: &Table, index: &IndexSettings) -> bool {
    match table.origin {
        Origin::BuiltIn { .. } => index.fills(table),
        Origin::Summary { entry } => index.has(entry),
        _ => true,
    }
}

fn relations(table: &Table) -> Vec<(&'static str, Meaning)> {
    let position = |name: &str, kinds: &[ColumnType]| {
        table.columns.iter().position(|it| it.name == name && kinds.contains(&it.kind))
    };
    let token = position("token_address", &[ColumnType::Address, ColumnType::Bytes]);
    let token = token.or(table.column(&Role::Emitter).map(|(at, _)| at));
    let transaction = position("tx_index", &[ColumnType::Integer]).filter(|_| table.has_blocks());
    let all = [
        ("block", Relation::Block, table.has_blocks().then_some(None)),
        ("transaction", Relation::Transaction, transaction.map(Some)),
        ("token", Relation::Token, token.map(Some)),
    ];
    let others = all.into_iter().filter(|(_, relation, _)| *relation.target() != *table);
    others.filter_map(|(name, it, key)| Some((name, Meaning::Related(it, key?)))).collect()
}

impl Entity {
    fn new(table: &Arc<Table>, roots: &mut Names, types: &mut Names, shown: &[Arc<Table>]) -> Self {
        let singular = match table.origin {
            Origin::BuiltIn { kind, .. } => Some(kind),
            Origin::RawLogs | Origin::Summary { .. } => table.name.strip_suffix('s'),
            Origin::Event { .. } | Origin::Derived { .. } => None,
        };
        let mut field = lower_camel(&table.name);
        if roots.has(&field) {
            field = lower_camel(&format!("{}_{}", table.schema().unwrap_or_default(), table.name));
        }
        let field = roots.claim(field);
        let row_type = types.claim(capitalized(&singular.map_or(field.clone(), lower_camel)));
        let [page_type, filter_type, order_type] =
            ["Page", "Where", "OrderBy"].map(|suffix| types.claim(format!("{row_type}{suffix}")));

        let of_blocks = |fields: [(&'static str, Meaning); 2]| {
            fields.into_iter().filter(|_| table.has_blocks())
        };
        let mut meanings = vec![("chain_id", Meaning::ChainId)];
        meanings.extend(of_blocks([
            (BLOCK_NUMBER, Meaning::BlockNumber),
            (BLOCK_TIME, Meaning::BlockTime),
        ]));
        meanings.extend(
            table.columns.iter().enumerate().map(|(at, it)| (&*it.name, Meaning::Column(at))),
        );
        meanings.extend(of_blocks([
            ("finalized", Meaning::Finalized),
            ("confirmations", Meaning::Confirmations),
        ]));
        meanings.extend(relations(table).into_iter().filter(
            |(_, meaning)| matches!(meaning, Meaning::Related(it, _) if shown.contains(&it.target())),
        ));
        let mut names = Names::default();
        let fields =
            meanings.into_iter().map(|(name, it)| (names.claim(lower_camel(name)), it)).collect();
        let (table, or, and) = (table.clone(), names.claim("or"), names.claim("and"));
        Self { table, field, row_type, page_type, filter_type, order_type, fields, or, and }
    }

    pub(super) fn meaning(&self, field: &str) -> Option<Meaning> {
        self.fields.iter().find(|(name, _)| name == field).map(|(_, meaning)| *meaning)
    }

    pub(super) fn comparable(&self, meaning: Meaning) -> Option<Comparable<'_>> {
        let (column, kind) = match meaning {
            Meaning::BlockNumber => (BLOCK_NUMBER, ColumnType::BigInteger),
            Meaning::BlockTime => (BLOCK_TIME, ColumnType::Text),
            Meaning::Column(at) => (&*self.table.columns[at].name, self.table.columns[at].kind),
            _ => return None,
        };
        (kind != ColumnType::Json).then_some(Comparable { column, kind })
    }
}

/// Every table that some network has.
pub(super) struct Model {
    pub entities: Vec<Entity>,
}

impl Model {
    pub(super) fn new(api: &Api, derived: &[Arc<Table>]) -> Self {
        let own = BUILT_IN.iter().chain([&*ACCOUNTS_TABLE, &*TOKENS, &*RAW_LOGS]);
        let is_shown = |table: &&Arc<Table>| match table.origin {
            Origin::RawLogs => api.contracts().next().is_some(),
            _ => api.networks.values().any(|network| is_filled(table, &network.index)),
        };
        let shown = Vec::from_iter(own.clone().filter(is_shown).cloned());
        let (mut roots, mut types) = (Names::default(), Names::default());
        FIXED_TYPES.split_whitespace().for_each(|name| drop(types.claim(name)));
        let mut entity = |table: &Arc<Table>| Entity::new(table, &mut roots, &mut types, &shown);
        // Each takes its names even while it is left out, so that `index` renames no other table.
        let mut entities = Vec::from_iter(own.map(&mut entity));
        entities.retain(|entity| shown.contains(&entity.table));
        let mut events = Vec::from_iter(api.contracts().flat_map(|contract| contract.tables()));
        let mut seen = HashSet::new();
        events.retain(|table| seen.insert(table.name.clone()));
        entities.extend(events.iter().chain(derived).map(entity));
        Self { entities }
    }

    pub(super) fn entity(&self, field: &str) -> Option<&Entity> {
        self.entities.iter().find(|entity| entity.field == field)
    }

    pub(super) fn target(&self, relation: Relation) -> Option<&Entity> {
        let table = relation.target();
        self.entities.iter().find(|entity| Arc::ptr_eq(&entity.table, &table))
    }
}
