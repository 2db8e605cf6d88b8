//! A world's derived tables, and what they have to hold.

use std::collections::BTreeMap;

use alloy_primitives::{U256, aliases::I512};
use fastrand::Rng;
use prism_testkit::{Row, Tables};
use tokio::time::Instant;

use super::{World, setup::Setup};
use crate::tests::support::lake::rows_in;

const TABLES: [&str; 2] = ["derived.balances", "derived.candles"];

/// Balances and candles of the ERC-20 transfers in one table.
#[derive(Debug, Clone, Copy)]
pub(super) struct Definition {
    source: &'static str,
    /// Whether candles span ten minutes rather than one, and both tables have a count.
    is_coarse: bool,
}

struct Transfer<'a> {
    place: [u64; 3],
    time: &'a str,
    token: &'a str,
    parties: [&'a str; 2],
    amount: U256,
}

impl Definition {
    pub(super) fn any(setup: &Setup, rng: &mut Rng) -> Option<Self> {
        let built_in = setup.index.iter().copied().filter(|it| *it == "token_transfers");
        let sources =
            Vec::from_iter(built_in.chain(setup.contracts.iter().map(|it| it.kind.table())));
        Some(Self { source: rng.choice(sources)?, is_coarse: rng.bool() })
    }

    /// Of the token, the sender, the recipient and the amount.
    fn columns(self) -> [&'static str; 4] {
        match self.source {
            "token_transfers" => ["token_address", "from_address", "to_address", "amount"],
            _ => ["contract_address", "from", "to", "value"],
        }
    }

    pub(super) fn yaml(&self) -> String {
        let ([token, from, to, amount], source) = (self.columns(), self.source);
        let rows = format!(
            "FROM {source} {}",
            if source == "token_transfers" { "WHERE standard = 'erc20'" } else { "" }
        );
        let (count, minutes) = if self.is_coarse { (", moves: count(*)", 10) } else { ("", 1) };
        // The source's name in each row shows which definition readers have.
        let (shared, name) = (
            format!("chain_id, block_number, {token} AS token"),
            format!("source: \"min('{source}'::text)\""),
        );
        format!(
            r#"tables:
  - name: balances
    query: SELECT {shared}, "{to}" AS holder, {amount} AS amount {rows} UNION ALL SELECT {shared}, "{from}", -{amount} {rows}
    key: [token, holder]
    columns: {{ balance: sum(amount), {name} {count} }}
    indexes: [[token, balance]]
  - name: candles
    query: SELECT {shared}, tx_index, log_index, {amount} AS price, date_bin('{minutes} min', block_time, 'epoch') AS start {rows}
    key: [token, start]
    columns: {{ open: first(price), high: max(price), low: min(price), close: last(price), {name} {count} }}"#
        )
    }

    fn transfers(self, tables: &Tables, last_block: u64) -> Vec<Transfer<'_>> {
        let [token, from, to, amount] = self.columns();
        let rows = tables
            .rows(self.source)
            .filter(|row| row.get("standard").is_none_or(|it| it == "erc20"));
        let mut transfers =
            Vec::from_iter(rows.map(|row| {
                Transfer {
                    place: ["block_number", "tx_index", "log_index"]
                        .map(|column| row[column].parse().unwrap()),
                    time: &row["block_time"],
                    token: &row[token],
                    parties: [&row[from], &row[to]],
                    amount: row[amount].parse().unwrap(),
                }
            }));
        transfers.retain(|transfer| transfer.place[0] <= last_block);
        transfers.sort_by_key(|transfer| transfer.place);
        transfers
    }

    /// One of the tables, from the source's rows up to `last_block`.
    fn expected(self, table: &str, source: &Tables, last_block: u64) -> Tables {
        let mut groups = BTreeMap::<(&str, String), Vec<I512>>::new();
        for Transfer { time, token, parties: [from, to], amount, .. } in
            self.transfers(source, last_block)
        {
            let amount: I512 = amount.to_string().parse().unwrap();
            let start = if self.is_coarse {
                format!("{}0:00Z", &time[..15])
            } else {
                format!("{}:00Z", &time[..16])
            };
            let entries = if table == TABLES[0] {
                vec![(from.into(), -amount), (to.into(), amount)]
            } else {
                vec![(start, amount)]
            };
            entries
                .into_iter()
                .for_each(|(key, value)| groups.entry((token, key)).or_default().push(value));
        }
        let mut expected = Tables::default();
        for ((token, key), values) in groups {
            let all = values.iter().copied();
            let (key_name, numbers) = match table == TABLES[0] {
                true => ("holder", vec![("balance", Some(all.sum()))]),
                false => (
                    "start",
                    vec![
                        ("open", all.clone().next()),
                        ("close", all.clone().next_back()),
                        ("low", all.clone().min()),
                        ("high", all.max()),
                    ],
                ),
            };
            let mut row = Row::from_iter(
                numbers.into_iter().map(|(name, it)| (name.to_owned(), it.unwrap().to_string())),
            );
            row.extend([
                ("token".into(), token.into()),
                (key_name.into(), key),
                ("source".into(), self.source.into()),
            ]);
            row.extend(self.is_coarse.then(|| ("moves".into(), values.len().to_string())));
            expected.insert(table, row);
        }
        expected
    }
}

impl World {
    /// At any moment, and by whichever definition readers have.
    pub(super) async fn check_derived_against_their_source(&self) -> String {
        if self.db.text("SELECT to_regclass('derived.candles')").await.is_empty()
            || self.operator.setup.pruning.is_some()
        {
            return "nothing happens".to_owned();
        }
        let events = self.db.text("SELECT string_agg('events.' || tablename, ' ') FROM pg_tables WHERE schemaname = 'events'").await;
        let all = Vec::from_iter(
            events.split_whitespace().chain(TABLES).chain(["token_transfers", "coverage"]),
        );
        let stored = self.db.dump(31337, &all).await;
        for table in TABLES {
            let covered = stored
                .rows("coverage")
                .find(|it| table.strip_prefix("derived.") == Some(&it["name"]));
            let Some((covered, sample)) = covered.zip(stored.rows(table).next()) else { continue };
            let sources = crate::tests::expected_events::Kind::ALL.map(|kind| kind.table());
            let source =
                sources.into_iter().find(|it| *it == sample["source"]).unwrap_or("token_transfers");
            let definition = Definition { source, is_coarse: sample.contains_key("moves") };
            let expected =
                definition.expected(table, &stored, covered["last_block"].parse().unwrap());
            assert_eq!(
                stored.clone().only(&[table]).difference_from(&expected),
                None,
                "{covered:?}"
            );
        }
        "a reader looks at the derived tables".to_owned()
    }

    /// In the end, once all else is done.
    pub(super) async fn check_derived_against_the_chain(&mut self) {
        let Some(definition) = self.operator.setup.derived else { return };
        let (head, since) = (self.node.chain().head().number, Instant::now());
        let source = self.expected(head).await;
        // A restore leaves the tables to be built again, from the blocks that are left.
        let may_start_late = self.operator.setup.pruning.is_some()
            && self.story.iter().any(|it| it.contains("restored"));
        let contracts = &self.operator.setup.contracts;
        let contract = contracts.iter().find(|it| it.kind.table() == definition.source);
        let (name, last_block) =
            contract.map_or((definition.source, head), |it| (it.kind.name(), head - it.distance));
        let are_level = format!(
            "SELECT count(*) = 2 FROM coverage WHERE name IN ('balances', 'candles')
             AND last_block = {last_block} AND ({may_start_late} OR first_block = (
                 SELECT first_block FROM table_starts WHERE name = '{name}' UNION ALL SELECT start_block FROM contracts WHERE name = '{name}'))
             AND (SELECT live = wanted AND layout LIKE '%{}%' AND (layout LIKE '%moves%') = {}
                  FROM derived_tables t JOIN derived_layouts ON id = live WHERE t.name = coverage.name)",
            definition.source, definition.is_coarse
        );
        while self.db.text(&are_level).await != "true" {
            self.be_patient(since).await;
        }
        for table in TABLES {
            let first =
                format!("SELECT first_block FROM coverage WHERE 'derived.' || name = '{table}'");
            let first: u64 = self.db.text(&first).await.parse().unwrap();
            let expected = definition.expected(table, &rows_in(source.clone(), first..), head);
            assert_eq!(self.db.dump(31337, &[table]).await.difference_from(&expected), None);
        }
    }
}
