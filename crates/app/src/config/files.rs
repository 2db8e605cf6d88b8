//! Reading the config's files, however an editor saved them.

use std::{fs::File, io::Read, path::Path};

use super::{ConfigError, yaml::Variables};

/// Room for a config that lists 300,000 addresses, or for a large compiler artifact.
const MAX_MEBIBYTES: u64 = 32;

/// UTF-8, or UTF-16 with a byte-order mark.
pub(super) fn read_text(path: &Path) -> Result<String, ConfigError> {
    let failed = |message: String| ConfigError::in_file(path, message);
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take((MAX_MEBIBYTES << 20) + 1).read_to_end(&mut bytes));
    if read.map_err(|error| failed(format!("can't be read: {error}")))? as u64 > MAX_MEBIBYTES << 20
    {
        return Err(failed(format!("is larger than {MAX_MEBIBYTES} MiB")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The environment, over the `.env` in `folder`, over the `.env` in the working directory.
pub(super) fn variables(folder: &Path) -> Result<Variables, ConfigError> {
    let mut variables = Variables::new();
    for path in [Path::new(".env"), &folder.join(".env")].into_iter().filter(|path| path.is_file())
    {
        let text = read_text(path)?;
        for (position, entry) in (1..).zip(dotenvy::from_read_iter(text.as_bytes())) {
            // The library's message would repeat the line, and with it a secret.
            let message =
                format!("entry {position} is not NAME=value; quote a value that has spaces");
            variables.extend([entry.map_err(|_| ConfigError::in_file(path, message))?]);
        }
    }
    let environment = std::env::vars_os();
    variables.extend(
        environment
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())),
    );
    Ok(variables)
}
