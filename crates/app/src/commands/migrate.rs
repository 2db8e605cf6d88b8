use crate::{Prism, cli::Project, error::Error, storage::Storage, terminal::Terminal};

pub(super) async fn run(project: Project, prism: &Prism, terminal: &Terminal) -> Result<(), Error> {
    let config = project.config_if_any(prism)?;
    let storage = Storage::prepare(&config).await?;
    for network in &config.networks {
        storage.database.note_configured_start(&network.name, network.start_block).await?;
    }
    terminal.say(format_args!("schema `{}` is up to date", config.schema));
    Ok(())
}
