//! What a rollback or a restore does to a network's position. A store only carries it out.

use crate::{BlockNumber, Epoch, Position, Reorg, ReorgSource, RollbackCause};

/// The reorg that deleting above `fork_block` is to be, with its lists still empty. `None` if the
/// stored chain is no longer the one that `cause` was found on, or has nothing to delete.
///
/// `lowest_unfinal` is the lowest block above the finalized one that only contracts rely on.
pub fn plan_rollback(
    position: &Position,
    mut fork_block: BlockNumber,
    cause: RollbackCause,
    lowest_unfinal: Option<BlockNumber>,
) -> Option<Reorg> {
    position.tip.filter(|tip| tip.number > fork_block)?;
    if let RollbackCause::Detected { tip, .. } = cause {
        if position.tip != Some(tip) || position.finalized > Some(fork_block) {
            return None;
        }
        // A contract may start before its network. If the network's first block is orphaned, the
        // fork is somewhere below it, so all that contracts hold there and isn't final goes too.
        if let Some(lowest) = lowest_unfinal.filter(|_| fork_block + 1 == position.start_block) {
            fork_block = fork_block.min(lowest.saturating_sub(1));
        }
    }
    Some(Reorg::new(Epoch(position.epoch.0 + 1), fork_block, cause.source()))
}

/// The finalized block once `reorg` has left `tip` as the newest stored one.
pub fn finalized_after(
    position: &Position,
    reorg: &Reorg,
    tip: Option<BlockNumber>,
) -> Option<BlockNumber> {
    let lowered = reorg.fork_block.min(tip.unwrap_or(u64::MAX));
    position.finalized.map(|block| if block > reorg.fork_block { lowered } else { block })
}

/// The reorg that a restored store records. It deletes nothing.
///
/// Consumers may know of blocks and reorgs that the store doesn't, and only what it holds as final
/// is surely common to both. The epoch jumps to the clock's `milliseconds`, above any that the lost
/// history can have reached, which keeps a consumer right that knows nothing of stores.
pub fn plan_restore(position: &Position, first_block: BlockNumber, milliseconds: u64) -> Reorg {
    let fork_block = position.finalized.unwrap_or(first_block.saturating_sub(1));
    Reorg::new(Epoch(milliseconds.max(position.epoch.0 + 1)), fork_block, ReorgSource::Restore)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{B256, BlockRef};

    const TIP: BlockRef = BlockRef { number: 20, hash: B256::ZERO };
    const DETECTED: RollbackCause =
        RollbackCause::Detected { source: ReorgSource::ParentHash, tip: TIP };

    fn position(finalized: u64) -> Position {
        Position { start_block: 10, tip: Some(TIP), finalized: Some(finalized), ..<_>::default() }
    }

    fn fork(finalized: u64, asked: u64, cause: RollbackCause) -> Option<u64> {
        plan_rollback(&position(finalized), asked, cause, Some(7)).map(|reorg| reorg.fork_block)
    }

    #[test]
    fn only_an_operator_may_delete_a_final_block() {
        assert_eq!([15, 14].map(|asked| fork(15, asked, DETECTED)), [Some(15), None]);
        assert_eq!([20, 14].map(|asked| fork(15, asked, RollbackCause::Manual)), [None, Some(14)]);
        let reorg = Reorg::new(Epoch(1), 14, ReorgSource::Manual);
        let after = |finalized, tip| finalized_after(&position(finalized), &reorg, tip);
        assert_eq!(
            [after(15, Some(14)), after(15, Some(11)), after(12, None)],
            [14, 11, 12].map(Some)
        );
    }

    #[test]
    fn a_fork_at_the_start_takes_what_contracts_hold_below_it() {
        assert_eq!([10, 9].map(|asked| fork(5, asked, DETECTED)), [Some(10), Some(6)]);
        assert_eq!(fork(5, 9, RollbackCause::Manual), Some(9));
    }
}
