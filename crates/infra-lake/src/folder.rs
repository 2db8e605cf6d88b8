//! A lake on a file system.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use prism_domain::internal::LakeError;

use crate::storage::{Storage, blocking};

pub(crate) struct Folder(pub PathBuf);

impl Folder {
    async fn at<T: Send + 'static>(
        &self,
        path: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, LakeError> {
        let path = self.0.join(path);
        let failed = move |path: &Path, error: io::Error| {
            let message = format!("{}: {error}", path.display());
            match error.kind() {
                ErrorKind::PermissionDenied
                | ErrorKind::NotADirectory
                | ErrorKind::ReadOnlyFilesystem => LakeError::Refused(message),
                _ => LakeError::Unavailable(message),
            }
        };
        blocking(move || work(&path).map_err(|error| failed(&path, error))).await?
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The unfinished file is hidden from readers, and has a fixed name, so that what a killed writer
/// leaves is used up by the next.
fn replace(path: &Path, mut content: File) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let partial = folder.join(format!(".{}.partial", name.display()));
    fs::create_dir_all(folder)?;
    let mut file = File::options().write(true).create(true).truncate(false).open(&partial)?;
    let is_taken = || io::Error::other("another process is writing it");
    file.try_lock().map_err(|error| match error {
        fs::TryLockError::WouldBlock => is_taken(),
        fs::TryLockError::Error(error) => error,
    })?;
    // Whoever had the lock may have published the file that was opened.
    if unless_missing(fs::metadata(&partial))?.map(|it| it.ino()) != Some(file.metadata()?.ino()) {
        return Err(is_taken());
    }
    file.set_len(0)?;
    io::copy(&mut content, &mut file)?;
    file.sync_all()?;
    fs::rename(partial, path)?;
    File::open(folder)?.sync_all()
}

#[async_trait]
impl Storage for Folder {
    fn place(&self) -> String {
        let path = std::path::absolute(&self.0).unwrap_or(self.0.clone());
        PathBuf::from_iter(path.components()).display().to_string()
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>, LakeError> {
        self.at(folder, |folder| {
            let entries = unless_missing(fs::read_dir(folder))?.into_iter().flatten();
            entries.map(|entry| Ok(entry?.file_name().display().to_string())).collect()
        })
        .await
    }

    async fn put(&self, path: &str, content: File) -> Result<(), LakeError> {
        self.at(path, |path| replace(path, content)).await
    }

    async fn get(&self, path: &str) -> Result<Option<File>, LakeError> {
        self.at(path, |path| unless_missing(File::open(path))).await
    }

    async fn remove(&self, path: &str) -> Result<(), LakeError> {
        self.at(path, |path| unless_missing(fs::remove_file(path)).map(drop)).await
    }
}
