//! An entry of `streams`.

use std::{fmt, path::Path, sync::Arc};

use prism_domain::{Delivery, Name, StreamStart, Subscription, Table, ports::Sink};
use serde::Deserialize;

use super::{
    Invalid, Mistake, Network, Node, SinkContext, SinkTypes, StartBlock, filter::FilterSection,
    find_network, suggest, values::Parsed,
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
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A destination, and what to send there.
#[derive(Deserialize)]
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
    start_block: Option<Parsed<StartBlock>>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum DeliveryWord {
    Instant,
    Finalized,
}

/// Adds what `name` stands for on `network`. Returns whether that is anything.
fn include(subscription: &mut Subscription, network: &Network, name: &str) -> bool {
    if let Some(table) =
        Table::ALL.into_iter().find(|table| table.as_str() == name && network.index.fills(*table))
    {
        subscription.tables.insert(table);
        return true;
    }
    let (contract, event) =
        name.split_once('.').map_or((name, None), |(contract, event)| (contract, Some(event)));
    let mut found = false;
    for definition in
        network.contracts.iter().map(|it| &it.definition).filter(|it| it.name.as_str() == contract)
    {
        for chosen in
            definition.events.iter().filter(|it| event.is_none_or(|event| it.name() == event))
        {
            found = true;
            if !subscription.events.iter().any(|(_, known)| known == chosen) {
                subscription.events.push((definition.name.clone(), chosen.clone()));
            }
        }
    }
    found
}

fn includable(networks: &[&Network]) -> Vec<String> {
    let of_network = |network: &&Network| {
        let tables = Table::ALL
            .into_iter()
            .filter(|table| network.index.fills(*table))
            .map(|table| table.to_string());
        let contracts = network.contracts.iter().map(|contract| &contract.definition);
        let events = contracts
            .clone()
            .flat_map(|it| it.events.iter().map(|event| format!("{}.{}", it.name, event.name())));
        tables.chain(contracts.map(|it| it.name.to_string())).chain(events).collect::<Vec<_>>()
    };
    networks
        .iter()
        .flat_map(of_network)
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

impl Stream {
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
        Ok(Self { name, sink, subscriptions })
    }
}

impl StreamSection {
    fn subscriptions(&self, all: &[Network]) -> Result<Vec<(Name, Subscription)>, Invalid> {
        let mut common = Subscription::default();
        common.delivery = if self.delivery == Some(DeliveryWord::Finalized) {
            Delivery::Finalized
        } else {
            Delivery::Instant
        };
        common.notify_finalized = self.notify_finalized.unwrap_or_default();
        common.start = match self.start_block {
            None => StreamStart::Earliest,
            Some(Parsed(StartBlock::Latest)) => StreamStart::Latest,
            Some(Parsed(StartBlock::At(block))) => StreamStart::At(block),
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
        let mut subscriptions = vec![common; networks.len()];

        let contracts = networks
            .iter()
            .flat_map(|network| &network.contracts)
            .map(|contract| contract.definition.name.to_string());
        let defaults = [Table::TokenTransfers, Table::LargeTransfers]
            .map(|table| table.to_string())
            .into_iter()
            .chain(contracts);
        for (position, name) in
            self.include.clone().unwrap_or_else(|| defaults.collect()).iter().enumerate()
        {
            let hits = subscriptions
                .iter_mut()
                .zip(&networks)
                .map(|(subscription, network)| include(subscription, network, name));
            if hits.filter(|hit| *hit).count() == 0 && self.include.is_some() {
                let advice = match Table::ALL.iter().any(|table| table.as_str() == name) {
                    true => "see their `index`".to_owned(),
                    false => suggest(name, &includable(&networks)),
                };
                return Err(Invalid::new(
                    &format!("include[{position}]"),
                    format!("the stream's networks don't index this; {advice}"),
                ));
            }
        }
        let mut resolved = Vec::new();
        for (network, mut subscription) in networks.iter().zip(subscriptions) {
            // `include: []` asks for reorg and finality messages alone.
            if !subscription.tables.is_empty()
                || !subscription.events.is_empty()
                || self.include.as_ref().is_some_and(Vec::is_empty)
            {
                subscription.filter = self.filter.resolve(&subscription)?;
                resolved.push((network.name.clone(), subscription));
            }
        }
        if resolved.is_empty() {
            Err(Invalid::new(
                "include",
                "the stream has nothing to send; see `networks` and `include`",
            ))
        } else {
            Ok(resolved)
        }
    }
}
