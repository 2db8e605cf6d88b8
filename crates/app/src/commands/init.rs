use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::Path,
};

use crate::{error::Error, terminal::Terminal};

pub(super) fn run(file: &Path, terminal: &Terminal) -> Result<(), Error> {
    let name = file.display();
    let written =
        File::create_new(file).and_then(|mut file| file.write_all(include_bytes!("init.yaml")));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => Error::Usage(format!("{name} exists, and was left as it is")),
        _ => Error::Failed(format!("can't write {name}: {error}")),
    })?;
    terminal.say(format_args!(
        "wrote {name}; set RPC_URL or edit `rpc`, then run `prism check` and `prism run`"
    ));
    Ok(())
}
