//! Work that began before a reindex, and ends after it.

use prism_domain::{BlockRows, ContractBatch, Segment, ports::StoreError};

use super::{
    expected_events::Kind::{Any, Pool},
    story::{Story, chain},
};

#[tokio::test]
async fn a_batch_from_before_a_reindex_is_refused_even_at_the_same_checkpoint() {
    let mut story = Story::with(chain(10), "", &format!("contracts: {}", Pool.config(""))).await;
    story.settle().await;
    let (store, contract) =
        (story.store(), story.config.networks[0].contracts[0].definition.clone());
    let generation = async || store.checkpoints_with_generations().await.unwrap().1[0].1;
    let batch = |range| ContractBatch {
        contract: contract.name.clone(),
        fingerprint: contract.fingerprint().into(),
        range,
        blocks: Vec::new(),
        children: <_>::default(),
    };
    let (epoch, old) = (store.position().await.unwrap().epoch, generation().await);
    store.register_contract(&contract, true).await.unwrap();
    let new = generation().await;

    let conflict = Err(StoreError::Conflict);
    assert_eq!(store.commit_in_generation(&batch(0..=10), epoch, old).await, conflict);
    store.commit_in_generation(&batch(0..=10), epoch, new).await.unwrap();

    story.node.update(|chain| chain.mine(1));
    let header = story.source.head().await.unwrap();
    let (segment, batches) =
        (Segment::link(vec![BlockRows::new(header)]).unwrap(), [batch(11..=11)]);
    assert_eq!(store.append_in_generations(&segment, &batches, epoch, &[old]).await, conflict);
    store.append_in_generations(&segment, &batches, epoch, &[new]).await.unwrap();
}

#[tokio::test]
async fn a_read_from_before_a_table_was_emptied_is_not_taken_for_no_events() {
    let mut story = Story::with(chain(10), "", &format!("contracts: {}", Any.config(""))).await;
    story.settle().await;
    let (store, contract) = (story.store(), &story.config.networks[0].contracts[0].definition);
    assert!(!store.events(contract, 0..=10).await.unwrap().is_empty());

    let mut reindex = story.db.pool.begin().await.unwrap();
    sqlx::raw_sql("TRUNCATE events.any_transfer").execute(&mut *reindex).await.unwrap();
    let commit_once_it_waits = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity
                       WHERE datname = current_database() AND wait_event_type = 'Lock'";
        story.db.await_text(waiting, 1).await;
        reindex.commit().await.unwrap();
    };
    let (read, ()) = tokio::join!(store.events(contract, 0..=10), commit_once_it_waits);
    assert_eq!(read, Err(StoreError::Conflict));
}
