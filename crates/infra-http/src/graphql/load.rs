//! Reading one page and all that its rows lead to, with one query for each table.

use std::collections::{BTreeSet, HashMap, HashSet};

use apollo_compiler::response::JsonMap;
use prism_domain::internal::{DatedRow, Found, Snapshot, StoredNetwork, Table, suggest};

use super::{
    arguments,
    error::Refusal,
    model::{Entity, Meaning, Model, Relation, is_filled},
};
use crate::{Api, cursor};

/// A row's key in the table that it leads to.
pub(super) type Key = Vec<String>;

/// The key that `dated` has for `relation`, whose own part is in the column at `position`.
pub(super) fn key_in(relation: Relation, position: Option<usize>, dated: &DatedRow) -> Option<Key> {
    let mut key =
        Vec::from_iter((relation != Relation::Token).then(|| dated.block_number.to_string()));
    if let Some(position) = position {
        let value = Some(dated.row.cells[position].to_json()).filter(|it| !it.is_null())?;
        key.push(value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    Some(key)
}

pub(super) struct Page<'a> {
    pub entity: &'a Entity,
    pub network: StoredNetwork,
    pub found: Found,
    pub end_cursor: Option<String>,
    pub related: HashMap<(Relation, Key), DatedRow>,
}

/// One field of `Query`.
pub(super) struct Wanted<'a, 'b> {
    pub entity: &'a Entity,
    pub arguments: &'b JsonMap,
    /// Each field below it, as the type that has it and its name.
    pub names: HashSet<(&'b str, &'b str)>,
}

impl<'a> Wanted<'a, '_> {
    fn fields<'c>(&'c self, entity: &'c Entity) -> impl Iterator<Item = Meaning> {
        let is_selected = |name: &str| self.names.contains(&(&*entity.row_type, name));
        entity.fields.iter().filter(move |(name, _)| is_selected(name)).map(|(_, it)| *it)
    }

    fn unread(&self, entity: &Entity) -> Vec<String> {
        let read = Vec::from_iter(self.fields(entity).filter_map(|meaning| match meaning {
            Meaning::Column(at) | Meaning::Related(_, Some(at)) => Some(at),
            _ => None,
        }));
        let columns = entity.table.columns.iter().enumerate();
        columns.filter(|(at, _)| !read.contains(at)).map(|(_, it)| it.name.clone()).collect()
    }

    async fn network(
        &self,
        api: &Api,
        snapshot: &mut dyn Snapshot,
    ) -> Result<StoredNetwork, Refusal> {
        let names = Vec::from_iter(api.networks.keys().map(|name| name.as_str()));
        let given = self.arguments.get("network").and_then(|it| it.as_str());
        let name = given.or(names.first().copied()).unwrap_or_default();
        let unknown =
            || Refusal::argument("network", format!("is unknown; {}", suggest(name, &names)));
        let (_, configured) = api.network(name).ok_or_else(unknown)?;
        let stored = snapshot.network(name).await?.ok_or(Refusal::NotStarted(name.into()))?;
        let table: &Table = &self.entity.table;
        let mut events = configured.contracts.iter().flat_map(|contract| &contract.events);
        // An empty page would say that the chain has no such rows.
        let is_indexed = match table.contract() {
            Some(_) => events.any(|event| event.table.name == table.name),
            None => is_filled(table, &stored.spec.index),
        };
        let (network, table) = (name.to_owned(), table.name.clone());
        if is_indexed { Ok(stored) } else { Err(Refusal::NotIndexed { network, table }) }
    }

    pub(super) async fn load(
        &self,
        api: &Api,
        model: &Model,
        snapshot: &mut dyn Snapshot,
    ) -> Result<Page<'a>, Refusal> {
        let (entity, network) = (self.entity, self.network(api, snapshot).await?);
        let (chain_id, mut related) = (network.spec.chain_id, HashMap::new());
        let mut search = arguments::search(entity, self.arguments, &network.position)?;
        search.unread = self.unread(entity);
        search.wants_last_block = self.names.iter().any(|(_, field)| *field == "lastBlock");
        let found = snapshot.search(chain_id, &search).await?;

        // A transaction leads on only to its block, which is that of the row before it.
        let further =
            model.target(Relation::Transaction).into_iter().flat_map(|it| self.fields(it));
        let mut done = HashSet::new();
        for meaning in Vec::from_iter(self.fields(entity).chain(further)) {
            let Meaning::Related(relation, position) = meaning else { continue };
            let Some(target) = model.target(relation).filter(|_| done.insert(relation)) else {
                continue;
            };
            let keys = found.rows.iter().filter_map(|row| key_in(relation, position, row));
            let (keys, unread) = (Vec::from_iter(BTreeSet::from_iter(keys)), self.unread(target));
            let own_key = target.table.columns.iter().position(|column| column.is_key);
            for row in snapshot.look_up(chain_id, &target.table, &keys, &unread).await? {
                related.extend(key_in(relation, own_key, &row).map(|key| ((relation, key), row)));
            }
        }
        let end_cursor = found.end.as_ref().map(|place| cursor::write(&search, place));
        Ok(Page { entity, network, found, end_cursor, related })
    }
}
