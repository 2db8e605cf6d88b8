//! What a filtered page costs, by PostgreSQL's own count.

use prism_testkit::Traffic;
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};

use crate::served::Served;

const MOST_PAGES: u64 = 500;
const OTHERS: &str = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'";

/// The pages of the two tables and their indexes that have been read so far.
async fn pages_read(served: &Served) -> u64 {
    // A backend reports its counts when it ends.
    served.db.execute(&format!("SELECT pg_terminate_backend(pid, 30000) {OTHERS}")).await;
    let sum = "SELECT sum(heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit)
        FROM pg_statio_user_tables WHERE relname IN ('token_transfers_p1', 'coin_transfer')";
    served.db.text(sum).await.parse().unwrap()
}

#[tokio::test]
async fn a_page_reads_little_wherever_its_rows_are() {
    let [coin, other] = [Traffic::token(0), Traffic::token(1)];
    let [old, rare, absent] = [100, 101, 102].map(Traffic::account);
    let contract = format!(
        "contracts: {{ name: Coin, address: {coin}, events: 'Transfer(address indexed from, address indexed to, uint256 value)' }}"
    );
    let served = Served::start(3, &contract).await;
    served
        .db
        .await_text("SELECT count(*) FROM pg_indexes WHERE tablename = 'coin_transfer'", 3)
        .await;
    served.db.await_text("SELECT bool_and(indexed) FROM partitions", true).await;
    // `old` has a fifth of all rows, and none of the newer ones. `rare` has one in 500.
    let fill = format!(
        "ALTER TABLE token_transfers_p1 SET (autovacuum_enabled = off);
         ALTER TABLE events.coin_transfer SET (autovacuum_enabled = off);
         INSERT INTO token_transfers (chain_id, block_number, tx_index, tx_hash, log_index, batch_index, standard, token_address, from_address, to_address, amount)
         SELECT 31337, 10 + n / 20, 0, sha256(''), n % 20, 0, 'erc20', '\\x{coin:x}', substr(sha256(int4send(n)), 1, 20),
                CASE WHEN n % 500 = 0 THEN '\\x{rare:x}' WHEN n < 20000 THEN '\\x{old:x}' ELSE substr(sha256(int4send(-n)), 1, 20) END, n
         FROM generate_series(1, 100000) n;
         INSERT INTO events.coin_transfer (chain_id, block_number, tx_index, tx_hash, log_index, contract_address, \"from\", \"to\", value)
         SELECT chain_id, block_number, tx_index, tx_hash, log_index, token_address, from_address, to_address, amount
         FROM token_transfers WHERE block_number >= 10;
         ANALYZE token_transfers, events.coin_transfer"
    );
    let mut connection = PgConnection::connect(&served.db.url).await.unwrap();
    raw_sql(AssertSqlSafe(fill)).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();

    let either = format!(
        r#"{{ or: [{{ fromAddress: {{ eq: "{old}" }} }}, {{ toAddress: {{ in: ["{old}", "{absent}"] }} }}] }}"#
    );
    let mut before = pages_read(&served).await;
    for (request, rows) in [
        (format!("token-transfers?to_address={old}"), 100),
        (format!("token-transfers?to_address={old}&cursor=4000-0-3-0"), 100),
        (format!("token-transfers?to_address={rare}"), 100),
        (format!("token-transfers?to_address={absent}"), 0),
        (format!("token-transfers?token_address={coin}&to_address={old}"), 100),
        (format!("token-transfers?token_address={coin}&to_address={rare}"), 100),
        (format!("events/Coin/Transfer?to={old}"), 100),
        (format!("events/Coin/Transfer?contract_address={other}"), 0),
        (format!("events/Coin/Transfer?contract_address={coin}&to={old}"), 100),
        (format!("{{ page: tokenTransfers(where: {either}) {{ nodes {{ amount }} }} }}"), 100),
    ] {
        let found = match request.starts_with('{') {
            true => served.data(&request).await["page"]["nodes"].take(),
            false => served.get(&request).await.1["data"].take(),
        };
        assert_eq!(found.as_array().map(Vec::len), Some(rows), "{request}");
        let now = pages_read(&served).await;
        let pages = now - std::mem::replace(&mut before, now);
        assert!(pages < MOST_PAGES && (pages > 0 || rows == 0), "{request} read {pages}");
    }
}
