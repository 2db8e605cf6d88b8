//! The config of a world.

use fastrand::Rng;

use crate::tests::{expected_events::Kind, story::tables};

#[derive(Debug)]
pub(super) struct Setup {
    /// The chain's first block. Some chains cross from one partition into the next.
    pub first: u64,
    /// `None` is `latest`.
    pub start: Option<u64>,
    pub events_only: bool,
    pub contracts: Vec<ContractSetup>,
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
        let kinds = [Kind::Coin, Kind::Any, Kind::Pool].into_iter().filter(|_| has_contracts);
        let contract = |kind| ContractSetup {
            kind,
            start: first + rng.u64(0..12),
            distance: rng.u64(0..7).saturating_sub(3),
        };
        let (contracts, skips) = (kinds.map(contract).collect(), events_only && rng.bool());
        Self {
            first,
            start: (rng.u8(..4) > 0).then(|| first + rng.u64(0..4)),
            events_only,
            contracts,
            skips,
            socket: None,
            is_paced: rng.u8(..4) == 0,
            // A skip trusts a full window of linked blocks, so no dead branch may be that long.
            window: if skips { rng.u64(24..30) } else { rng.u64(2..12) },
            integrity: if rng.bool() { "proof" } else { "standard" },
        }
    }

    /// The built-in tables that are filled whole.
    pub(super) fn tables(&self) -> Vec<&'static str> {
        if self.events_only { Vec::new() } else { tables() }
    }

    pub(super) fn yaml(&self, database: &str, rpc: &str) -> String {
        let Self { window, integrity, .. } = self;
        let start = self.start.map_or("latest".to_owned(), |start| start.to_string());
        let index =
            if self.events_only { "" } else { "transactions, token_transfers, accounts, logs" };
        let poll = if self.is_paced { "" } else { "poll_interval_ms: 400," };
        let ws = self.socket.as_ref().map(|url| format!("ws: {url}")).unwrap_or_default();
        let contracts = self.contracts.iter().map(|ContractSetup { kind, start, distance }| {
            kind.config(&format!("start_block: {start}, reorg_safe_distance: {distance}"))
        });
        let contracts = contracts.collect::<Vec<_>>().join(", ");
        let mut include = self.tables();
        include.retain(|table| *table != "accounts");
        include.extend(["Coin", "Any.Transfer", "Pool"].iter().take(self.contracts.len()));
        let common = format!("type: sim, include: {include:?}");
        format!(
            "database: {{ url: '{database}&connect_timeout=600' }}
api: {{ listen: '127.0.0.1:0' }}
networks: {{ name: test, rpc: {rpc}, start_block: {start}, index: [{index}], {poll}
  integrity: {integrity}, finality: finalized, reorg_handling: {{ window_size: {window} }}, {ws} }}
contracts: [{contracts}]
streams:
  - {{ name: instant, sink: 0, notify_finalized: true, {common} }}
  - {{ name: finalized, sink: 1, delivery: finalized, {common} }}
  - {{ name: latest, sink: 2, start_block: latest, type: sim, include: blocks }}"
        )
    }
}
