//! What only connects prism's own crates. They are released together, so all of it may change.

pub use crate::{
    catalog::{
        ACCOUNTS, ACCOUNTS_TABLE, BUILT_IN, BlockNeeds, Cell, Column, ColumnType, DatedRow, Emit,
        Origin, RAW_LOGS, Role, Row, SYSTEM_ADDRESS, Source, TOKENS, TRANSFER_TOPIC, Table,
        TableBlock,
    },
    contract::{
        BatchPart, Checkpoint, Children, Contract, ContractBatch, Definition, DefinitionError,
        Emitters, EventChoice, EventDefinition, Factory, GapPart, Generation, LogKey,
        MAX_FILTER_ADDRESSES, Parameter, SafeDistance,
    },
    coverage::{
        ContractPlan, Coverage, NetworkPlan, Registration, plan_contract, plan_network,
        plan_replacement, plan_unused_network,
    },
    derived::*,
    finality::{
        FinalChain, Finality, FinalityOutcome, FinalityTracker, first_to_confirm, unanchored,
    },
    gap::{Gap, GapId, Lack, NewGap},
    lake::*,
    model::{
        AccountActivity, Activity, Condition, ConfiguredStart, IndexSettings, NativeTransfer,
        NetworkSpec, NetworkStatus, ReorgSummary, Segment, StoredNetwork, Token, TransferCause,
        account_activity,
    },
    ports::{
        contract::*, derived::*, history::*, lake::*, lease::*, live::*, network::*, outbox::*,
        pruner::*, query::*, source::BlockRequest, token::*,
    },
    reorg::{finalized_after, plan_restore, plan_rollback},
    retention::*,
    roster::{Attendance, Duty, Instance, InstanceId, Lease, Roster},
    search::*,
    stream::{
        AddressSet, Bookmark, Composer, Cursor, Debt, Delivery, Filter, Includable,
        InvalidBookmark, Owed, Ready, Selection, StoreIdentity, StoreName, StoredBlock,
        StreamStart, StreamStatus, Subscription, Test, Watchlists, format_time,
    },
    suggest::suggest,
};
