//! What only connects prism's own crates. They are released together, so all of it may change.

pub use crate::{
    catalog::{
        ACCOUNTS, BUILT_IN, Cell, Column, ColumnType, Emit, Origin, RAW_LOGS, Role, Row, Source,
        Table, TableBlock,
    },
    contract::{
        BatchPart, Checkpoint, Children, Contract, ContractBatch, DefinitionError, Emitters,
        EventChoice, EventDefinition, Factory, Generation, MAX_FILTER_ADDRESSES, Parameter,
    },
    finality::{Finality, FinalityOutcome, FinalityTracker, first_to_confirm, unanchored},
    model::{
        AccountActivity, Activity, Condition, IndexSettings, NetworkSpec, NetworkStatus,
        ReorgSummary, Segment, StoredNetwork, account_activity,
    },
    ports::{contract::*, lease::*, network::*, outbox::*, query::*},
    reorg::{finalized_after, plan_restore, plan_rollback},
    roster::{Attendance, Duty, Instance, InstanceId, Lease, Roster},
    stream::{
        AddressSet, Composer, Cursor, Delivery, Filter, Ready, StoreIdentity, StoreName,
        StoredBlock, StreamStart, StreamStatus, Subscription, Test, Watchlists, format_time,
    },
    suggest::suggest,
};
