//! The catalog against the database that the migrations and prism have made.

use std::collections::BTreeSet;

use prism_domain::internal::{BUILT_IN, ColumnType, RAW_LOGS, Table};

use super::story::{Story, chain};

const EVERY_TYPE: &str = "contracts: { name: All, events: 'event Kinds(address indexed who, \
    int8 n, bool flag, bytes data, string text, uint256[] list)' }";

fn described(table: &Table) -> BTreeSet<String> {
    let own = table.columns.iter().map(|column| {
        let kind = match column.kind {
            ColumnType::Boolean => "boolean",
            ColumnType::Integer => "integer",
            ColumnType::BigInteger => "bigint",
            ColumnType::Numeric => "numeric(78,0)",
            ColumnType::Decimal => "numeric",
            ColumnType::Address | ColumnType::Hash | ColumnType::Bytes => "bytea",
            ColumnType::Text => "text",
            ColumnType::Json => "jsonb",
        };
        format!("{} {kind} {}", column.name, if column.is_nullable { "null" } else { "always" })
    });
    let indexed = table.columns.iter().filter(|it| it.is_indexed);
    let shared = [
        "chain_id bigint always".to_owned(),
        "block_number bigint always".to_owned(),
        "block_time timestamp with time zone null".to_owned(),
        format!("PRIMARY KEY (chain_id, {})", table.key().join(", ")),
    ];
    own.chain(shared).chain(indexed.map(|it| format!("index on {}", it.name))).collect()
}

async fn stored(story: &Story, table: &str) -> BTreeSet<String> {
    let facts = format!(
        "SELECT string_agg(fact, ';') FROM (
             SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod),
                              CASE WHEN attnotnull THEN 'always' ELSE 'null' END)
             FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0
             UNION SELECT pg_get_constraintdef(oid) FROM pg_constraint
             WHERE conrelid = '{table}'::regclass AND contype = 'p'
             UNION SELECT 'index on ' || attname
             FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
             WHERE indrelid = '{table}'::regclass AND NOT indisprimary
         ) facts (fact)"
    );
    story.db.text(&facts).await.split(';').map(str::to_owned).collect()
}

#[tokio::test]
async fn each_table_has_the_columns_key_and_indexes_that_it_describes() {
    let mut story = Story::with(chain(3), "", EVERY_TYPE).await;
    story.settle().await;
    let event = story.config.networks[0].contracts[0].tables().remove(0);
    let built_in = BUILT_IN.iter().map(|table| (table, format!("{}_p1", table.name)));
    let others = [(&*RAW_LOGS, "raw_logs".into()), (&event, "events.all_kinds".into())];
    for (table, name) in built_in.chain(others) {
        assert_eq!(stored(&story, &name).await, described(table), "{name}");
    }

    let partitioned = "SELECT string_agg(relname, ' ') FROM pg_class WHERE relkind = 'p'";
    assert_eq!(
        BTreeSet::from_iter(story.db.text(partitioned).await.split(' ')),
        BUILT_IN.iter().map(|table| &*table.name).collect()
    );
}
