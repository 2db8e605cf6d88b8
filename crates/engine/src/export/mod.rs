//! Writing a lake: from the store as blocks become final, or straight from the chain.

mod audit;
mod chain_files;
mod job;
mod retry;
mod step;
mod task;

pub use self::{
    audit::{LakeAudit, LakeFindings},
    chain_files::ChainFiles,
    job::ExportJob,
    task::ExportTask,
};
