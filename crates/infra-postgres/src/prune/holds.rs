//! Who still needs which blocks.

use std::collections::BTreeSet;

use prism_domain::{
    Name,
    internal::{Attendance, Hold, Holder, Readers},
};

use super::PgPruner;
use crate::{
    derived::PgDerived,
    leases::read_roster,
    sql::{ReadColumn, Result, Tx, query},
};

/// Each stream, and the lowest block of which it has anything left to say: after its cursor, after
/// a rollback that it has yet to hear of, in a gap, or in a replay of addresses.
const STREAMS: &str = "SELECT stream, least(
        next_block,
        CASE WHEN notifies_finality THEN next_final END,
        (SELECT min(greatest(fork_block + 1, c.first_block)) FROM reorgs r WHERE r.chain_id = c.chain_id AND r.epoch > c.epoch),
        (SELECT min(coalesce(d.next_block, greatest(g.first_block, c.first_block)))
         FROM gaps g LEFT JOIN stream_debts d ON (d.gap, d.stream) = (g.id, c.stream)
         WHERE g.chain_id = c.chain_id AND g.id > c.last_gap
           AND (d.gap IS NULL AND lack ->> 'kind' <> 'children' OR d.next_block < d.end_block)),
        (SELECT min(a.next_block) FROM address_replays a WHERE (a.stream, a.chain_id) = (c.stream, c.chain_id)))
    FROM stream_cursors c WHERE chain_id = $1";

impl PgPruner {
    pub(super) async fn read_holds(
        &self,
        tx: &mut Tx,
        readers: Option<&Readers>,
    ) -> Result<Vec<Hold>> {
        let coverage = self.database.read_coverage(tx, self.chain_id).await?;
        let derived = PgDerived::new(self.database.clone(), self.chain_id);
        let mut holds = coverage.holds();
        holds.extend(derived.holds(tx, &coverage.network).await?);

        let instances = read_roster(tx).await?.instances.into_values();
        let running = instances.filter(|it| it.attendance != Attendance::Absent);
        let duties = running.flat_map(|it| it.duties);
        let duties = duties.filter(|duty| duty.network == coverage.network.spec.name);
        let mut unseen: BTreeSet<Name> = duties.filter_map(|duty| duty.stream).collect();
        let Readers { streams, exports } = readers.cloned().unwrap_or_default();
        unseen.extend(streams.iter().chain(exports.keys()).cloned());
        let wanted = unseen.clone();
        let counts = |name: &Name| readers.is_none() || wanted.contains(name);

        for row in query(STREAMS).bind(self.id()).fetch_all(&mut **tx).await? {
            let name = row.read_at(0)?;
            if counts(&name) && !exports.contains_key(&name) {
                unseen.remove(&name);
                holds.push(Hold { holder: Holder::Stream(name), block: row.read_at(1)? });
            }
        }
        let select = query("SELECT name FROM exports WHERE chain_id = $1").bind(self.id());
        let rows = select.fetch_all(&mut **tx).await?;
        let stored = rows.iter().map(|row| row.read_at(0)).chain(exports.keys().cloned().map(Ok));
        for name in stored.collect::<Result<BTreeSet<Name>>>()? {
            if counts(&name) && !streams.contains(&name) {
                let state = self.database.export_state(tx, self.chain_id, &name).await?;
                let target = exports
                    .get(&name)
                    .map(|it| &it.0)
                    .or(state.ledger.as_ref().map(|it| &it.target));
                let block = target.map_or(Some(0), |target| state.plan(target).next_block());
                unseen.remove(&name);
                holds.extend(block.map(|block| Hold { holder: Holder::Export(name), block }));
            }
        }
        holds.extend(unseen.into_iter().map(|it| Hold { holder: Holder::Newcomer(it), block: 0 }));

        let first = coverage.first_kept_block();
        holds
            .iter_mut()
            .filter(|it| it.holder != Holder::Finality)
            .for_each(|it| it.block = it.block.max(first));
        holds.sort_by_key(|hold| hold.block);
        Ok(holds)
    }
}
