//! Appending whole lines, durably.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use crate::rows::Row;

pub(crate) fn append(path: &Path, rows: &[Row]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    // A former owner may share the folder, and be frozen in the middle of a line.
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            io::Error::other("another process is writing it; if that one is frozen, end it")
        }
        TryLockError::Error(error) => error,
    })?;
    let intact = drop_torn_line(&file)?;

    let mut writer = csv::Writer::from_writer(Vec::new());
    // An existing file keeps its columns, whatever a later prism would give a new one.
    let columns: Vec<String> = match intact {
        0 => rows.iter().take(1).flatten().map(|(column, _)| column.clone()).collect(),
        _ => csv::Reader::from_path(path)?.headers()?.iter().map(str::to_owned).collect(),
    };
    if intact == 0 {
        writer.write_record(&columns)?;
    } else if !columns.iter().any(|column| column == "message_id") {
        return Err(io::Error::other("its first line is not prism's header; move the file away"));
    }
    for row in rows {
        writer.write_record(
            columns
                .iter()
                .map(|column| row.iter().find(|cell| cell.0 == *column).map_or("", |cell| &cell.1)),
        )?;
    }
    let bytes = writer.into_inner().map_err(|error| error.into_error())?;
    if let Err(error) = file.write_all(&bytes).and_then(|()| file.sync_data()) {
        return file.set_len(intact).and(Err(error));
    }
    if intact == 0 {
        // A new file's name has to be durable too, and so has a new folder's.
        for folder in folder.ancestors().take(3).filter(|folder| !folder.as_os_str().is_empty()) {
            File::open(folder)?.sync_all()?;
        }
    }
    Ok(())
}

/// Cuts off what a crash left after the last line break, and returns the length that remains.
fn drop_torn_line(file: &File) -> io::Result<u64> {
    let (length, mut buffer) = (file.metadata()?.len(), [0; 4096]);
    let mut intact = length;
    while intact > 0 {
        let start = intact.saturating_sub(buffer.len() as u64);
        let chunk = &mut buffer[..(intact - start) as usize];
        file.read_exact_at(chunk, start)?;
        let line_end = chunk.iter().rposition(|byte| *byte == b'\n');
        intact = start + line_end.map_or(0, |at| at as u64 + 1);
        if line_end.is_some() {
            break;
        }
    }
    if intact < length {
        file.set_len(intact)?;
    }
    Ok(intact)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_is_gone_after_the_next_append() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.csv");
        let row = vec![("n".to_owned(), "2".to_owned()), ("message_id".to_owned(), "b".to_owned())];
        for (left, after) in [
            ("n,mess".to_owned(), "n,message_id\n2,b\n"),
            (format!("message_id,n\na,1\nb,\"{}", "x".repeat(9_000)), "message_id,n\na,1\nb,2\n"),
        ] {
            fs::write(&path, left).unwrap();
            append(&path, std::slice::from_ref(&row)).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), after);
        }
    }

    #[test]
    fn a_file_that_another_is_writing_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.csv");
        fs::write(&path, "message_id\nhalf").unwrap();
        let other = File::open(&path).unwrap();
        other.lock().unwrap();
        assert!(append(&path, &[]).unwrap_err().to_string().contains("another process"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "message_id\nhalf");
    }
}
