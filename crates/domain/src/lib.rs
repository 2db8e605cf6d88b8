//! prism's model, ports and decisions.
//!
//! Nothing here knows of a runtime, a database or a wire format. Adapters implement the traits in
//! [`ports`], and `prism-app` wires them together.
//!
//! What this documentation shows keeps working in later releases: types that will grow are
//! `#[non_exhaustive]`, and a trait gains only methods that have a default. Hidden items connect
//! prism's own crates, which are released together, and may change.

mod batch;
mod chains;
mod contract;
mod derive;
mod finality;
mod model;
pub mod ports;
mod reorg;
mod roster;
mod secret;
mod stream;
mod word;

pub use self::{
    contract::LogFilter,
    finality::FinalityTag,
    model::{
        Address, B256, Block, BlockHash, BlockNumber, BlockRef, BlockRows, Bytes, ChainId, Epoch,
        Header, InvalidName, Log, Name, Position, Reorg, ReorgSource, RollbackCause, Transaction,
        TxHash, U256,
    },
    reorg::{
        BlockChainWindow, ChainError, Fork, Halt, HaltCause, ReorgCoordinator, ReorgHandler,
        Verdict,
    },
    secret::{InvalidUrl, Secret, SecretUrl},
    stream::{Message, MessageKind, ReorgNotice},
};

#[doc(hidden)]
pub use self::{
    batch::{BatchLimits, BatchService, Write},
    contract::{
        ArgValue, Checkpoint, Children, ColumnType, Contract, ContractBatch, ContractBlock,
        ContractEvent, DefinitionError, Emitters, EventChoice, EventDefinition, Factory, Parameter,
        RawLog,
    },
    derive::{AccountActivity, account_activity},
    finality::{Finality, FinalityOutcome, FinalityTracker},
    model::{
        Activity, Condition, IndexSettings, NetworkSpec, NetworkStatus, ReorgSummary, Segment,
        StoredNetwork, Table, TokenStandard, TokenTransfer, TransactionSummary,
    },
    roster::{Attendance, Duty, Instance, InstanceId, Lease, Roster},
    stream::{
        AddressSet, ArgCondition, Composer, Cursor, Delivery, Event, Filter, Relay, RelayError,
        Relayed, StoreIdentity, StoreName, StoredBlock, StreamStart, StreamStatus, Subscription,
        Watchlists, format_time,
    },
};
