//! Random filters, orders and page sizes give what SQL does.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::served::{CONTRACT, Served};

const CASES: u64 = 200;
/// It has NULLs in its key and in its values.
const PAYEES: &str = "tables:
  - { name: payees, query: 'SELECT *, nullif(tx_index, 0) AS later FROM transactions', key: [to_address, success],
      columns: { total: sum(value), calls: count(*), latest: max(later), seen: max(block_time) }, indexes: [[total]] }";

struct Table {
    field: &'static str,
    sql: &'static str,
    key: &'static [&'static str],
    others: &'static [&'static str],
}

const TABLES: [Table; 5] = [
    Table {
        field: "transactions",
        sql: "transactions",
        key: &["block_number", "tx_index"],
        others: &[
            "from_address",
            "to_address",
            "tx_hash",
            "value",
            "success",
            "contract_address",
            "block_time",
        ],
    },
    Table {
        field: "tokenTransfers",
        sql: "token_transfers",
        key: &["block_number", "tx_index", "log_index", "batch_index"],
        others: &["token_address", "from_address", "to_address", "standard", "token_id", "amount"],
    },
    Table {
        field: "coinTransfer",
        sql: "events.coin_transfer",
        key: &["block_number", "tx_index", "log_index"],
        others: &["contract_address", "from", "to", "value"],
    },
    Table {
        field: "accounts",
        sql: "accounts",
        key: &["address"],
        others: &["sent_count", "first_block"],
    },
    Table {
        field: "payees",
        sql: "derived.payees",
        key: &["to_address", "success"],
        others: &["total", "calls", "latest", "seen"],
    },
];

fn camel(column: &str) -> String {
    let mut words = column.split('_');
    let first = words.next().unwrap().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_uppercase() + &word[1..])
}

/// What is drawn is written twice: in GraphQL, and in SQL.
struct Draw<'a> {
    rng: Rng,
    table: &'a Table,
    /// Its rows as text, by column.
    rows: &'a [prism_testkit::Row],
}

impl Draw<'_> {
    fn column(&mut self) -> &'static str {
        self.rng.choice([self.table.key, self.table.others].concat()).unwrap()
    }

    fn value(&mut self, column: &str) -> (String, String) {
        let values = Vec::from_iter(self.rows.iter().filter_map(|row| row.get(column)));
        let text = self.rng.choice(values).unwrap();
        let is_text = !text.starts_with(|it: char| it.is_ascii_digit()) && column != "success";
        let is_quoted = is_text
            || text.contains(['x', 'T'])
            || ["value", "amount", "token_id", "total"].contains(&column);
        let graphql = if is_quoted { json!(text).to_string() } else { text.clone() };
        (graphql, format!("'{}'", text.replace("0x", "\\x")))
    }

    fn test(&mut self) -> (String, String) {
        let column = self.column();
        let comparisons = [("eq", "="), ("gt", ">"), ("gte", ">="), ("lt", "<"), ("lte", "<=")];
        let (graphql, sql) = match self.rng.usize(..10) {
            0 => self
                .rng
                .choice([("isNull: true", "IS NULL"), ("isNull: false", "IS NOT NULL")])
                .map(|(a, b)| (a.into(), b.into()))
                .unwrap(),
            1..4 => {
                let (graphql, sql): (Vec<_>, Vec<_>) =
                    (0..self.rng.u8(1..12)).map(|_| self.value(column)).unzip();
                (format!("in: [{}]", graphql.join(", ")), format!("IN ({})", sql.join(", ")))
            }
            drawn => {
                let ((name, operator), (graphql, sql)) =
                    (comparisons[drawn % 5], self.value(column));
                (format!("{name}: {graphql}"), format!("{operator} {sql}"))
            }
        };
        (format!("{}: {{ {graphql} }}", camel(column)), format!("\"{column}\" {sql}"))
    }

    fn filter(&mut self, depth: u8) -> (String, String) {
        let mut parts = Vec::from_iter((self.rng.u8(..4) > 0).then(|| self.test()));
        for (word, joint, nothing) in [("or", " OR ", "false"), ("and", " AND ", "true")] {
            if depth > 0 && self.rng.u8(..3) == 0 {
                let (graphql, mut sql): (Vec<_>, Vec<_>) =
                    (0..self.rng.u8(..4)).map(|_| self.filter(depth - 1)).unzip();
                sql.push(nothing.into());
                parts.push((
                    format!("{word}: [{}]", graphql.join(", ")),
                    format!("({})", sql.join(joint)),
                ));
            }
        }
        let (graphql, mut sql): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        sql.push("true".into());
        (format!("{{ {} }}", graphql.join(", ")), format!("({})", sql.join(" AND ")))
    }

    /// The manual says how ties are broken.
    fn order(&mut self) -> (String, String) {
        let mut order = Vec::new();
        for _ in 0..self.rng.u8(..3) {
            let (column, way) = (self.column(), self.rng.choice(["ASC", "DESC"]).unwrap());
            if order.iter().all(|(sorted, _)| *sorted != column) {
                order.push((column, way));
            }
        }
        let graphql =
            String::from_iter(order.iter().map(|(it, way)| format!("{{ {}: {way} }}", camel(it))));
        let usual = if self.table.key[0] == "block_number" { "DESC" } else { "ASC" };
        let way = order.last().map_or(usual, |(_, way)| way);
        order.extend(self.table.key.iter().map(|column| (*column, way)));
        let sql = Vec::from_iter(order.iter().map(|(column, way)| format!("\"{column}\" {way}")));
        (format!("[{graphql}]"), sql.join(", "))
    }
}

#[tokio::test]
async fn pages_have_the_rows_that_sql_gives_in_its_order() {
    let served = Served::start(40, &format!("{CONTRACT}\n{PAYEES}")).await;
    served.db.await_text("SELECT last_block FROM coverage WHERE name = 'payees'", 40).await;
    let stored = served.db.dump(31337, &TABLES.map(|table| table.sql)).await;
    let mut later_pages = 0;
    for seed in 0..CASES {
        let table = &TABLES[seed as usize % TABLES.len()];
        let rows = Vec::from_iter(stored.rows(table.sql).cloned());
        let mut draw = Draw { rng: Rng::with_seed(seed), table, rows: &rows };
        let ((filter, condition), (order, order_by)) = (draw.filter(2), draw.order());
        let key = Vec::from_iter(table.key.iter().map(|it| format!("'{}', {it}", camel(it))));
        let select = format!(
            "SELECT coalesce(json_agg(json_build_object({}) ORDER BY {order_by}), '[]') FROM {} WHERE {condition}",
            key.join(", "),
            table.sql
        );
        let expected: Vec<Value> =
            serde_json::from_str(&served.db.text(&select).await.replace(r"\\x", "0x")).unwrap();

        let query = format!(
            "query($first: Int, $after: String) {{ page: {}(where: {filter}, orderBy: {order}, first: $first, after: $after) {{
                 nodes {{ {} }} pageInfo {{ hasNextPage endCursor }} }} }}",
            table.field,
            Vec::from_iter(table.key.iter().map(|it| camel(it))).join(" "),
        );
        let (mut found, mut after) = (Vec::new(), Value::Null);
        loop {
            let first = draw.rng.usize(1..=expected.len() / 2 + 2);
            let answer = served.graphql(&query, json!({ "first": first, "after": after })).await;
            let page = &answer["data"]["page"];
            found.extend(
                page["nodes"].as_array().unwrap_or_else(|| panic!("{query}: {answer}")).clone(),
            );
            assert_eq!(
                page["pageInfo"]["hasNextPage"],
                found.len() < expected.len(),
                "seed {seed}: {query}"
            );
            if found.len() >= expected.len() {
                break;
            }
            (after, later_pages) = (page["pageInfo"]["endCursor"].clone(), later_pages + 1);
        }
        assert_eq!(found, expected, "seed {seed}: {query}");
    }
    assert!(later_pages > CASES, "the filters let too little through");
}
