//! The five promises, as checks. What is expected comes from the chain's transactions alone.

use std::{collections::HashSet, sync::Arc, time::Duration};

use prism_domain::{B256, U256};
use prism_testkit::{Row, SimBlock, SimSink, Tables};
use serde_json::Value;
use tokio::time::Instant;

use super::{World, clock::skip, node::REVERSIBLE, setup::Stream};
use crate::tests::{story, support::lake::rows_in};

/// Short enough for a lease to last from one check-in to the next.
const STRIDE: Duration = Duration::from_secs(3);
/// Far beyond the longest that prism waits between two attempts.
const DEADLINE: Duration = Duration::from_secs(900);
/// A skip makes a whole stride of the briefest pause, and with an unlucky provider each contract
/// may pause at each block.
const STRIDES_FOR_A_BLOCK: u32 = 4;

fn tables() -> Vec<&'static str> {
    [story::tables(), vec!["native_transfers"]].concat()
}

fn built_in(blocks: &[Arc<SimBlock>], threshold: u128) -> Tables {
    let mut tables = Tables::traced(blocks);
    let large = tables.0.remove("large_transfers").into_iter().flatten();
    let large = large.filter(|row| row["value"].parse::<U256>().unwrap() > U256::from(threshold));
    large.for_each(|row| tables.insert("large_transfers", row));
    tables
}

impl World {
    fn sink(&self, stream: Stream) -> &SimSink {
        &self.operator.sinks[stream as usize]
    }

    pub(super) async fn number(&self, column: &str) -> Option<u64> {
        self.db.text(&format!("SELECT {column} FROM networks")).await.parse().ok()
    }

    /// The rows of every table, for the blocks up to `last`.
    pub(super) async fn expected(&self, last: u64) -> Tables {
        let (chain, setup) = (self.node.chain(), &self.operator.setup);
        let range = self.number("history_from").await.unwrap()..=last;
        let blocks = chain.blocks().iter().filter(|block| range.contains(&block.number));
        let mut expected =
            built_in(&Vec::from_iter(blocks.cloned()), setup.threshold).only(&setup.tables());
        for contract in &setup.contracts {
            let last = last.min(chain.head().number - contract.distance);
            contract.kind.expect_if_widened(
                contract.is_widened,
                &chain,
                contract.start..=last,
                &mut expected,
            );
        }
        expected
    }

    /// The last block that a stream of every contract can send.
    pub(super) fn sendable(&self) -> u64 {
        let distances = self.operator.setup.contracts.iter().map(|contract| contract.distance);
        self.node.chain().head().number - distances.max().unwrap_or(0)
    }

    /// The first promise, at any moment.
    pub(super) async fn check_that_readers_see_one_chain(&self) -> String {
        let stored =
            self.db.dump(31337, &[&tables()[..], &["coverage", "networks"]].concat()).await;
        let block =
            |row: &Row| self.node.mined[&row["block_hash"].parse::<B256>().unwrap()].clone();
        let mut blocks: Vec<_> = stored.rows("blocks").map(block).collect();
        blocks.sort_by_key(|block| block.number);
        for covered in stored.rows("coverage").filter(|it| tables().contains(&&*it["name"])) {
            let (table, first) = (&covered["name"], covered["first_block"].parse::<u64>().unwrap());
            // It counts blocks that are no longer there.
            if table == "accounts" && self.operator.setup.pruning.is_some() {
                continue;
            }
            let blocks = &blocks[blocks.partition_point(|block| block.number < first)..];
            assert!(
                blocks.windows(2).all(|it| it[1].parent_hash == it[0].hash),
                "the stored blocks don't link"
            );
            assert_eq!(blocks[0].number, first, "{table}");
            let threshold = &stored.rows("networks").next().unwrap()["large_transfer_threshold"];
            let expected = built_in(blocks, threshold.parse().unwrap()).only(&[table]);
            let mut held = stored.clone().only(&[table]);
            let is_covered = |row: &Row| {
                row.get("block_number").is_none_or(|it| it.parse::<u64>().unwrap() >= first)
            };
            held.0.values_mut().for_each(|rows| rows.retain(is_covered));
            assert_eq!(held.difference_from(&expected), None);
        }
        "a reader looks".to_owned()
    }

    /// The first promise, in the end.
    pub(super) async fn check_tables(&self) {
        let setup = &self.operator.setup;
        let contracts = setup.contracts.iter().flat_map(|contract| contract.tables());
        let all: Vec<_> = setup.tables().into_iter().chain(contracts).collect();
        let expected = self.expected(self.node.chain().head().number).await;
        let mut stored = self.db.dump(31337, &[&all[..], &["networks"]].concat()).await;
        let network = stored.0.remove("networks").unwrap().pop_first().unwrap();
        let [kept, swept] =
            ["pruned_before", "swept_before"].map(|it| network[it].parse::<u64>().unwrap());
        let left = rows_in(stored.clone(), ..swept);
        assert!(left.0.keys().all(|table| table == "accounts"), "not swept: {left:?}");
        assert_eq!(rows_in(stored, kept..).difference_from(&rows_in(expected, kept..)), None);
    }

    /// What the consumers of the contracts lack, or have in excess.
    async fn consumers_difference(&self) -> Option<String> {
        let last_final = self.node.chain().finalized.unwrap().min(self.sendable());
        let streamed = self.operator.setup.streamed_tables();
        for (stream, last) in [(Stream::Instant, self.sendable()), (Stream::Finalized, last_final)]
        {
            let mut expected = self.expected(last).await;
            expected
                .0
                .retain(|table, _| table.starts_with("events.") || streamed.contains(&&**table));
            let mut held = self.sink(stream).consumer().tables();
            // A contract that trails may be added after later blocks were sent.
            if self.operator.start_before_additions.is_some() {
                let is_due = |row: &Row| row["block_number"].parse::<u64>().unwrap() <= last;
                held.0.values_mut().for_each(|rows| rows.retain(is_due));
            }
            let first = self.first_block_with_additions().await;
            if let Some(difference) =
                rows_in(held, first..).difference_from(&rows_in(expected, first..))
            {
                return Some(format!("the consumer of `{}`: {difference}", stream.name()));
            }
        }
        None
    }

    /// The second.
    pub(super) async fn check_consumers(&self) {
        let chain = self.node.chain();
        let last_final = chain.finalized.unwrap().min(self.sendable());
        assert_eq!(self.consumers_difference().await, None);
        let held = self.sink(Stream::Latest).consumer().tables();
        let canonical = Tables::expected(chain.blocks());
        assert!(held.rows("blocks").all(|row| canonical.rows("blocks").any(|it| it == row)));
        let mut heights = Vec::from_iter(
            held.rows("blocks").map(|it| it["block_number"].parse::<u64>().unwrap()),
        );
        heights.sort_unstable();
        assert_eq!(heights.last(), Some(&chain.head().number), "`latest` is behind");
        // A skip leaves headers out, history may reach below its start, and a restore may start it afresh.
        let may_have_holes = self.operator.setup.skips
            || self.operator.start_before_additions.is_some()
            || self.story.iter().any(|it| it.contains("restored"));
        let is_whole = heights.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        assert!(is_whole || may_have_holes, "`latest` has holes: {heights:?}");

        let announced = self.sink(Stream::Instant).final_blocks().pop().map(|block| block.number);
        let start = self.number("start_block").await;
        assert!(
            announced >= Some(last_final) || Some(last_final) < start,
            "only {announced:?} was called final"
        );
    }

    /// The third: whatever the tables or a consumer hold as final is final on the chain.
    pub(super) async fn check_finality(&mut self) {
        self.operator.assert_running().await;
        let stored = "SELECT coalesce(max(finalized_block), -1) || ' ' || coalesce(
                (SELECT string_agg(block_number || ':' || encode(block_hash, 'hex'), ' ')
                 FROM (SELECT block_number, block_hash FROM blocks
                       UNION SELECT block_number, block_hash FROM event_blocks) AS stored
                 WHERE block_number <= (SELECT finalized_block FROM networks)), '')
            FROM networks";
        let (stored, chain) = (self.db.text(stored).await, self.node.chain());
        // A backend on a branch that died below the finalized block may halt it, until it has gone.
        if !self.story.iter().any(|it| it.contains("a backend at")) {
            let halt = "SELECT reason FROM network_conditions WHERE activity = 'halted'";
            assert_eq!(self.db.text(halt).await, "");
        }
        let mut words = stored.split_whitespace();
        let finalized = words.next().unwrap().parse::<u64>().ok();
        assert!(finalized <= chain.finalized, "{finalized:?} is called final too soon");
        let in_tables = words.map(|word| {
            let (number, hash) = word.split_once(':').unwrap();
            ("the tables", number.parse::<u64>().unwrap(), hash.parse::<B256>().unwrap())
        });
        let at_consumers = Stream::ALL.into_iter().flat_map(|stream| {
            let blocks = self.sink(stream).final_blocks().into_iter();
            blocks.map(move |block| (stream.name(), block.number, block.hash))
        });
        for (place, number, hash) in in_tables.chain(at_consumers) {
            let is_final =
                Some(number) <= chain.finalized && chain.block(number).unwrap().hash == hash;
            assert!(is_final, "{place}: block {number} {hash:#} is called final, and is not");
        }
        for stream in Stream::ALL {
            let now = HashSet::from_iter(self.sink(stream).final_blocks());
            let before = std::mem::replace(&mut self.once_final[stream as usize], now);
            let lost = before.difference(&self.once_final[stream as usize]);
            let lost = Vec::from_iter(lost.filter(|it| it.number <= self.operator.lowest_rollback));
            assert!(lost.is_empty(), "`{}` took back the final {lost:?}", stream.name());
        }
    }

    /// The fourth: nothing is deleted on the word of a node that only lags.
    pub(super) async fn check_that_each_reorg_had_a_rival(&self) {
        // Pruning raises `start_block`.
        let start =
            if self.operator.setup.pruning.is_some() { "history_from" } else { "start_block" };
        let start = self.number(start).await.unwrap();
        let consumer = self.sink(Stream::Instant).consumer();
        let is_prisms =
            |reorg: &&Value| reorg["source"] != "manual" && reorg["source"] != "restore";
        for reorg in consumer.of_type("reorg").into_iter().filter(is_prisms) {
            // A fork below the first stored block takes back all that is not final there.
            let first = reorg["fork_block"].as_u64().unwrap() + 1;
            let has_rival = |start: u64| {
                self.node.mined.values().filter(|it| it.number == first.max(start)).count() > 1
            };
            let mut starts = start..=start.max(self.operator.start_before_additions.unwrap_or(0));
            assert!(starts.any(has_rival), "no block {first} had a rival, and yet: {reorg}");
        }
    }

    /// The fourth too.
    pub(super) async fn check_that_it_says_why_it_waits(&mut self) {
        self.node.heal();
        self.node.go_down();
        let reason = "SELECT reason FROM network_conditions WHERE activity = 'waiting'";
        self.db.execute("UPDATE network_conditions SET reason = NULL").await;
        let since = Instant::now();
        while self.db.text(reason).await.is_empty() {
            self.be_patient(since).await;
        }
    }

    /// The fifth: with the faults over and the provider's limits still there, all is done.
    pub(super) async fn check_that_it_gets_there(&mut self) {
        let since = Instant::now();
        while !(self.operator.has_started().await && self.is_config_applied().await) {
            self.be_patient(since).await;
        }
        // A chain that has only shrunk is lag until it grows, and `latest` needs blocks to come.
        let highest = self.node.mined.values().map(|block| block.number).max().unwrap();
        let starts = self.operator.setup.contracts.iter().map(|contract| contract.start);
        let past_the_start =
            starts.fold(self.number("start_block").await.unwrap(), u64::max) + REVERSIBLE;
        self.node.mine(past_the_start.max(highest + 4) - self.node.chain().head().number);
        let chain = self.node.chain();
        let (head, finalized) = (chain.head().number, chain.finalized.unwrap());
        let checkpoints = self.operator.setup.contracts.iter().map(|it| head + 1 - it.distance);
        let cursors = [finalized.min(self.sendable()), self.sendable(), head].map(|last| last + 1);
        let done = format!(
            "SELECT tip_hash = '\\x{:x}' AND finalized_block = {finalized} AND settled_epoch = epoch
                 AND (SELECT next_final >= {} FROM stream_cursors WHERE stream = 'instant')
                 AND NOT EXISTS (SELECT FROM gaps WHERE unfilled_end > first_block)
                 AND (SELECT coalesce(sum(next_block), 0) FROM contracts) = {}
                 AND (SELECT bool_and(c.epoch = n.epoch AND c.next_block >= (ARRAY{cursors:?})
                                      [array_position('{{finalized,instant,latest}}', stream)])
                      FROM stream_cursors c)
             FROM networks n",
            chain.head().hash,
            if Some(cursors[0]) > self.number("start_block").await { cursors[0] } else { 0 },
            checkpoints.sum::<u64>(),
        );
        while self.db.text(&done).await != "true" {
            self.be_patient(since).await;
        }
        // No row says that a stream has yet to learn of a gap.
        while self.operator.start_before_additions.is_some()
            && self.consumers_difference().await.is_some()
        {
            self.be_patient(since).await;
        }
    }

    async fn is_config_applied(&self) -> bool {
        let config = self.operator.config();
        let (network, index) = (&config.networks[0], &config.networks[0].index);
        let digests = Vec::from_iter(network.contracts.iter().map(|contract| contract.digest()));
        let applied = format!(
            "SELECT indexed_tables = '{{{}}}' AND large_transfer_threshold = {} AND history_from <= {}
                    AND ARRAY(SELECT definition FROM contracts) @> '{{{}}}' FROM networks",
            index.entries.join(","),
            index.large_transfer_threshold,
            self.operator.setup.start.unwrap_or(u32::MAX.into()),
            digests.join(","),
        );
        self.db.text(&applied).await == "true"
    }

    pub(super) async fn be_patient(&mut self, since: Instant) {
        self.check_finality().await;
        let blocks = self.node.chain().blocks().len() as u32;
        if since.elapsed() > DEADLINE + STRIDE * STRIDES_FOR_A_BLOCK * blocks {
            let rows = |table| format!("(SELECT json_agg(t)::text FROM {table} t)");
            let state = [
                "networks",
                "network_conditions",
                "contracts",
                "stream_cursors",
                "gaps",
                "stream_debts",
                "derived_tables",
                "derived_builds",
                "derived_sources",
                "exports",
            ]
            .map(rows);
            panic!(
                "stuck: {:?}\n{}",
                self.consumers_difference().await,
                self.db.text(&format!("SELECT concat_ws(E'\\n', {})", state.join(", "))).await
            );
        }
        skip(STRIDE);
        self.await_rest().await;
    }
}
