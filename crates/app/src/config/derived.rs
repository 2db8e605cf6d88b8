//! An entry of `tables`.

use std::{collections::BTreeMap, fmt, path::Path};

use prism_domain::internal::{ACCOUNTS, Aggregate, DerivedSpec, Table, suggest};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::{Invalid, Network, files::read_text, values::Parsed};

/// Room is left for the suffixes of its partitions and indexes.
const LONGEST_NAME: usize = 40;
const LONGEST_COLUMN: usize = 63;
const MOST_KEY_COLUMNS: usize = 16;
const MOST_COLUMNS: usize = 200;
const MOST_QUERY_BYTES: usize = 1 << 20;

/// A query over the stored rows, grouped by a key.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TableSection {
    /// Its name in the schema `derived`.
    name: String,
    /// SQL that gives rows with `chain_id` and `block_number`.
    query: Option<String>,
    /// A file with that SQL.
    query_file: Option<String>,
    /// The query's columns to group by; none gives one row for each network.
    #[serde(default)]
    key: Vec<String>,
    /// Each further column's name and aggregate: `sum`, `count`, `min`, `max`, `first` or `last`.
    #[schemars(with = "BTreeMap<String, String>")]
    columns: Columns,
    /// The columns of each index.
    #[serde(default)]
    indexes: Vec<Vec<String>>,
    /// Says that its joins stay within one block, so that earlier ones may be pruned.
    #[serde(default)]
    same_block: bool,
}

/// In the order that they are written.
struct Columns(Vec<(String, Aggregate)>);

impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> de::Visitor<'de> for Columns {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("names and aggregates, as in `{ balance: sum(amount) }`")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((name, Parsed(aggregate))) = entries.next_entry()? {
            self.0.push((name, aggregate));
        }
        Ok(self)
    }
}

/// Such a name needs no quotes in SQL, unless it is a keyword, and no escaping in a URL.
fn plain(name: &str, key: &str, longest: usize) -> Result<String, Invalid> {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    match is_plain && name.len() <= longest && name.starts_with(|it: char| !it.is_ascii_digit()) {
        true => Ok(name.to_ascii_lowercase()),
        false => Err(Invalid::new(
            key,
            format!("`{name}` is no name here; use up to {longest} letters, digits and `_`"),
        )),
    }
}

/// Every row has `chain_id`, so naming it changes nothing.
fn column_names(names: &[String], key: &str) -> Result<Vec<String>, Invalid> {
    let mut columns = Vec::new();
    for name in names {
        let name = plain(name, key, LONGEST_COLUMN)?;
        if columns.contains(&name) {
            return Err(Invalid::new(key, format!("`{name}` is there twice")));
        }
        columns.extend((name != "chain_id").then_some(name));
        if columns.len() > MOST_KEY_COLUMNS {
            return Err(Invalid::new(key, format!("it has over {MOST_KEY_COLUMNS} columns")));
        }
    }
    Ok(columns)
}

impl TableSection {
    fn resolve(self, folder: &Path) -> Result<DerivedSpec, Invalid> {
        let query = match (self.query, self.query_file) {
            (Some(query), None) => query,
            (None, Some(file)) => read_text(&folder.join(file))
                .map_err(|error| Invalid::new("query_file", error.to_string()))?,
            _ => return Err(Invalid::new("query", "give either `query` or `query_file`")),
        };
        if query.len() > MOST_QUERY_BYTES || query.contains('\0') {
            return Err(Invalid::new("query", "a query is plain text of up to 1 MiB"));
        }
        if !(1..=MOST_COLUMNS).contains(&self.columns.0.len()) {
            return Err(Invalid::new(
                "columns",
                format!("give 1 to {MOST_COLUMNS} columns, such as `rows: count(*)`"),
            ));
        }
        let key = column_names(&self.key, "key")?;
        let (mut names, mut columns) = (key.clone(), Vec::new());
        for (name, aggregate) in self.columns.0 {
            let name = plain(&name, "columns", LONGEST_COLUMN)?;
            if name == "chain_id" || names.contains(&name) {
                return Err(Invalid::new("columns", format!("the table has `{name}` already")));
            }
            names.push(name.clone());
            columns.push((name, aggregate));
        }
        let mut indexes = Vec::new();
        for (at, index) in self.indexes.iter().enumerate() {
            let place = format!("indexes[{at}]");
            let index = column_names(index, &place)?;
            if let Some(unknown) = index.iter().find(|column| !names.contains(column)) {
                return Err(Invalid::new(
                    &place,
                    format!("the table has no `{unknown}`; {}", suggest(unknown, &names)),
                ));
            }
            // The key has an index already.
            if !key.starts_with(&index) && !indexes.contains(&index) {
                indexes.push(index);
            }
        }
        let (name, query) = (plain(&self.name, "name", LONGEST_NAME)?, query.replace("\r\n", "\n"));
        Ok(DerivedSpec { name, query, key, columns, indexes, same_block: self.same_block })
    }
}

pub(super) fn resolve(
    sections: Vec<TableSection>,
    networks: &[Network],
    folder: &Path,
) -> Result<Vec<DerivedSpec>, Invalid> {
    let mut specs = BTreeMap::new();
    for (at, section) in sections.into_iter().enumerate() {
        let spec = section.resolve(folder).map_err(|invalid| invalid.within("tables", at))?;
        let name = spec.name.clone();
        // They share `coverage`.
        let is_contract_name =
            networks.iter().flat_map(|it| &it.contracts).any(|it| it.name.as_str() == name);
        if is_contract_name
            || name == ACCOUNTS
            || Table::built_in(&name).is_some()
            || specs.insert(name, spec).is_some()
        {
            return Err(Invalid::new("name", "a table or a contract has this name already")
                .within("tables", at));
        }
    }
    Ok(specs.into_values().collect())
}
