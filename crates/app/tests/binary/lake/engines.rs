//! DuckDB and ClickHouse, with the manual's queries.

use serde_json::{Value, json};
use tokio::process::Command;

use super::{EVERY_TABLE, EXPORT, contracts, node};
use crate::{
    project::Project,
    support::{TestDatabase, manual::examples},
};

async fn rows(project: &Project, engine: &str, sql: &str) -> Vec<Value> {
    let mut command = Command::new(if engine == "duckdb" { "duckdb" } else { "chdb" });
    match engine {
        "duckdb" => command.args(["-jsonlines", "-c", &format!("SET TimeZone = 'UTC'; {sql}")]),
        _ => command.args([sql, "JSONEachRow"]).env("TZ", "UTC"),
    };
    let output = command.current_dir(project.path()).output().await.unwrap();
    assert!(output.status.success(), "{sql}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

/// The engines differ in which numbers they quote, and in how they end a time.
fn texts(rows: Vec<Value>) -> Vec<Vec<(String, String)>> {
    let text = |(name, value): (&String, &Value)| {
        let text =
            value.as_str().map_or_else(|| value.to_string(), str::to_owned).replace("\\x", "0x");
        (name.clone(), if name == "block_time" { text[..19].replace('T', " ") } else { text })
    };
    let row = |row: &Value| {
        let exact =
            row.as_object().unwrap().iter().filter(|it| !it.0.ends_with("_f64") && !it.1.is_null());
        exact.map(text).collect::<std::collections::BTreeMap<_, _>>().into_iter().collect()
    };
    let mut rows = Vec::from_iter(rows.iter().map(row));
    rows.sort();
    rows
}

#[tokio::test]
#[ignore = "needs duckdb and chdb; `cargo xtask test` runs it"]
async fn duckdb_and_clickhouse_get_the_tables_rows() {
    let (db, node) = (TestDatabase::new().await, node(70, 65).await);
    let sections = format!("{}\n{EXPORT}", contracts());
    let project =
        Project::following(&db, &node, &format!("end_block: 59, {EVERY_TABLE}"), &sections);
    project.run("run", 0).await;
    let stored = async |select: &str| {
        let as_text = "SELECT json_object_agg(key, value) FROM json_each_text(to_json(t))";
        let all = db.text(&format!("SELECT json_agg(({as_text})) FROM ({select}) t")).await;
        texts(serde_json::from_str(&all).unwrap())
    };
    let busiest = "SELECT token_address, count(*) AS transfers FROM token_transfers
        WHERE standard = 'erc20' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3";

    for engine in ["duckdb", "clickhouse"] {
        let query = examples(&format!("sql {engine}"))
            .remove(0)
            .replace("chain_id = 1", "chain_id = 31337");
        let found = rows(&project, engine, &query).await;
        assert!(found.iter().all(|row| row["volume"] != json!(null)), "{found:?}");
        let counts = found.iter().map(
            |it| json!({ "token_address": it["token_address"], "transfers": it["transfers"] }),
        );
        assert_eq!(texts(counts.collect()), stored(busiest).await, "{engine}");

        let source = query.lines().find(|line| line.starts_with("FROM ")).unwrap();
        let built_in = prism_domain::internal::BUILT_IN.iter().map(|it| &*it.name);
        for table in built_in.chain(["raw_logs", "events.any_transfer"]) {
            let source = source.replace("token_transfers", table.trim_start_matches("events."));
            let found = texts(rows(&project, engine, &format!("SELECT * {source}")).await);
            let stored = stored(&format!("TABLE {table}")).await;
            assert_eq!(found.len(), stored.len(), "{engine}: {table}");
            found.iter().zip(&stored).for_each(|(a, b)| assert_eq!(a, b, "{engine}: {table}"));
        }
    }
}
