//! Finding the cursors that `--stream` and `--network` point to.

use prism_domain::internal::{StoredNetwork, StreamRegistry, StreamStatus, suggest};

use super::stored_network;
use crate::{cli::StreamChoice, error::Error, storage::Storage};

impl StreamChoice {
    /// At least one.
    pub(super) async fn cursors(
        &self,
        storage: &Storage,
    ) -> Result<Vec<(StreamStatus, StoredNetwork)>, Error> {
        let (stream, all) = (&self.stream, storage.database.stream_statuses().await?);
        let own: Vec<_> = all.iter().filter(|it| it.stream == *stream).collect();
        if own.is_empty() {
            let known: Vec<_> = all.iter().map(|it| it.stream.as_str()).collect();
            let advice = suggest(stream.as_str(), &known);
            return Err(Error::Usage(format!("no stream `{stream}` has run here; {advice}")));
        }
        let mut chosen = Vec::new();
        for status in &own {
            if self.network.as_ref().is_none_or(|name| *name == status.network) {
                let network = stored_network(&storage.database, &status.network).await?;
                chosen.push(((*status).clone(), network));
            }
        }
        if chosen.is_empty() { Err(ask_for_network(own)) } else { Ok(chosen) }
    }
}

pub(super) fn ask_for_network<'a>(among: impl IntoIterator<Item = &'a StreamStatus>) -> Error {
    let names: Vec<_> = among.into_iter().map(|it| it.network.as_str()).collect();
    Error::Usage(format!("give --network, as one of {}", names.join(", ")))
}
