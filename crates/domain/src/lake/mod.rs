//! A lake: the tables as files of final blocks, each of which covers one range.

mod block_set;
mod extent;
mod file;
mod ledger;

pub use block_set::BlockSet;
pub use extent::{Extent, table_ranges};
pub use file::{BlocksPerFile, InvalidShard, LakeFile, LakeFolder, Shard};
pub use ledger::{ExportPlan, ExportState, ExportStatus, ExportTarget, Ledger};
