//! Reading a file back, to check it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
};

use arrow_array::{
    Array, RecordBatchReader,
    cast::AsArray,
    types::{Float64Type, Int32Type, Int64Type, TimestampMicrosecondType},
};
use arrow_schema::DataType;
use parquet::{arrow::arrow_reader::ParquetRecordBatchReader, errors::ParquetError};
use prism_domain::{
    BlockHash, BlockNumber, BlockRef,
    internal::{BLOCK_NUMBER, Flaw},
};

/// Few, since a row may be large.
const BATCH_ROWS: usize = 256;

/// What a file holds, whichever program has written it.
pub(crate) struct Summary {
    columns: Vec<(String, DataType)>,
    /// A digest of each block's rows.
    blocks: BTreeMap<BlockNumber, DefaultHasher>,
}

impl Summary {
    pub(crate) fn of(file: File) -> Result<Self, ParquetError> {
        let batches = ParquetRecordBatchReader::try_new(file, BATCH_ROWS)?;
        let fields = batches.schema().fields().clone();
        let columns = fields.iter().map(|it| (it.name().clone(), it.data_type().clone())).collect();
        let mut blocks = BTreeMap::<_, DefaultHasher>::new();
        for batch in batches {
            let batch = batch?;
            let numbers = batch.column_by_name(BLOCK_NUMBER);
            let numbers = numbers.and_then(|it| it.as_primitive_opt::<Int64Type>());
            for (row, number) in numbers.into_iter().flatten().enumerate() {
                let digest = blocks.entry(number.unwrap_or_default() as u64).or_default();
                batch.columns().iter().for_each(|column| hash_value(column, row, digest));
            }
        }
        Ok(Self { columns, blocks })
    }

    /// How `other` differs from it.
    pub(crate) fn flaw_of(&self, other: &Self) -> Option<Flaw> {
        if self.columns != other.columns {
            return Some(Flaw::OtherColumns);
        }
        let mut blocks =
            BTreeSet::from_iter(self.blocks.keys().chain(other.blocks.keys()).copied());
        let digest = |it: &Self, block| it.blocks.get(&block).map(Hasher::finish);
        blocks.retain(|block| digest(self, *block) != digest(other, *block));
        (!blocks.is_empty()).then(|| Flaw::OtherRows(blocks.into_iter().collect()))
    }
}

/// A file with a column of any other type differs by that alone.
fn hash_value(column: &dyn Array, row: usize, digest: &mut DefaultHasher) {
    column.is_null(row).hash(digest);
    if column.is_valid(row) {
        column.as_boolean_opt().map(|it| it.value(row)).hash(digest);
        column.as_string_opt::<i32>().map(|it| it.value(row)).hash(digest);
        column.as_primitive_opt::<Int32Type>().map(|it| it.value(row)).hash(digest);
        column.as_primitive_opt::<Int64Type>().map(|it| it.value(row)).hash(digest);
        column.as_primitive_opt::<Float64Type>().map(|it| it.value(row).to_bits()).hash(digest);
        column.as_primitive_opt::<TimestampMicrosecondType>().map(|it| it.value(row)).hash(digest);
    }
}

/// For a file of `blocks`.
pub(crate) fn links(file: File) -> Option<Vec<(BlockRef, BlockHash)>> {
    let mut links = Vec::new();
    for batch in ParquetRecordBatchReader::try_new(file, BATCH_ROWS).ok()? {
        let batch = batch.ok()?;
        let texts = |name| batch.column_by_name(name)?.as_string_opt::<i32>();
        let numbers = batch.column_by_name(BLOCK_NUMBER)?.as_primitive_opt::<Int64Type>()?;
        let hashes = texts("block_hash")?.iter().zip(texts("parent_hash")?);
        for (number, (hash, parent)) in numbers.iter().zip(hashes) {
            let block = BlockRef { number: number?.try_into().ok()?, hash: hash?.parse().ok()? };
            links.push((block, parent?.parse().ok()?));
        }
    }
    Some(links)
}
