//! An entry of `streams`.

use std::{collections::BTreeSet, fmt, path::Path, sync::Arc};

use prism_domain::{
    Name,
    internal::{ConfiguredStart, Delivery, Includable, StreamStart, Subscription, suggest},
    ports::Sink,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Digest, Invalid, Mistake, Network, Node, SinkContext, SinkTypes, StartRule,
    filter::{FilterSection, Scope},
    find_network,
    values::Parsed,
};

/// Any other key is its sink's.
pub(super) const KEYS: &[&str] = &[
    "name",
    "type",
    "delivery",
    "notify_finalized",
    "networks",
    "include",
    "filter",
    "start_block",
];

#[derive(Clone)]
pub(crate) struct Stream {
    pub name: Name,
    pub sink: Arc<dyn Sink>,
    /// What it sends of each of its networks.
    pub subscriptions: Vec<(Name, Subscription)>,
    pub digest: Digest,
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A destination, and what to send there.
#[derive(Deserialize, JsonSchema)]
pub(super) struct StreamSection {
    /// The key of its cursors; absent means the type.
    name: Option<Parsed<Name>>,
    /// `webhook`, `kafka`, `sns`, `redis`, `rabbitmq` or `csv`.
    #[serde(rename = "type")]
    kind: Parsed<Name>,
    /// When a block's events are sent.
    delivery: Option<DeliveryWord>,
    /// Also say when blocks become final.
    notify_finalized: Option<bool>,
    /// Absent means all.
    networks: Option<Vec<String>>,
    /// Tables, contracts and `Contract.Event`s.
    include: Option<Vec<String>>,
    #[serde(default)]
    filter: FilterSection,
    /// `latest` or a number; absent means all stored history.
    start_block: Option<Parsed<StartRule>>,
}

#[derive(Deserialize, PartialEq, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DeliveryWord {
    Instant,
    Finalized,
}

impl Stream {
    /// Of each included kind that no alternative of the filter lets through, on any network.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let tables = self
            .subscriptions
            .iter()
            .flat_map(|(_, it)| it.tables.iter().map(move |table| (&it.filter, table)));
        let (sent, unsent): (Vec<_>, Vec<_>) =
            tables.partition(|(filter, table)| filter.may_accept(table));
        let kinds = unsent
            .iter()
            .filter(|(filter, _)| !filter.any.is_empty())
            .map(|(_, table)| table.kind());
        let kinds = BTreeSet::from_iter(
            kinds.filter(|kind| sent.iter().all(|(_, table)| table.kind() != *kind)),
        );
        let warning = |kind| {
            format!(
                "`{}` sends no `{kind}`, since no alternative of its `any` applies to one",
                self.name
            )
        };
        kinds.into_iter().map(warning).collect()
    }

    pub(super) fn read(
        node: &Node,
        networks: &[Network],
        types: &SinkTypes,
        folder: &Path,
    ) -> Result<Self, Mistake> {
        let section = StreamSection::deserialize(node)?;
        let kind = section.kind.0.as_str().to_lowercase();
        let name = section.name.as_ref().unwrap_or(&section.kind).0.clone();
        let context = SinkContext { stream: &name, folder };
        let sink = types.make(&kind, &node.without(KEYS), context).map_err(|mut mistake| {
            let common = suggest(&mistake.key, KEYS);
            if mistake.message.starts_with("unknown key; expected") && common.starts_with("did") {
                mistake.message = format!("unknown key; {common}");
            }
            mistake
        })?;
        let subscriptions = section
            .subscriptions(networks)
            .map_err(|invalid| node.mistake(&invalid.key, invalid.message))?;
        Ok(Self { name, sink, subscriptions, digest: node.digest() })
    }
}

impl StreamSection {
    fn subscriptions(&self, all: &[Network]) -> Result<Vec<(Name, Subscription)>, Invalid> {
        let delivery = match self.delivery {
            Some(DeliveryWord::Finalized) => Delivery::Finalized,
            _ => Delivery::Instant,
        };
        let start = match self.start_block.as_ref().map(|start| start.0.0) {
            None => StreamStart::Earliest,
            Some(ConfiguredStart::Latest) => StreamStart::Latest,
            Some(ConfiguredStart::At(block)) => StreamStart::At(block),
        };
        for name in self.networks.iter().flatten() {
            find_network(all, name).map_err(|why| Invalid::new("networks", why))?;
        }
        let is_chosen = |network: &&Network| {
            self.networks
                .as_ref()
                .is_none_or(|names| names.iter().any(|name| name == network.name.as_str()))
        };
        let networks: Vec<_> = all.iter().filter(is_chosen).collect();
        let includable =
            Vec::from_iter(networks.iter().map(|it| Includable::new(&it.index, &it.contracts)));
        for (position, name) in self.include.iter().flatten().enumerate() {
            if let Some(advice) = Includable::advice(&includable, name) {
                return Err(Invalid::new(
                    &format!("include[{position}]"),
                    format!("the stream's networks don't index this; {advice}"),
                ));
            }
        }
        let (mut resolved, mut scopes) = (Vec::new(), Vec::new());
        for (network, includable) in networks.iter().zip(includable) {
            let mut subscription = includable.subscribe(self.include.as_deref());
            (subscription.delivery, subscription.start) = (delivery, start);
            subscription.notify_finalized = self.notify_finalized.unwrap_or_default();
            // `include: []` asks for reorg and finality messages alone.
            if !subscription.tables.is_empty() || self.include.as_ref().is_some_and(Vec::is_empty) {
                scopes.push(Scope { network, tables: subscription.tables.clone() });
                resolved.push((network.name.clone(), subscription));
            }
        }
        if resolved.is_empty() {
            let why = "the stream has nothing to send; see `networks` and `include`";
            return Err(Invalid::new("include", why));
        }
        let filters = self.filter.resolve("filter", &scopes, all)?;
        resolved.iter_mut().zip(filters).for_each(|((_, it), filter)| it.filter = filter);
        Ok(resolved)
    }
}
