use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    path::Path,
};

use crate::{Prism, config::json_schema, error::Error, terminal::Terminal};

/// The first line of the config points editors to it.
const SCHEMA_FILE: &str = "prism.schema.json";

pub(super) fn run(file: &Path, prism: &Prism, terminal: &Terminal) -> Result<(), Error> {
    let (name, schema) = (file.display(), file.with_file_name(SCHEMA_FILE));
    if !create(file, include_str!("init.yaml"))? {
        return Err(Error::Usage(format!("{name} exists, and was left as it is")));
    }
    if create(&schema, &format!("{:#}\n", json_schema(&prism.sink_types)))? {
        terminal.say(format_args!("wrote {}, for your editor", schema.display()));
    }
    terminal.say(format_args!(
        "wrote {name}; set RPC_URL or edit `rpc`, then run `prism check` and `prism run`"
    ));
    Ok(())
}

/// Returns whether it did, which is unless the file exists.
fn create(path: &Path, text: &str) -> Result<bool, Error> {
    let written: io::Result<()> =
        File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    match written {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(Error::Failed(format!("can't write {}: {error}", path.display()))),
    }
}
