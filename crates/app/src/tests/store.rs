//! What PostgreSQL holds when writes fail, race or are cut short.

use prism_domain::{
    BlockRef, BlockRows, Header, ReorgSource, RollbackCause,
    internal::{Activity, Segment},
    ports::StoreError,
};
use prism_testkit::{Effect, Fault, SimChain, Tables, Traffic};

use super::{
    story::{Story, chain, tables},
    support::eventually,
};

async fn everything(story: &Story) -> Tables {
    story.db.dump(31337, &[&tables()[..], &["networks", "reorgs", "latest_blocks"]].concat()).await
}

#[tokio::test]
async fn a_failure_at_any_step_of_the_cascade_changes_nothing() {
    let story = Story::caught_up(30, "").await;
    let before = everything(&story).await;
    let deletes = tables().into_iter().map(|table| ("DELETE", table));
    let others = [
        ("UPDATE", "accounts"),
        ("INSERT", "reorgs"),
        ("UPDATE OF tip_block", "networks"),
        ("UPDATE OF epoch", "networks"),
    ];
    for (operation, table) in deletes.chain(others) {
        story.db.sabotage(operation, table).await;
        let outcome = story.store().deleter.delete_above_block(3, RollbackCause::Manual).await;
        story.db.repair().await;
        assert_eq!(
            outcome,
            Err(StoreError::Unavailable("sabotaged".into())),
            "{operation} {table}"
        );
        assert_eq!(everything(&story).await.difference_from(&before), None, "{operation} {table}");
    }
}

#[tokio::test]
async fn a_connection_cut_during_a_rollback_changes_nothing_and_it_is_retried() {
    let mut story = Story::caught_up(30, "").await;
    let before = story.node.chain();
    story.node.update(|chain| chain.reorg(5, 6));
    let db = story.db.clone();
    let mut obstacle = db.pool.begin().await.unwrap();
    sqlx::query("SELECT FROM blocks WHERE block_number = 30 FOR UPDATE")
        .execute(&mut *obstacle)
        .await
        .unwrap();
    let cut = async {
        db.await_lock_waiters(1).await;
        db.cut_connections().await;
    };

    assert_eq!(tokio::join!(story.step(), cut).0.activity, Activity::Waiting);
    obstacle.rollback().await.unwrap();
    db.assert_holds(&before, 0, &tables()).await;
    story.converge().await;
}

#[tokio::test]
async fn a_rollback_misses_no_account_that_another_program_rewrites() {
    let mut story = Story::caught_up(30, "").await;
    story.node.update(|chain| chain.reorg(5, 6));
    let db = story.db.clone();
    let mut other = db.pool.begin().await.unwrap();
    sqlx::query("UPDATE accounts SET sent_count = sent_count").execute(&mut *other).await.unwrap();
    let commit_once_it_waits = async {
        db.await_lock_waiters(1).await;
        other.commit().await.unwrap();
    };

    tokio::join!(story.step(), commit_once_it_waits);
    story.converge().await;
}

#[tokio::test]
async fn a_crash_at_every_wait_leaves_whole_linked_blocks() {
    let mut story = Story::caught_up(6, "").await;
    for is_rollback in [false, true] {
        for nth in 0.. {
            let before = story.node.chain();
            story.node.update(|chain| chain.reorg(if is_rollback { 2 } else { 0 }, 3));
            let crashed = story.crash_at(nth).await;

            let stored = story.db.dump(31337, &tables()).await;
            let count = stored.rows("blocks").count();
            let is_prefix_of = |chain: &SimChain| {
                chain.blocks().get(..count).is_some_and(|blocks| Tables::expected(blocks) == stored)
            };
            assert!(
                is_prefix_of(&before) || is_prefix_of(&story.node.chain()),
                "crash at wait {nth}"
            );
            story.catch_up().await;
            if !crashed {
                assert!(nth > 10, "the step had only {nth} waits");
                break;
            }
        }
    }
    story.converge().await;
}

#[tokio::test]
async fn a_stale_writer_is_refused() {
    let story = Story::caught_up(10, "finality: 3").await;
    let (store, before) = (story.store(), everything(&story).await);
    let (tip, stale) = (
        store.blocks.position().await.unwrap().tip.unwrap(),
        BlockRef { number: 10, hash: <_>::default() },
    );
    let detected = |tip| RollbackCause::Detected { source: ReorgSource::ParentHash, tip };
    let child_of_stale =
        Segment::link(vec![BlockRows::new(Header::new(11, stale.hash, stale.hash))]).unwrap();

    assert_eq!(
        store.writer.append(&child_of_stale, &story.config.networks[0].index, None).await,
        Err(StoreError::Conflict)
    );
    assert_eq!(store.finality.finalize(9, stale).await, Err(StoreError::Conflict));
    assert_eq!(
        store.deleter.delete_above_block(8, detected(stale)).await,
        Err(StoreError::Conflict)
    );
    assert_eq!(store.deleter.delete_above_block(6, detected(tip)).await, Err(StoreError::Conflict));
    assert_eq!(everything(&story).await, before);
}

#[tokio::test]
async fn a_reorg_across_partitions_and_a_backfill_that_ends_indexed() {
    let mut chain = SimChain::starting_at(1, 99_990);
    chain.mine(90);
    let mut story = Story::new(chain, "").await;
    let indexes =
        "SELECT count(*) FROM pg_indexes WHERE indexname LIKE 'transactions\\_p%\\_tx\\_hash'";
    story
        .node
        .inject(Fault::on("eth_getBlockByNumber", Effect::Result(().into())).with_param("0x186a5"));
    story.complains_of("block 100005").await;
    assert_eq!(story.db.text(indexes).await, "1", "only the full partition is indexed");

    story.node.heal();
    story.restart().await;
    story.converge().await;
    assert_eq!(story.db.text(indexes).await, "2");
    story.node.update(|chain| chain.reorg(85, 86));
    story.converge().await;
}

#[tokio::test]
async fn a_rollback_reads_only_what_it_deletes() {
    let mut story = Story::caught_up(10, "").await;
    story.db.execute(
        "INSERT INTO transactions (chain_id, block_number, tx_index, tx_hash) SELECT 31337, 1, n, '' FROM generate_series(100, 100000) n;
         INSERT INTO accounts SELECT 31337, int4send(n), 1, 0, 1 FROM generate_series(100, 100000) n",
    )
    .await;
    story.node.update(|chain| chain.reorg(3, 4));
    story.catch_up().await;
    // A backend publishes its counters when it ends.
    story.db.cut_connections().await;

    let busy = "FROM pg_stat_user_tables WHERE relname IN ('transactions_p1', 'accounts')";
    eventually("the delete was counted", async || {
        story.db.text(&format!("SELECT sum(n_tup_del) > 0 {busy}")).await == "true"
    })
    .await;
    let read: u64 = story
        .db
        .text(&format!("SELECT sum(seq_tup_read + idx_tup_fetch) {busy}"))
        .await
        .parse()
        .unwrap();
    assert!(read < 1_000, "{read} rows were read");
}

#[tokio::test]
async fn no_transaction_is_open_during_a_call_and_finality_rewrites_no_row() {
    let mut chain = chain(3);
    chain.traffic = Traffic::Empty;
    let mut story = Story::new(chain, "finality: 2").await;
    story.converge().await;
    let versions = "SELECT string_agg(xmin::text, ',' ORDER BY block_number) FROM blocks WHERE block_number <= 3";
    let before = story.db.text(versions).await;
    story.node.update(|chain| chain.mine(500));
    story.converge().await;
    assert_eq!(story.db.text(versions).await, before);

    story.node.update(|chain| chain.mine(1));
    story.node.inject(Fault::always(Effect::Hang).with_param("0x1f8"));
    let asked = story.node.calls("eth_getBlockByNumber").len();
    let watch = async {
        eventually("the call hung", async || {
            story.node.calls("eth_getBlockByNumber").len() > asked + 1
        })
        .await;
        let open = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'";
        story.db.await_text(open, 0).await;
    };
    tokio::select! {
        step = story.follower.step() => panic!("the call did not hang: {step:?}"),
        () = watch => {}
    }
}

#[tokio::test]
async fn overlapping_appends_commit_in_order_and_a_failure_voids_what_follows() {
    let story = Story::caught_up(3, "").await;
    // Both appends then find the indexes due, as at the end of a backfill.
    story.db.execute("UPDATE partitions SET indexed = false; DROP INDEX token_transfers_p1_token_address, transactions_p1_tx_hash").await;
    story.node.update(|chain| chain.mine(4));
    let (source, store) =
        (story.prism.source_for(&story.config.networks[0]).unwrap(), story.store());
    let mut segments = Vec::new();
    for number in 4..=7 {
        let rows = story.config.networks[0]
            .index
            .select(source.block(number).await.unwrap(), <_>::default());
        segments.push(Segment::link(vec![rows]).unwrap());
    }
    let append =
        |at: usize| store.writer.append(&segments[at], &story.config.networks[0].index, None);
    assert_eq!(tokio::join!(biased; append(0), append(1)), (Ok(()), Ok(())));

    let before = everything(&story).await;
    story.db.execute("ALTER TABLE blocks ADD CONSTRAINT obstacle CHECK (block_number <> 6)").await;
    let (failed, voided) = tokio::join!(biased; append(2), append(3));
    assert_eq!((failed.is_err(), voided), (true, Err(StoreError::Conflict)));
    assert_eq!(everything(&story).await, before);
}
