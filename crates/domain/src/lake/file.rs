//! Which blocks a file has, and where it is.

use std::{borrow::Cow, fmt, ops::Range, str::FromStr};

use serde::{Deserialize, Serialize};

use super::BlockSet;
use crate::{BlockNumber, ChainId, RAW_LOGS, Table};

/// The length of every file's range. A range starts at a multiple of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlocksPerFile(u64);

impl Default for BlocksPerFile {
    fn default() -> Self {
        Self(1_000)
    }
}

impl fmt::Display for BlocksPerFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl BlocksPerFile {
    /// The longest.
    pub const MOST: u64 = 10_000_000;

    /// `None` for none, or more than the most.
    pub fn new(blocks: u64) -> Option<Self> {
        (1..=Self::MOST).contains(&blocks).then_some(Self(blocks))
    }

    /// As a number.
    pub fn get(self) -> u64 {
        self.0
    }

    /// The first block of the file that has `block`.
    pub fn round_down(self, block: BlockNumber) -> BlockNumber {
        block - block % self.0
    }

    /// The first start of a file from `block` on.
    pub fn round_up(self, block: BlockNumber) -> BlockNumber {
        self.round_down(block.saturating_add(self.0 - 1))
    }

    /// The blocks of the files that lie wholly in `blocks`.
    pub fn inside(self, blocks: Range<BlockNumber>) -> Range<BlockNumber> {
        self.round_up(blocks.start)..self.round_down(blocks.end)
    }

    /// The blocks of the files that have any of `blocks`.
    pub fn around(self, blocks: Range<BlockNumber>) -> Range<BlockNumber> {
        self.round_down(blocks.start)..self.round_up(blocks.end)
    }

    /// Each file's range, for `blocks` that are those of whole files.
    pub fn split(self, blocks: &BlockSet) -> impl Iterator<Item = Range<BlockNumber>> + use<> {
        let runs = blocks.ranges().to_vec().into_iter();
        runs.flat_map(move |run| run.step_by(self.0 as usize)).map(move |at| at..at + self.0)
    }

    /// How many files that is.
    pub fn count(self, blocks: &BlockSet) -> u64 {
        blocks.ranges().iter().map(|run| (run.end - run.start) / self.0).sum()
    }
}

impl Table {
    /// Its folder in a lake. An event's table may have the name of one of prism's own.
    pub fn lake_name(&self) -> Cow<'_, str> {
        let is_taken = || self.name == RAW_LOGS.name || Self::built_in(&self.name).is_some();
        match self.contract() {
            Some(_) if is_taken() => format!("events.{}", self.name).into(),
            _ => self.name.as_str().into(),
        }
    }
}

/// The files of one table on one chain.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LakeFolder {
    /// The table's [name there](Table::lake_name).
    pub table: String,
    /// The chain.
    pub chain_id: ChainId,
}

impl LakeFolder {
    /// That of `table`.
    pub fn new(table: &Table, chain_id: ChainId) -> Self {
        Self { table: table.lake_name().into_owned(), chain_id }
    }

    /// Its file for `blocks`.
    pub fn file(&self, blocks: Range<BlockNumber>) -> LakeFile {
        LakeFile { folder: self.clone(), blocks }
    }

    /// Its file with this name, unless prism gives no file that name.
    pub fn named(&self, name: &str) -> Option<LakeFile> {
        let (first, last) = name.strip_suffix(".parquet")?.split_once('-')?;
        let file = self.file(first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?);
        Some(file).filter(|it| !it.blocks.is_empty() && it.name() == name)
    }
}

/// Its path in the lake.
impl fmt::Display for LakeFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/chain_id={}", self.table, self.chain_id)
    }
}

/// One file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LakeFile {
    /// Whose rows it has.
    pub folder: LakeFolder,
    /// Of which blocks.
    pub blocks: Range<BlockNumber>,
}

impl LakeFile {
    /// Its name in its folder.
    pub fn name(&self) -> String {
        format!("{}-{}.parquet", self.blocks.start, self.blocks.end - 1)
    }
}

/// Its path in the lake.
impl fmt::Display for LakeFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.folder, self.name())
    }
}

/// One of several jobs that share the files of a chain, in turns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    index: u64,
    count: u64,
}

/// The text names no shard.
#[derive(Debug, thiserror::Error)]
#[error("expected I/N with I below N, such as 0/4 for the first of four")]
pub struct InvalidShard;

impl Shard {
    /// The only one.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Whether the file for `blocks` is its to write. That depends on no other flag.
    pub fn has(self, blocks: &Range<BlockNumber>) -> bool {
        blocks.start / (blocks.end - blocks.start) % self.count == self.index
    }
}

impl FromStr for Shard {
    type Err = InvalidShard;

    fn from_str(text: &str) -> Result<Self, InvalidShard> {
        let numbers = text.split_once('/').map(|(index, count)| (index.parse(), count.parse()));
        match numbers {
            Some((Ok(index), Ok(count))) if index < count => Ok(Self { index, count }),
            _ => Err(InvalidShard),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_what_a_file_covers_and_other_names_are_no_files() {
        let folder = LakeFolder { table: "logs".into(), chain_id: ChainId(10) };
        let file = folder.named("2000-2999.parquet").unwrap();
        assert_eq!(file.blocks, 2000..3000);
        assert_eq!(file.to_string(), "logs/chain_id=10/2000-2999.parquet");
        let far = format!("0-{}.parquet", u64::MAX);
        for name in ["02-3.parquet", "+2-3.parquet", "3-2.parquet", ".0-9.parquet.partial", &far] {
            assert_eq!(folder.named(name), None, "{name}");
        }
    }

    #[test]
    fn shards_take_turns() {
        let ranges = Vec::from_iter(BlocksPerFile(10).split(&(30..80).into()));
        let starts = |shard: &str| {
            let shard: Shard = shard.parse().unwrap();
            Vec::from_iter(ranges.iter().filter(|it| shard.has(it)).map(|it| it.start))
        };
        assert_eq!(["0/3", "1/3", "2/3"].map(starts), [vec![30, 60], vec![40, 70], vec![50]]);
        assert!(["3/3", "0/0", "1", "-1/2"].iter().all(|it| it.parse::<Shard>().is_err()));
    }
}
