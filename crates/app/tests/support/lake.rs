//! A lake in a folder, read row by row with none of prism's code.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use parquet::{
    file::reader::{FileReader, SerializedFileReader},
    record::Field,
};
use prism_testkit::{Row, Tables};

/// Every file under `root`, hidden ones too, by its path from there. One that goes meanwhile is
/// left out.
pub(crate) fn files(root: &Path) -> BTreeMap<String, Vec<u8>> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let (inner, files): (Vec<PathBuf>, _) =
            entries.map(|it| it.path()).partition(|it| it.is_dir());
        folders.extend(inner);
        for file in files {
            let name = file.strip_prefix(root).unwrap().display().to_string();
            found.extend(fs::read(&file).ok().map(|bytes| (name, bytes)));
        }
    }
    found
}

#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// Each table's files, as their first and last block. Tables have their names in SQL.
    pub ranges: BTreeMap<String, Vec<(u64, u64)>>,
    pub rows: Tables,
}

impl Contents {
    pub(crate) fn read(root: &Path) -> Self {
        let mut contents = Self::default();
        for (path, bytes) in files(root) {
            let Some(path) = path.strip_suffix(".parquet") else { continue };
            let (table, range) = path.split_once("/chain_id=31337/").unwrap();
            let is_event =
                prism_domain::internal::Table::built_in(table).is_none() && table != "raw_logs";
            let table = if is_event { format!("events.{table}") } else { table.to_owned() };
            let (first, last) = range.split_once('-').unwrap();
            let (first, last) = (first.parse().unwrap(), last.parse().unwrap());
            for row in SerializedFileReader::new(axum::body::Bytes::from(bytes))
                .unwrap()
                .get_row_iter(None)
                .unwrap()
            {
                let row = spelled(&row.unwrap());
                assert!((first..=last).contains(&row["block_number"].parse().unwrap()), "{path}");
                contents.rows.insert(&table, row);
            }
            contents.ranges.entry(table).or_default().push((first, last));
        }
        contents.ranges.values_mut().for_each(|ranges| ranges.sort());
        contents
    }
}

/// Without the approximate amounts, once they are seen to be right.
fn spelled(stored: &parquet::record::Row) -> Row {
    let mut row = Row::new();
    for (name, field) in stored.get_column_iter() {
        let text = match field {
            Field::Null => continue,
            Field::Str(text) => text.clone(),
            Field::Double(near) => {
                let exact = &row[name.strip_suffix("_f64").unwrap()];
                assert_eq!(*near, exact.parse::<f64>().unwrap());
                continue;
            }
            Field::TimestampMicros(micros) => {
                humantime::format_rfc3339(UNIX_EPOCH + Duration::from_micros(*micros as u64))
                    .to_string()
            }
            other => other.to_string(),
        };
        row.insert(name.clone(), text);
    }
    row
}

/// The first and the last block of each file from `first` to `last`.
pub(crate) fn ranges(first: u64, last: u64, size: u64) -> Vec<(u64, u64)> {
    let starts = (first..=last).filter(|start| start % size == 0 && start + size - 1 <= last);
    starts.map(|start| (start, start + size - 1)).collect()
}

/// Those in `blocks`, and all that belong to no block.
pub(crate) fn rows_in(mut tables: Tables, blocks: impl std::ops::RangeBounds<u64>) -> Tables {
    let is_in =
        |row: &Row| row.get("block_number").is_none_or(|it| blocks.contains(&it.parse().unwrap()));
    tables.0.values_mut().for_each(|rows| rows.retain(is_in));
    tables.0.retain(|_, rows| !rows.is_empty());
    tables
}
