//! What a lease lets its holder do, and for how long.

use std::collections::BTreeSet;

use prism_domain::{
    ChainId, RollbackCause,
    internal::{Activity, Duty, NetworkRegistry},
    ports::StoreError,
};
use prism_infra_postgres::Database;

use super::story::Story;

#[tokio::test]
async fn nothing_is_read_or_written_under_a_lease_that_has_ended() {
    let story = Story::caught_up(10, "").await;
    let other = Database::connect(&story.db.url.parse().unwrap(), "public").await.unwrap();
    let (first, second) = (story.database.membership("1".into()), other.membership("2".into()));
    let duty: Duty = "test".parse().unwrap();
    let duties = BTreeSet::from([duty.clone()]);
    for member in [&first, &second] {
        member.check_in(&duties).await.unwrap();
        member.claim(&[&duty]).await.unwrap();
    }
    let lease = second.check_in(&duties).await.unwrap().leases[&duty];
    assert_eq!(lease.owner, first.id());
    let (store, roll_back) = (first.under(lease), RollbackCause::Manual);
    let chain = store.chain(ChainId(31337));
    chain.deleter.delete_above_block(9, roll_back).await.unwrap();

    story.db.execute("UPDATE instances SET checked_in_at = 'epoch' WHERE label = '1'").await;
    second.evict_absent().await.unwrap();
    // A new lease on the same duty doesn't revive the old one.
    first.check_in(&duties).await.unwrap();
    first.claim(&[&duty]).await.unwrap();

    let ended = Err(StoreError::Unavailable("this instance's lease has ended".into()));
    assert_eq!(chain.deleter.delete_above_block(5, roll_back).await.map(drop), ended);
    assert_eq!(chain.head.note_head(99).await, ended);
    assert_eq!(chain.blocks.position().await.map(drop), ended);
    assert_eq!(store.report(&duty.network, &Activity::Halted.into()).await, ended);
    assert_eq!(store.outbox(&duty.network, ChainId(31337)).note_failure("", None).await, ended);
    assert_eq!(story.database.networks().await.unwrap()[0].position.next_block(), 10);
}
