//! The config of a world.

use fastrand::Rng;

use super::{derived::Definition, lake::Lake, pruning::Pruning};
use crate::tests::expected_events::{Kind, NFT_TABLE};

const ETHER: u128 = 10u128.pow(18);
/// In the order that they are added.
const ENTRIES: [&str; 5] =
    ["transactions", "token_transfers", "accounts", "logs", "native_transfers"];

#[derive(Debug)]
pub(super) struct Setup {
    /// The chain's first block. Some chains cross from one partition into the next.
    pub first: u64,
    /// `None` is `latest`.
    pub start: Option<u64>,
    /// The entries of `index`.
    pub index: Vec<&'static str>,
    /// Whether `index` was empty at first. Streams don't go back for the headers that it had.
    began_with_events_only: bool,
    /// In wei.
    pub threshold: u128,
    pub contracts: Vec<ContractSetup>,
    /// `None` has no derived tables.
    pub derived: Option<Definition>,
    pub lake: Option<Lake>,
    pub pruning: Option<Pruning>,
    pub replicas: usize,
    /// Whether the chain comes to have enough final blocks for `index: []` to leave them out.
    pub skips: bool,
    pub socket: Option<String>,
    /// Whether the polls go by the chain's block times.
    is_paced: bool,
    window: u64,
    integrity: &'static str,
}

#[derive(Debug)]
pub(super) struct ContractSetup {
    pub kind: Kind,
    pub start: u64,
    pub distance: u64,
    /// Whether `Coin` has a second address, and `Any` a second event.
    pub is_widened: bool,
}

impl ContractSetup {
    pub(super) fn any(kind: Kind, first: u64, rng: &mut Rng) -> Self {
        let (start, distance) = (first + rng.u64(0..12), rng.u64(0..7).saturating_sub(3));
        Self { kind, start, distance, is_widened: false }
    }

    pub(super) fn tables(&self) -> Vec<&'static str> {
        let nfts = (self.is_widened && self.kind == Kind::Any).then_some(NFT_TABLE);
        [self.kind.table()].into_iter().chain(nfts).collect()
    }

    fn yaml(&self) -> String {
        let Self { kind, start, distance, is_widened } = self;
        let settings = format!("start_block: {start}, reorg_safe_distance: {distance}");
        if *is_widened { kind.widened_config(&settings) } else { kind.config(&settings) }
    }
}

/// The streams, each of which has a sink of its own.
#[derive(Clone, Copy)]
pub(super) enum Stream {
    Instant,
    Finalized,
    Latest,
}

impl Stream {
    pub(super) const ALL: [Self; 3] = [Self::Instant, Self::Finalized, Self::Latest];

    pub(super) fn name(self) -> &'static str {
        ["instant", "finalized", "latest"][self as usize]
    }
}

impl Setup {
    pub(super) fn any(rng: &mut Rng) -> Self {
        let first = if rng.u8(..5) == 0 { 99_985 } else { 0 };
        let (has_contracts, events_only) =
            rng.choice([(false, false), (true, false), (true, true)]).unwrap();
        let mut contracts = Vec::new();
        for kind in Kind::ALL.into_iter().filter(|_| has_contracts) {
            if contracts.is_empty() || rng.u8(..4) > 0 {
                contracts.push(ContractSetup::any(kind, first, rng));
            }
        }
        let entries = if events_only { 0 } else { rng.usize(1..8).min(ENTRIES.len()) };
        let skips = events_only && rng.bool();
        let mut setup = Self {
            derived: None,
            lake: None,
            pruning: None,
            first,
            start: (rng.u8(..4) > 0).then(|| first + rng.u64(0..4)),
            index: ENTRIES[..entries].to_vec(),
            began_with_events_only: events_only,
            threshold: if rng.u8(..3) == 0 { u128::MAX } else { ETHER },
            replicas: if rng.u8(..3) == 0 { 2 } else { 1 },
            contracts,
            skips,
            socket: None,
            is_paced: rng.u8(..4) == 0,
            // A skip trusts a full window of linked blocks, so no dead branch may be that long.
            window: if skips { rng.u64(24..30) } else { rng.u64(2..12) },
            integrity: if rng.bool() { "proof" } else { "standard" },
        };
        setup.derived = rng.bool().then(|| Definition::any(&setup, rng)).flatten();
        setup
    }

    pub(super) fn add_archive(&mut self, rng: &mut Rng) {
        let (has_lake, size, retain) = (rng.u8(..3) == 0, rng.u64(2..6), rng.u64(1..20));
        self.lake = (has_lake && cfg!(feature = "lake")).then(|| Lake::new(size));
        self.pruning = (rng.u8(..3) == 0).then(|| Pruning { retain: rng.bool().then_some(retain) });
    }

    /// The built-in tables that are filled whole.
    pub(super) fn tables(&self) -> Vec<&'static str> {
        let mut tables = self.index.clone();
        if !tables.is_empty() {
            tables.extend(["blocks", "failed_transactions", "large_transfers"]);
        }
        tables
    }

    /// The built-in tables that its streams include.
    pub(super) fn streamed_tables(&self) -> Vec<&'static str> {
        let mut tables = self.tables();
        tables.retain(|it| *it != "accounts" && (*it != "blocks" || !self.began_with_events_only));
        tables
    }

    /// Makes one addition, and says which. The store has blocks from `stored_from` on.
    pub(super) fn add(&mut self, stored_from: u64, rng: &mut Rng) -> String {
        let kind = rng.choice(Kind::ALL).unwrap();
        // After pruning, prism refuses `accounts`, and ignores an earlier start.
        let may_grow = self.pruning.is_none() || self.index.contains(&"accounts");
        match (rng.u8(..8), self.contracts.iter_mut().find(|it| it.kind == kind)) {
            (0, _) if self.threshold > ETHER => self.threshold = ETHER,
            (0 | 1, _) if self.index.len() < ENTRIES.len() && may_grow => {
                self.index = ENTRIES[..rng.usize(self.index.len() + 1..=ENTRIES.len())].to_vec();
            }
            (0..4, _) if self.pruning.is_none() => {
                self.start =
                    Some(rng.u64(self.first..=stored_from.min(self.start.unwrap_or(u64::MAX))));
            }
            (_, None) => self.contracts.push(ContractSetup::any(kind, self.first, rng)),
            (4 | 5, Some(it)) if !it.is_widened && kind != Kind::Pool => it.is_widened = true,
            (_, Some(it)) => it.start = rng.u64(self.first..=it.start),
        }
        let Self { start, index, threshold, contracts, .. } = self;
        format!(
            "the config now has start {start:?}, {index:?}, threshold {threshold}, {contracts:?}"
        )
    }

    pub(super) fn yaml(&self, database: &str, rpc: &str) -> String {
        let Self { window, integrity, index, threshold, .. } = self;
        let start = self.start.map_or("latest".to_owned(), |start| start.to_string());
        let poll = if self.is_paced { "" } else { "poll_interval_ms: 400," };
        let ws = self.socket.as_ref().map(|url| format!("ws: {url}")).unwrap_or_default();
        let contracts = Vec::from_iter(self.contracts.iter().map(ContractSetup::yaml)).join(", ");
        let mut include = self.streamed_tables();
        include.extend(self.contracts.iter().map(|it| it.kind.name()));
        let derived = self.derived.as_ref().map(Definition::yaml).unwrap_or_default();
        let lake = self.lake.as_ref().map(Lake::yaml).unwrap_or_default();
        let retain = self.pruning.and_then(|it| it.retain).map(|it| format!("retain: {it},"));
        let retain = retain.unwrap_or_default();
        let common = format!("type: sim, include: {include:?}");
        format!(
            "database: {{ url: '{database}&connect_timeout=600' }}
networks: {{ name: test, rpc: {rpc}, start_block: {start}, index: {index:?}, {poll} large_transfer_threshold: {threshold},
  integrity: {integrity}, finality: finalized, {retain} reorg_handling: {{ window_size: {window} }}, {ws} }}
contracts: [{contracts}]
streams:
  - {{ name: instant, sink: 0, notify_finalized: true, {common} }}
  - {{ name: finalized, sink: 1, delivery: finalized, {common} }}
  - {{ name: latest, sink: 2, start_block: latest, type: sim, include: blocks }}
{lake}
{derived}"
        )
    }
}
