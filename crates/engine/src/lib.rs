//! prism's loops. They know ports, and no adapter, config file or terminal.
//!
//! Each reads its position from the store, takes one step and commits against what it read. So a
//! restart or a takeover is just another step, and any loop can be dropped at any point.
//!
//! Only `prism-app` uses this crate's items, and they may change.
#![doc(hidden)]

mod audit;
mod batch;
mod contracts;
mod export;
mod follow;
mod history;
mod leases;
mod network;
mod network_metrics;
mod pacing;
mod progress;
mod relay;
mod retention;
mod settings;
mod waiting;

pub use self::{
    audit::{Audit, Findings},
    batch::{BatchLimits, BatchService},
    contracts::{Backfill, Fetched, Need, Span, fetch_batch, group},
    export::{ChainFiles, ExportJob, ExportTask, LakeAudit, LakeFindings},
    follow::{Callbacks, Follower, Inbox, SHORTEST_PAUSE, Wiring},
    history::{EventHistory, TableHistory},
    leases::{Keeper, Tenure},
    network::{ChainClaims, NetworkTask, StartError, register, registration, resolve},
    network_metrics::NetworkMetrics,
    pacing::{Backoff, Complaints, NextStep, RightOfWay, patiently},
    progress::{ContractProgress, HistoryProgress, Progress},
    relay::{Relay, RelayTask},
    retention::prune,
    settings::NetworkSettings,
};
