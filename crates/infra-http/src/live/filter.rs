//! A live reader's address filters.

use std::{collections::BTreeSet, sync::Arc};

use prism_domain::{
    Address,
    internal::{Cell, Row, Table},
};

use super::OWN_PARAMETERS;
use crate::{
    error::ApiError,
    params::{Params, read},
    rest::tables::filters,
};

const MOST_ADDRESSES: usize = 100;

/// The columns that a reader of `tables` can filter by.
pub(crate) fn address_columns(tables: &[Arc<Table>]) -> BTreeSet<String> {
    let columns = tables.iter().flat_map(|table| filters(table));
    columns.filter(|column| !OWN_PARAMETERS.contains(column)).map(str::to_owned).collect()
}

/// Columns, each with the addresses of which a row must have one there.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct AddressFilter(Vec<(String, BTreeSet<Address>)>);

impl AddressFilter {
    pub(super) fn take(params: &mut Params, tables: &[Arc<Table>]) -> Result<Self, ApiError> {
        let mut tests = Vec::new();
        for column in address_columns(tables) {
            let Some(list) = params.take::<String>(&column)? else { continue };
            let addresses = list.split(',').map(|text| read::<Address>(&column, text.trim()));
            let addresses = addresses.collect::<Result<BTreeSet<_>, _>>()?;
            if addresses.len() > MOST_ADDRESSES {
                let why = format!("may have {MOST_ADDRESSES} addresses at most");
                return Err(ApiError::bad_parameter(&column, &why));
            }
            tests.push((column, addresses));
        }
        let has_all = |table: &Arc<Table>| tests.iter().all(|it| filters(table).contains(&&*it.0));
        match tests.last().filter(|_| !tables.iter().any(has_all)) {
            Some((column, _)) => Err(ApiError::bad_parameter(
                column,
                "is in no included table that also has the other filters' columns",
            )),
            None => Ok(Self(tests)),
        }
    }

    /// Each row that passes has one of these. `None` if every row passes.
    pub(super) fn needs_one_of(&self) -> Option<&BTreeSet<Address>> {
        self.0.first().map(|(_, addresses)| addresses)
    }

    /// Whether many readers are likely to have the same. Few such filters can pass one row.
    pub(super) fn is_common(&self) -> bool {
        self.0.iter().all(|(_, addresses)| addresses.len() == 1)
    }

    /// A row that lacks one of the columns doesn't pass.
    pub(super) fn accepts(&self, row: &Row) -> bool {
        self.0.iter().all(|(name, addresses)| {
            row.table.columns.iter().zip(&row.cells).any(|(column, cell)| {
                column.name == *name && matches!(cell, Cell::Address(it) if addresses.contains(it))
            })
        })
    }
}
