//! Pages of any table, for the API.

mod column;
mod look_ups;
mod statement;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use prism_domain::{
    ChainId,
    internal::{DatedRow, Found, Place, Search, Snapshot, StoredNetwork, Table},
    ports::StoreError,
};
use sqlx::{Row as _, postgres::PgRow};

use self::{column::SqlColumn, statement::Writer};
use crate::{
    Database,
    derived::last_block,
    networks::read_networks,
    rows::{decode, select_list},
    sql::{Error, ReadColumn, Result, Statement, Tx, port},
};

/// The class of SQLSTATEs for a value that its type doesn't take.
const DATA_EXCEPTION: &str = "22";

pub(crate) struct PgSnapshot {
    database: Database,
    tx: Tx,
    is_steered: bool,
    weight: usize,
    most_weight: Option<usize>,
}

impl PgSnapshot {
    pub(crate) async fn open(database: &Database, derived: &[Arc<Table>]) -> Result<Self> {
        let tx = database.reading_derived(derived.iter().map(|table| &*table.name)).await?;
        Ok(Self { database: database.clone(), tx, is_steered: false, weight: 0, most_weight: None })
    }

    async fn fetch(
        &mut self,
        select: Statement<'_>,
        decode: impl Fn(&PgRow) -> Result<(DatedRow, Place)>,
    ) -> Result<Vec<(DatedRow, Place)>> {
        let (mut rows, mut found) = (select.fetch(&mut *self.tx), Vec::new());
        while let Some(row) = rows.try_next().await? {
            let (dated, place) = decode(&row)?;
            if let Some(most) = self.most_weight {
                self.weight += dated.weight();
                self.weight += place.iter().flatten().map(String::len).sum::<usize>();
                if self.weight > most {
                    let why = format!("the rows take over {} MiB; ask for fewer", most >> 20);
                    return Err(StoreError::Refused(why).into());
                }
            }
            found.push((dated, place));
        }
        Ok(found)
    }

    async fn page(&mut self, chain_id: ChainId, search: &Search) -> Result<Found> {
        let (search, mut found) = (&self.simplify(chain_id, search).await?, Found::default());
        let (table, name) = (&search.table, self.database.sql_name(&search.table));
        let (layout, columns, outputs) = if table.is_derived() {
            let layout = self.database.readable(&mut self.tx, chain_id, table).await?;
            if search.wants_last_block {
                found.last_block = last_block(&mut self.tx, chain_id, table).await?;
            }
            let columns = table.columns.iter().zip(layout.sql_types()).map(|(it, sql_type)| {
                SqlColumn { name: it.name.clone(), sql_type, is_nullable: it.is_nullable }
            });
            let columns = Vec::from_iter(columns);
            let outputs = Vec::from_iter(columns.iter().map(SqlColumn::spelled)).join(", ");
            (Some(layout), columns, outputs)
        } else {
            (None, SqlColumn::all_of(table), select_list(table, &search.unread))
        };
        let writer = || Writer::new(&name, &columns, chain_id);
        let look_ups = self.look_ups(chain_id, search, writer()).await?;
        let select = writer().search(search, &look_ups, &outputs)?;
        let read = |row: &PgRow| match &layout {
            Some(layout) => {
                Ok(DatedRow { block_number: 0, timestamp: None, row: layout.decode(table, row)? })
            }
            None => decode(table, row),
        };
        let mut rows =
            self.fetch(select, |row| Ok((read(row)?, row.read_at(row.len() - 1)?))).await?;
        found.has_more = rows.len() as u64 > search.limit;
        rows.truncate(search.limit as usize);
        for (row, place) in rows {
            found.rows.push(row);
            found.end = Some(place);
        }
        Ok(found)
    }
}

fn refusing_bad_values(error: Error) -> StoreError {
    match error.lasting_message().filter(|_| error.has_code(DATA_EXCEPTION)) {
        Some(why) => StoreError::Refused(format!("a value doesn't fit its column: {why}")),
        None => error.into(),
    }
}

#[async_trait]
impl Snapshot for PgSnapshot {
    async fn network(&mut self, name: &str) -> Result<Option<StoredNetwork>, StoreError> {
        let networks = read_networks(&mut self.tx).await?;
        Ok(networks.into_iter().find(|network| network.spec.name.as_str() == name))
    }

    async fn search(&mut self, chain_id: ChainId, search: &Search) -> Result<Found, StoreError> {
        self.page(chain_id, search).await.map_err(refusing_bad_values)
    }

    async fn look_up(
        &mut self,
        chain_id: ChainId,
        table: &Arc<Table>,
        keys: &[Vec<String>],
        unread: &[String],
    ) -> Result<Vec<DatedRow>, StoreError> {
        port(async {
            let (name, columns) = (self.database.sql_name(table), SqlColumn::all_of(table));
            let writer = Writer::new(&name, &columns, chain_id);
            let select = writer.by_key(&table.key(), keys, &select_list(table, unread))?;
            let rows = self.fetch(select, |row| Ok((decode(table, row)?, Place::new()))).await?;
            Ok(rows.into_iter().map(|(row, _)| row).collect())
        })
        .await
    }

    fn limit_weight(&mut self, bytes: usize) {
        self.most_weight = Some(bytes);
    }
}
