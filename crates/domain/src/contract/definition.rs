//! What the operator says about a contract on one network.
//!
//! It is stored as JSON, so that every instance can follow it. A field that is added needs a default.

use std::collections::{BTreeMap, BTreeSet};

use alloy_json_abi::Event;
use serde::{Deserialize, Serialize};

use crate::{Address, B256, BlockNumber, ChainId};

/// All that a [`Contract`](super::Contract) is made from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// Which addresses it has.
    pub emitters: Emitters,
    /// The events to index.
    pub choices: Vec<EventChoice>,
    /// The first topics of the ABI's other events, where they could be taken for an anonymous one.
    pub other_topics: BTreeSet<B256>,
    /// The values that each of these parameters may have, as the config spells them.
    pub args: BTreeMap<String, Vec<String>>,
    /// Whether its tables have `tx_from`.
    pub with_sender: bool,
    /// The first block to index; `None` for the network's.
    pub start_block: Option<BlockNumber>,
    /// The last block to index.
    pub end_block: Option<BlockNumber>,
    /// How far it stays behind the head.
    pub safe_distance: SafeDistance,
}

/// Which addresses count as the contract.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Emitters {
    /// Every address.
    #[default]
    Any,
    /// These.
    Listed(BTreeSet<Address>),
    /// Those that a factory has announced.
    Children(Factory),
}

/// Contracts that announce the contracts they create.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Factory {
    /// Their addresses.
    pub addresses: BTreeSet<Address>,
    /// The event that announces a child.
    pub event: Event,
    /// The parameter that holds it, or the path to a struct's field, as in `market.oracle`.
    pub parameter: String,
}

/// An event to index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventChoice {
    /// Its entry in the ABI.
    pub event: Event,
    /// A name to use in place of its own.
    pub alias: Option<String>,
}

/// How far to stay behind the head.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SafeDistance {
    /// Not at all.
    #[default]
    None,
    /// As far as is usual on the chain.
    Usual,
    /// This many blocks.
    Blocks(u64),
}

impl SafeDistance {
    /// In blocks.
    pub fn on(self, chain_id: ChainId) -> u64 {
        match self {
            Self::None => 0,
            Self::Usual => chain_id.usual_safe_distance(),
            Self::Blocks(blocks) => blocks,
        }
    }
}
