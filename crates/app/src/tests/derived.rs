//! Derived tables, a step at a time.

use std::path::Path;

use prism_domain::{
    RollbackCause,
    internal::{Advance, DerivedState, Remaining},
    ports::StoreError,
};

use super::{
    expected_events::Kind,
    story::{Story, chain},
};
use crate::{config::Config, definitions::Definitions};

/// It has every aggregate, a key that may be NULL, and values that may be.
const PAYEES: &str = "{ name: payees, key: [to_address, success],
    query: 'SELECT *, nullif(tx_index, 1) AS odd FROM transactions',
    columns: { total: sum(value), odd_total: sum(odd), rows: count(*), odds: count(odd), low: min(odd), high: max(value),
               opener: first(from_address), closer: last(odd) } }";
const PAYEES_BY_HAND: &str = "SELECT chain_id, to_address, success, sum(value), sum(odd), count(*), count(odd), min(odd), max(value),
        (array_agg(from_address ORDER BY block_number, tx_index))[1], (array_agg(odd ORDER BY block_number DESC, tx_index DESC))[1]
    FROM (SELECT *, nullif(tx_index, 1) AS odd FROM transactions) t GROUP BY 1, 2, 3";
const TOTAL: &str =
    "{ name: total, query: 'SELECT * FROM transactions', columns: { rows: count(*) } }";

impl Story {
    /// As a start or a reload with these `tables` would.
    async fn define(&self, tables: &str) -> Result<(), String> {
        let yaml = format!(
            "networks: {{ name: test, rpc: 'http://localhost:1' }}\ncontracts: [{}]\ntables: [{tables}]",
            Kind::Coin.config("")
        );
        let config = Config::parse(&yaml, Path::new(""), &<_>::default(), &self.prism.sink_types);
        let config = config.map_err(|mistake| format!("{}: {}", mistake.key, mistake.message))?;
        let define = async {
            Definitions::prepare(&config, &self.database).await?.apply(&self.database).await
        };
        define.await.map_err(|error| error.to_string())
    }

    /// Advances each build as far as it goes, by steps of this many blocks.
    async fn derive(&self, stride: u64) {
        let derived = self.store().derived;
        for (build, _) in derived.builds().await.unwrap() {
            loop {
                match derived.advance(build, stride).await.unwrap() {
                    Advance::Made { then: Remaining::Blocks, .. } => {}
                    Advance::Made { then: Remaining::Indexes | Remaining::Takeover, .. } => {
                        derived.finish(build).await.unwrap()
                    }
                    _ => break,
                }
            }
        }
    }

    async fn assert_equal(&self, table: &str, query: &str) {
        let rows = |query: &str| {
            format!("SELECT string_agg(t::text, E'\\n' ORDER BY t::text) FROM ({query}) t")
        };
        assert_eq!(
            self.db.text(&rows(&format!("TABLE derived.{table}"))).await,
            self.db.text(&rows(query)).await
        );
    }

    async fn covers(&self, table: &str) -> String {
        self.db
            .text(&format!(
                "SELECT first_block || '-' || last_block FROM coverage WHERE name = '{table}'"
            ))
            .await
    }
}

#[tokio::test]
async fn a_rollback_is_exact_wherever_it_cuts_a_step_and_however_deep() {
    let mut story = Story::caught_up(120, "finality: 5").await;
    story.define(&format!("{PAYEES}, {TOTAL}")).await.unwrap();
    for (stride, forks) in [(1, [119, 100, 99]), (7, [118, 60, 57]), (1000, [110, 50, 0])] {
        story.catch_up().await;
        story.derive(stride).await;
        story.assert_equal("payees", PAYEES_BY_HAND).await;
        for fork in forks {
            story.store().deleter.delete_above_block(fork, RollbackCause::Manual).await.unwrap();
            assert_eq!(story.covers("payees").await, format!("0-{fork}"));
            story.assert_equal("payees", PAYEES_BY_HAND).await;
            story
                .assert_equal("total", "SELECT chain_id, count(*) FROM transactions GROUP BY 1")
                .await;
        }
        story.restart().await;
    }
    assert_eq!(story.db.text("SELECT count(*) FROM derived.payees").await, "0");
}

#[tokio::test]
async fn a_table_keeps_its_coverage_when_its_contract_leaves_the_config() {
    let stream = "streams: { type: sim, delivery: finalized, include: blocks }";
    let sections = format!("contracts: [{}]\n{stream}", Kind::Coin.config(""));
    let mut story = Story::with(chain(30), "finality: 5", &sections).await;
    story.settle().await;
    let moves =
        "{ name: moves, query: 'SELECT * FROM events.coin_transfer', columns: { rows: count(*) } }";
    story.define(moves).await.unwrap();
    story.derive(100).await;
    story.reconfigure("finality: 5", stream).await;
    assert_eq!(story.covers("moves").await, "0-30");
}

#[tokio::test]
async fn equal_keys_make_one_row_however_they_are_spelled() {
    let story = Story::caught_up(60, "finality: 5").await;
    // Each key comes in two blocks, the second time with another scale, sign or unit.
    let (pair, is_second) = ("(block_number / 2)", "block_number % 2 = 1");
    let keys = [
        format!("round({pair}, ({is_second})::int)"),
        format!("to_jsonb(round({pair}, ({is_second})::int))"),
        format!("CASE WHEN {is_second} THEN -0.0::float8 ELSE 0 END"),
        format!("{pair} * CASE WHEN {is_second} THEN interval ''1 day'' ELSE ''24 hours'' END"),
        format!("(''k'' || {pair} || repeat('' '', ({is_second})::int))::bpchar"),
        format!("nullif({pair} % 3, 0)"),
    ];
    let query = |key: &str| format!("SELECT *, {pair} AS pair, {key} AS key FROM blocks");
    let table = |(at, key): (usize, &String)| {
        let columns =
            "rows: count(*), odds: 'count(nullif(block_number % 2, 0))', total: sum(block_number)";
        format!(
            "{{ name: t{at}, query: '{}', key: [pair, key], columns: {{ {columns} }} }}",
            query(key)
        )
    };
    story.define(&Vec::from_iter(keys.iter().enumerate().map(table)).join(", ")).await.unwrap();
    // Some pairs are within a step, and some across two.
    story.derive(3).await;
    for fork in [59, 40, 4] {
        story.store().deleter.delete_above_block(fork, RollbackCause::Manual).await.unwrap();
        let by_hand = format!(
            "SELECT string_agg(concat_ws(' ', pair, rows, odds, total), ',' ORDER BY pair) FROM (
                 SELECT n / 2 AS pair, count(*) AS rows, sum(n % 2) AS odds, sum(n) AS total FROM generate_series(0, {fork}) n GROUP BY 1) t"
        );
        for (at, key) in keys.iter().enumerate() {
            let stored = format!(
                "SELECT string_agg(concat_ws(' ', pair, rows, odds, total), ',' ORDER BY pair) FROM derived.t{at}"
            );
            assert_eq!(story.db.text(&stored).await, story.db.text(&by_hand).await, "{key}");
        }
    }
}

#[tokio::test]
async fn a_build_goes_on_over_rows_that_another_process_has_merged() {
    let story = Story::caught_up(40, "").await;
    let query = "SELECT *, block_number % 20 AS slot FROM blocks";
    let table =
        format!("{{ name: slots, query: '{query}', key: [slot], columns: {{ rows: count(*) }} }}");
    story.define(&table).await.unwrap();
    let [first, second] = [(); 2].map(|()| story.store().derived);
    let build = first.builds().await.unwrap()[0].0;
    for process in [&first, &second, &second] {
        process.advance(build, 1).await.unwrap();
    }
    // It takes the keys of blocks 28 to 31 for new.
    assert_eq!(first.advance(build, 1).await, Err(StoreError::Conflict));
    first.advance(build, 100).await.unwrap();
    assert_eq!(first.statuses().await.unwrap()[0].error, None);
    let by_hand = format!("SELECT chain_id, slot, count(*) FROM ({query}) t GROUP BY 1, 2");
    story.assert_equal("slots", &by_hand).await;
}

#[tokio::test]
async fn readers_keep_the_old_table_and_their_views_until_the_new_one_has_caught_up() {
    let mut story = Story::caught_up(40, "").await;
    story.define(TOTAL).await.unwrap();
    story.derive(9).await;
    story.db.execute("CREATE VIEW mine AS SELECT rows FROM derived.total; CREATE INDEX ON derived.total (rows)").await;
    let (all, derived) =
        (story.db.text("SELECT count(*) FROM transactions").await, story.store().derived);

    // Another spelling is no change.
    story.define(&TOTAL.replace("SELECT *", "select  * /* all */")).await.unwrap();
    assert_eq!(derived.builds().await.unwrap().len(), 1);
    story
        .define(
            &TOTAL
                .replace("transactions'", "transactions WHERE success;'")
                .replace("(*)", "(*), most: max(value)"),
        )
        .await
        .unwrap();
    for (build, _) in derived.builds().await.unwrap() {
        derived.advance(build, 2).await.unwrap();
    }
    assert_eq!(
        (story.db.text("TABLE mine").await, story.covers("total").await),
        (all, "0-40".into())
    );
    assert_eq!(derived.statuses().await.unwrap()[0].state, DerivedState::Rebuilding);
    story.node.update(|chain| chain.reorg(30, 32));
    story.catch_up().await;
    story.derive(9).await;
    let by_hand =
        "SELECT chain_id, count(*), max(value) FROM transactions WHERE success GROUP BY 1";
    story.assert_equal("total", by_hand).await;

    story.define(&TOTAL.replace("rows", "others")).await.unwrap();
    story.derive(50).await;
    story.assert_equal("total", by_hand).await;
    assert!(
        derived
            .statuses()
            .await
            .unwrap()
            .remove(0)
            .error
            .unwrap()
            .contains("view mine depends on column rows")
    );
    story.db.execute("DROP VIEW mine").await;
    story.derive(50).await;
    story.assert_equal("total", "SELECT chain_id, count(*) FROM transactions GROUP BY 1").await;
    assert_eq!(
        story.db.text("SELECT count(*) FROM pg_tables WHERE schemaname = 'derived'").await,
        "3"
    );
}

#[tokio::test]
async fn a_definition_whose_source_trails_the_head_replaces_one_that_is_ahead_of_it() {
    let contracts = format!("contracts: [{}]", Kind::Coin.config("reorg_safe_distance: 3"));
    let mut story = Story::with(chain(40), "", &contracts).await;
    story.settle().await;
    story.define(TOTAL).await.unwrap();
    story.derive(9).await;
    assert_eq!(story.covers("total").await, "0-40");
    story.define(&TOTAL.replace("transactions", "events.coin_transfer")).await.unwrap();
    story.derive(9).await;
    assert_eq!(story.covers("total").await, "0-37");
    let by_hand = "SELECT chain_id, count(*) FROM events.coin_transfer GROUP BY 1";
    story.assert_equal("total", by_hand).await;
}

#[tokio::test]
async fn it_follows_a_source_that_gains_history_and_claims_no_block_meanwhile() {
    let mut story = Story::new(chain(40), "start_block: 20").await;
    story.settle().await;
    story.define(PAYEES).await.unwrap();
    story.derive(9).await;
    assert_eq!(story.covers("payees").await, "20-40");
    story.reconfigure("start_block: 5", "").await;
    story.derive(9).await;
    assert_eq!(story.covers("payees").await, "");
    story.settle().await;
    story.derive(9).await;
    assert_eq!(story.covers("payees").await, "5-40");
    story.assert_equal("payees", PAYEES_BY_HAND).await;
}

#[tokio::test]
async fn nothing_that_a_user_does_to_it_stops_a_rollback() {
    let mut story = Story::caught_up(30, "").await;
    story.define(PAYEES).await.unwrap();
    let forbid = "CREATE FUNCTION forbid() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
                  CREATE TRIGGER forbid AFTER DELETE ON derived.payees FOR EACH ROW EXECUTE FUNCTION forbid()";
    for deed in [forbid, "DROP TABLE derived.payees", "DROP SCHEMA derived CASCADE"] {
        story.derive(9).await;
        story.db.execute(deed).await;
        story.node.update(|chain| chain.reorg(10, 11));
        story.converge().await;
        assert_eq!(story.covers("payees").await, "");
        story.derive(9).await;
        story.derive(9).await;
        story.assert_equal("payees", PAYEES_BY_HAND).await;
    }
    story.define("").await.unwrap();
    story.db.execute("DROP TABLE derived.payees").await;
    story.derive(9).await;
    assert_eq!(
        story.db.text("SELECT count(*) FROM pg_tables WHERE schemaname = 'derived'").await,
        "0"
    );
}

#[tokio::test]
async fn a_slow_step_holds_up_no_rollback_and_is_void_after_one() {
    let story = Story::caught_up(20, "").await;
    let gate = "CREATE FUNCTION gate(bigint) RETURNS int LANGUAGE plpgsql IMMUTABLE
                AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN 1; END'";
    story.db.execute(gate).await;
    story.define(&TOTAL.replace("count(*)", "count(gate(block_number))")).await.unwrap();
    let (derived, mut keeper) = (story.store().derived, story.db.pool.begin().await.unwrap());
    let build = derived.builds().await.unwrap()[0].0;
    sqlx::raw_sql("SELECT pg_advisory_xact_lock(7)").execute(&mut *keeper).await.unwrap();
    let roll_back = async {
        story
            .db
            .await_text("SELECT count(*) FROM pg_locks WHERE objid = 7 AND NOT granted", 1)
            .await;
        story.store().deleter.delete_above_block(10, RollbackCause::Manual).await.unwrap();
        drop(keeper);
    };
    assert_eq!(tokio::join!(derived.advance(build, 100), roll_back).0, Err(StoreError::Conflict));
    story.derive(100).await;
    story.assert_equal("total", "SELECT chain_id, count(*) FROM transactions GROUP BY 1").await;
}

#[tokio::test]
async fn a_query_can_change_nothing() {
    let story = Story::caught_up(5, "").await;
    let functions = "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM reorgs RETURNING 1';
                     CREATE FUNCTION innocent(bigint) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN wipe(); END'";
    story.db.execute(functions).await;
    story.define(&TOTAL.replace("count(*)", "count(innocent(block_number))")).await.unwrap();
    story.derive(1).await;
    let error = story.store().derived.statuses().await.unwrap().remove(0).error.unwrap();
    assert!(error.contains("cannot execute DELETE in a read-only transaction"), "{error}");
}

#[tokio::test]
async fn what_cannot_be_kept_by_increments_is_refused() {
    let story = Story::caught_up(1, "").await;
    let define = async |query: &str, column: &str| {
        story
            .define(&format!("{{ name: t, query: {query:?}, columns: {{ c: {column:?} }} }}"))
            .await
    };
    let rows = |rest: &str| format!("SELECT t.chain_id, t.block_number, t.value {rest}");
    let (from, same) =
        ("FROM transactions t", "o.chain_id = t.chain_id AND o.from_address = t.from_address");
    for query in [
        rows(&format!(
            "{from} JOIN events.coin_transfer o ON o.chain_id = t.chain_id AND o.to = t.to_address -- the end"
        )),
        rows(&format!(", date_trunc('day', block_time), to_timestamp(1) {from}; -- the end")),
        rows(&format!(", row_number() OVER (PARTITION BY chain_id, block_number) {from}")),
        rows(&format!("{from} GROUP BY 1, 2, 3 HAVING count(*) > 1")),
        rows(&format!(
            "{from} WHERE NOT EXISTS (SELECT FROM transactions o WHERE {same} AND o.block_number < t.block_number)"
        )),
        rows(&format!(
            "{from}, LATERAL (SELECT nonce FROM transactions o WHERE {same} AND t.block_number >= o.block_number LIMIT 1) x"
        )),
        format!("WITH t AS NOT MATERIALIZED ({}) TABLE t UNION ALL TABLE t", rows(from)),
        rows("FROM public.transactions t"),
        rows(&format!(
            "{from} LEFT JOIN transactions o ON {same} WHERE t.to_address <> '\\x3078' AND 'now' <> t.value::text"
        )),
        rows(&format!("{from} WHERE EXISTS (SELECT FROM transactions o WHERE {same})")),
        rows(&format!("{from} JOIN blocks \"A b\" USING (chain_id, block_number)")),
    ] {
        assert_eq!(define(&query, "sum(value)").await, Ok(()), "{query}");
    }
    let (whole, ahead) =
        ("one block's rows can't be asked of it alone", "may look at later blocks");
    for (query, message) in [
        (
            "SELECT chain_id,\n  blok_number FROM blocks".into(),
            "line 2:   blok_number FROM blocks\n          ^",
        ),
        (
            "SELECT chain_id, value FROM transactions".into(),
            "it has to give the column `block_number`",
        ),
        ("DELETE FROM blocks RETURNING *".into(), "syntax error"),
        ("WITH gone AS (DELETE FROM blocks RETURNING *) TABLE gone".into(), "data-modifying"),
        (format!("{}; DROP TABLE blocks", rows(from)), "multiple commands"),
        (rows("FROM events.coin_transfers t"), "does not exist"),
        (rows("FROM native_transfers t"), "which no network's `index` has"),
        (rows(&format!("{from} JOIN accounts ON address = to_address")), "it reads `accounts`"),
        (rows(&format!("{from} WHERE block_time > now() - interval '1 day'")), "it uses now()"),
        (rows(&format!("{from} WHERE block_time > current_date")), "current_date"),
        (rows(&format!("{from} WHERE random() < 0.5")), "it uses random()"),
        (rows(&format!("{from} WHERE block_time > 'today'")), "another time at each start"),
        (rows(&format!("{from} WHERE to_address = '0xAb'")), "write '\\xAb'"),
        (
            rows(&format!("{from} JOIN events.coin_transfer o ON o.to = t.to_address")),
            "all chains from `o`",
        ),
        (rows(&format!("{from} LIMIT 5")), whole),
        (format!("SELECT chain_id, block_number + 1 AS block_number, value {from}"), whole),
        (
            format!(
                "SELECT chain_id, max(block_number) AS block_number, value {from} GROUP BY 1, 3"
            ),
            whole,
        ),
        (
            format!(
                "SELECT chain_id, block_number, sum(value) OVER (ORDER BY block_number) AS value {from}"
            ),
            whole,
        ),
        (format!("WITH t AS ({}) TABLE t UNION ALL TABLE t", rows(from)), whole),
        ("SELECT 1 AS chain_id, 1 AS block_number, 1 AS value".into(), whole),
        (
            rows(&format!(
                "{from} WHERE NOT EXISTS (SELECT FROM transactions o WHERE {same} AND t.block_number <= o.block_number)"
            )),
            ahead,
        ),
        (
            rows(&format!(
                "{from} WHERE to_address NOT IN (SELECT from_address FROM failed_transactions)"
            )),
            ahead,
        ),
        (
            rows(&format!(
                "{from} JOIN (SELECT DISTINCT ON (from_address) * FROM transactions ORDER BY from_address, nonce DESC) o ON {same}"
            )),
            ahead,
        ),
        (rows(&format!("{from} WHERE value = (SELECT max(value) FROM transactions)")), ahead),
        (
            rows(&format!(
                "{from} WHERE NOT EXISTS (SELECT FROM transactions o WHERE {same} AND o.block_number > t.block_number)"
            )),
            ahead,
        ),
        (
            rows(&format!(
                "{from} JOIN (SELECT to_address, count(*) FROM transactions GROUP BY 1) o ON count > 1 AND o.to_address = t.to_address"
            )),
            ahead,
        ),
    ] {
        let refusal = define(&query, "sum(value)").await.expect_err(&query);
        assert!(
            refusal.starts_with("table `t`: query: ") && refusal.contains(message),
            "{query}: {refusal}"
        );
    }
    for (column, message) in [
        ("sum(valeu)", "column `c`: column \"valeu\" does not exist"),
        ("sum(value::float8)", "not exact"),
        ("sum(max(value))", "aggregate functions are not allowed"),
        ("min(value::text COLLATE \"C\")", "leave out COLLATE"),
        ("last(ARRAY[value])", "use `to_jsonb`"),
        ("max(clock_timestamp())", "it uses clock_timestamp()"),
        ("avg(value)", "tables[0].columns.c: an average"),
    ] {
        let refusal = define(&rows(from), column).await.expect_err(column);
        assert!(refusal.contains(message), "{column}: {refusal}");
    }
}
