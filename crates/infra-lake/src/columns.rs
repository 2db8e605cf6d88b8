//! A table's columns and cells, as Parquet has them.

use std::{fmt::Write, sync::Arc};

use alloy_primitives::hex;
use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray, builder::StringBuilder,
};
use arrow_schema::ArrowError;
use parquet::{
    basic::Compression,
    file::properties::{EnabledStatistics, WriterProperties},
};
use prism_domain::internal::{BLOCK_NUMBER, BLOCK_TIME, Cell, ColumnType, DatedRow, Table};

/// A writer holds one row group in memory.
const ROW_GROUP_BYTES: usize = 16 << 20;

pub(crate) fn properties(table: &Table) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(<_>::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
    // Their values are too many for a dictionary, and their order says nothing.
    let is_random = |kind| matches!(kind, ColumnType::Hash | ColumnType::Bytes);
    for column in table.columns.iter().filter(|it| is_random(it.kind)) {
        properties = properties
            .set_column_dictionary_enabled(column.name.as_str().into(), false)
            .set_column_statistics_enabled(column.name.as_str().into(), EnabledStatistics::None);
    }
    properties.build()
}

/// `chain_id` is in the file's path, and Spark refuses a column that is in both.
pub(crate) fn batch(table: &Table, rows: &[DatedRow]) -> Result<RecordBatch, ArrowError> {
    let micros = |seconds: u64| i64::try_from(seconds).ok()?.checked_mul(1_000_000);
    let numbers = Int64Array::from_iter_values(rows.iter().map(|it| it.block_number as i64));
    let times =
        TimestampMicrosecondArray::from_iter(rows.iter().map(|it| it.timestamp.and_then(micros)));
    let mut columns: Vec<(String, ArrayRef)> = vec![
        (BLOCK_NUMBER.into(), Arc::new(numbers)),
        (BLOCK_TIME.into(), Arc::new(times.with_timezone("UTC"))),
    ];
    for (at, column) in table.columns.iter().enumerate() {
        let (name, cells) = (column.name.clone(), rows.iter().map(|it| &it.row.cells[at]));
        let integers =
            cells.clone().map(|it| if let Cell::Integer(it) = it { Some(*it) } else { None });
        match column.kind {
            ColumnType::Boolean => {
                let flags =
                    cells.map(|it| if let Cell::Boolean(it) = it { Some(*it) } else { None });
                columns.push((name, Arc::new(BooleanArray::from_iter(flags))));
            }
            ColumnType::Integer => {
                let values = Int32Array::from_iter(integers.map(|it| it?.try_into().ok()));
                columns.push((name, Arc::new(values)));
            }
            ColumnType::BigInteger => {
                let values = Int64Array::from_iter(integers.map(|it| it?.try_into().ok()));
                columns.push((name, Arc::new(values)));
            }
            ColumnType::Numeric | ColumnType::Decimal => {
                let exact = texts(cells);
                let near = Float64Array::from_iter(exact.iter().map(|it| it?.parse::<f64>().ok()));
                let mut twin = format!("{name}_f64");
                while table.columns.iter().any(|it| it.name == twin) {
                    twin.push('_');
                }
                columns.push((name, Arc::new(exact)));
                columns.push((twin, Arc::new(near)));
            }
            ColumnType::Address
            | ColumnType::Hash
            | ColumnType::Bytes
            | ColumnType::Text
            | ColumnType::Json => columns.push((name, Arc::new(texts(cells)))),
        }
    }
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, it)| (name, it, true)))
}

/// As messages spell them.
fn texts<'a>(cells: impl ExactSizeIterator<Item = &'a Cell>) -> StringArray {
    let mut texts = StringBuilder::with_capacity(cells.len(), 42 * cells.len());
    for cell in cells {
        match cell {
            Cell::Null | Cell::Boolean(_) | Cell::Integer(_) => texts.append_null(),
            Cell::Address(it) => texts.append_value(hex::Buffer::<20, true>::new().format(&it.0.0)),
            Cell::Hash(it) => texts.append_value(hex::Buffer::<32, true>::new().format(&it.0)),
            Cell::Bytes(it) => texts.append_value(hex::encode_prefixed(it)),
            Cell::Numeric { negative, magnitude } => {
                // Writing to the builder can't fail.
                let _ = write!(texts, "{}{magnitude}", if *negative { "-" } else { "" });
                texts.append_value("");
            }
            Cell::Decimal(it) => texts.append_value(it),
            Cell::Text(it) => texts.append_value(it),
            Cell::Json(it) => {
                // The database doesn't keep the order of keys.
                let mut json = it.clone();
                json.sort_all_objects();
                texts.append_value(json.to_string());
            }
        }
    }
    texts.finish()
}
