//! Keeping contracts' tables up with their network.
//!
//! A contract that is level with the tip gets its rows from whole blocks, and commits with them.
//! The network's backfill brings any other there, through ranges of logs. What a contract lacks
//! below its checkpoint is [history](crate::history).

mod ancestors;
mod backfill;
mod children;
mod fetch;
mod groups;
mod span;
mod state;
mod writer;

pub(crate) use self::{ancestors::Ancestors, children::ChildCache, writer::Writer};
pub use self::{
    backfill::Backfill,
    fetch::{Fetched, fetch_batch},
    groups::{Need, group},
    span::Span,
};
