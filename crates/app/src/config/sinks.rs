//! The stream types that this binary has.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use prism_domain::ports::{Sink, SinkError};
use serde::de::{DeserializeOwned, Error};

use super::{Mistake, Node, suggest};

/// Each is a cargo feature of the same name.
const BUILT_IN: [&str; 6] = ["webhook", "kafka", "sns", "redis", "rabbitmq", "csv"];

type Maker = dyn Fn(&Node, &Path) -> Result<Arc<dyn Sink>, Mistake> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct SinkTypes(BTreeMap<String, Arc<Maker>>);

impl SinkTypes {
    pub(crate) fn add<Options: DeserializeOwned, S: Sink + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(Options, &Path) -> Result<S, SinkError> + Send + Sync + 'static,
    ) {
        let maker = move |keys: &Node, folder: &Path| {
            Ok(Arc::new(make(Options::deserialize(keys)?, folder).map_err(Mistake::custom)?) as _)
        };
        self.0.insert(name.to_lowercase(), Arc::new(maker));
    }

    pub(super) fn names(&self) -> Vec<&String> {
        self.0.keys().collect()
    }

    pub(super) fn make(
        &self,
        name: &str,
        keys: &Node,
        folder: &Path,
    ) -> Result<Arc<dyn Sink>, Mistake> {
        let message = match self.0.get(name) {
            Some(make) => return make(keys, folder),
            None if BUILT_IN.contains(&name) => format!(
                "this prism was built without the `{name}` feature; install it with `--features {name}`"
            ),
            None => format!("unknown type; {}", suggest(name, &self.names())),
        };
        Err(Mistake { line: None, key: "type".into(), message })
    }
}
