//! The stream types that this binary has.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use prism_domain::{
    Name,
    internal::suggest,
    ports::{Sink, SinkError},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{DeserializeOwned, Error};

use super::{Mistake, Node};

/// Each is a cargo feature of the same name.
const BUILT_IN: [&str; 6] = ["webhook", "kafka", "sns", "redis", "rabbitmq", "csv"];

/// What a sink is told, besides its own keys.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct SinkContext<'a> {
    /// The name of its stream.
    pub stream: &'a Name,
    /// The config's folder, which relative paths start from.
    pub folder: &'a Path,
}

type Maker = dyn Fn(&Node, SinkContext) -> Result<Arc<dyn Sink>, Mistake> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct SinkTypes {
    makers: BTreeMap<String, Arc<Maker>>,
    /// The JSON Schema of each sink type's own keys, for the types that have one.
    pub(super) schemas: BTreeMap<String, fn(&mut SchemaGenerator) -> Schema>,
}

impl SinkTypes {
    pub(crate) fn add<Options: DeserializeOwned, S: Sink + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(Options, SinkContext) -> Result<S, SinkError> + Send + Sync + 'static,
    ) {
        let maker = move |keys: &Node, context: SinkContext| {
            Ok(Arc::new(make(Options::deserialize(keys)?, context).map_err(Mistake::custom)?) as _)
        };
        self.makers.insert(name.to_lowercase(), Arc::new(maker));
        self.schemas.remove(&name.to_lowercase());
    }

    /// Also adds its keys to the config's JSON Schema.
    #[allow(dead_code, reason = "every sink is a feature")]
    pub(crate) fn add_described<Options: DeserializeOwned + JsonSchema, S: Sink + 'static>(
        &mut self,
        name: &str,
        make: impl Fn(Options, SinkContext) -> Result<S, SinkError> + Send + Sync + 'static,
    ) {
        self.add(name, make);
        self.schemas.insert(name.to_owned(), Options::json_schema);
    }

    pub(super) fn names(&self) -> Vec<&String> {
        self.makers.keys().collect()
    }

    pub(super) fn make(
        &self,
        name: &str,
        keys: &Node,
        context: SinkContext,
    ) -> Result<Arc<dyn Sink>, Mistake> {
        let message = match self.makers.get(name) {
            Some(make) => return make(keys, context),
            None if BUILT_IN.contains(&name) => format!(
                "this prism was built without the `{name}` feature; install it with `--features {name}`"
            ),
            None => format!("unknown type; {}", suggest(name, &self.names())),
        };
        Err(Mistake { line: None, key: "type".into(), message })
    }
}
