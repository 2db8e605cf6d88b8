//! Work that began before a reindex, and ends after it.

use prism_domain::{
    BlockRows,
    internal::{BatchPart, ContractBatch, Segment},
    ports::StoreError,
};

use super::{
    expected_events::Kind::{Any, Pool},
    story::{Story, chain},
};

#[tokio::test]
async fn a_batch_from_before_a_reindex_is_refused_even_at_the_same_checkpoint() {
    let mut story = Story::with(chain(10), "", &format!("contracts: {}", Pool.config(""))).await;
    story.settle().await;
    let (store, contract) = (story.store(), story.config.networks[0].contracts[0].clone());
    let generation = async || store.coverage.checkpoints().await.unwrap().1[0].generation;
    let (epoch, old) = (store.blocks.position().await.unwrap().epoch, generation().await);
    let batch = |range, generation| {
        let part = BatchPart::new(contract.clone(), generation, range, <_>::default());
        ContractBatch::new(epoch, vec![part])
    };
    story.reindex(&format!("contracts: {}", Pool.config(""))).await;
    let new = generation().await;

    let conflict = Err(StoreError::Conflict);
    assert_eq!(store.contracts.commit(&batch(0..=10, old)).await, conflict);
    store.contracts.commit(&batch(0..=10, new)).await.unwrap();

    story.node.update(|chain| chain.mine(1));
    let header = story.source.head().await.unwrap();
    let segment = Segment::link(vec![BlockRows::new(header)]).unwrap();
    let index = &story.config.networks[0].index;
    assert_eq!(store.writer.append(&segment, index, Some(&batch(11..=11, old))).await, conflict);
    store.writer.append(&segment, index, Some(&batch(11..=11, new))).await.unwrap();
}

#[tokio::test]
async fn a_read_from_before_a_table_was_emptied_is_not_taken_for_no_events() {
    let mut story = Story::with(chain(10), "", &format!("contracts: {}", Any.config(""))).await;
    story.settle().await;
    let (store, tables) = (story.store(), story.config.networks[0].contracts[0].tables());
    assert!(!store.audit.rows(&tables, 0..=10).await.unwrap().is_empty());

    let mut reindex = story.db.pool.begin().await.unwrap();
    sqlx::raw_sql("TRUNCATE events.any_transfer").execute(&mut *reindex).await.unwrap();
    let commit_once_it_waits = async {
        story.db.await_lock_waiters(1).await;
        reindex.commit().await.unwrap();
    };
    let (read, ()) = tokio::join!(store.audit.rows(&tables, 0..=10), commit_once_it_waits);
    assert_eq!(read, Err(StoreError::Conflict));
}
