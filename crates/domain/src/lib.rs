//! prism's model, ports and decisions.
//!
//! Nothing here knows of a runtime, a database or a wire format. Adapters implement the traits in
//! [`ports`], and `prism-app` wires them together.
//!
//! What this documentation shows keeps working in later releases: types that will grow are
//! `#[non_exhaustive]`, and a trait gains only methods that have a default.

mod catalog;
mod chains;
mod contract;
mod coverage;
mod derived;
mod finality;
mod gap;
#[doc(hidden)]
pub mod internal;
mod lake;
mod model;
pub mod ports;
mod reorg;
mod retention;
mod roster;
mod search;
mod secret;
mod stream;
mod suggest;
mod word;

use self::internal::*;
pub use self::{
    contract::LogFilter,
    model::{
        Address, B256, Block, BlockHash, BlockNumber, BlockRef, BlockRows, Bytes, ChainId, Epoch,
        FinalityTag, Header, InvalidName, Log, Name, Position, Reorg, ReorgSource, RollbackCause,
        Transaction, TxHash, U256,
    },
    reorg::{
        BlockChainWindow, ChainError, Fork, Halt, HaltCause, ReorgCoordinator, ReorgHandler,
        Verdict,
    },
    secret::{InvalidUrl, Secret, SecretUrl},
    stream::{Message, MessageKind, ReorgNotice},
};
