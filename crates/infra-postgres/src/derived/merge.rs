//! The transaction that writes a step. It may begin before that of the step before has ended.

use std::ops::Range;

use prism_domain::{BlockNumber, ports::StoreError};
use tokio::sync::watch;

use super::{
    PgDerived,
    build::Build,
    increment::{BY_KEY, IN_BULK, Parts},
};
use crate::{
    database::UNSYNCED,
    sql::{Result, int, query},
};

/// Whose turn it is among steps that are under way together.
pub(super) struct Turns {
    /// The server can't see a step wait for the one before, so that one has to have its connection
    /// and its locks first.
    to_begin: watch::Sender<u64>,
    to_commit: watch::Sender<u64>,
}

impl Turns {
    pub(super) fn starting_at(turn: u64) -> Self {
        Self { to_begin: watch::Sender::new(turn), to_commit: watch::Sender::new(turn) }
    }
}

async fn await_turn(current: &watch::Sender<u64>, turn: u64) {
    // The sender is borrowed, so it can't go.
    let _ = current.subscribe().wait_for(|it| *it == turn).await;
}

impl PgDerived {
    /// A conflict unless the build is at `turn` once the steps before have committed.
    pub(super) async fn merge(
        &self,
        build: &Build,
        turn: u64,
        turns: &Turns,
        blocks: &Range<BlockNumber>,
        Parts { newcomers, others }: Parts,
    ) -> Result<()> {
        await_turn(if newcomers.is_empty() { &turns.to_commit } else { &turns.to_begin }, turn)
            .await;
        let lock = format!("LOCK {}, {} IN ROW EXCLUSIVE MODE", build.rows, build.journal);
        let opening = format!("{UNSYNCED}; {BY_KEY}; {IN_BULK}; {lock}");
        let mut tx = self.database.write_with(&opening).await?;
        turns.to_begin.send_replace(turn + 1);
        // No earlier step has had their keys, so neither one of those nor a rollback waits for this.
        newcomers.insert(&mut tx, build, blocks).await?;

        await_turn(&turns.to_commit, turn).await;
        let claim = query(
            "UPDATE derived_builds SET next_block = $3, turn = turn + 1, error = NULL, is_stuck = false WHERE id = $1 AND turn = $2",
        );
        let claim = claim.bind(int(build.id.0)).bind(int(turn)).bind(int(blocks.end));
        if claim.execute(&mut *tx).await?.rows_affected() == 0 {
            return Err(StoreError::Conflict.into());
        }
        others.merge(&mut tx, build, blocks).await?;
        tx.commit().await?;
        turns.to_commit.send_replace(turn + 1);
        Ok(())
    }
}
