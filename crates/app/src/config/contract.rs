//! An entry of `contracts`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    str::FromStr,
    sync::Arc,
};

use alloy_json_abi::Event;
use prism_domain::{
    Address, Name,
    internal::{
        ColumnType, Contract, Definition, DefinitionError, Emitters, Factory, SafeDistance,
    },
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Invalid, Network, abi,
    choices::NO_CHOICE,
    find_network,
    values::{BadValue, Number, Parsed, WrittenAddress, present},
};

pub(super) struct DistanceRule(SafeDistance);

impl FromStr for DistanceRule {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match (text.to_lowercase().as_str(), text.parse()) {
            ("true" | "yes" | "on", _) => Ok(Self(SafeDistance::Usual)),
            ("false" | "no" | "off", _) => Ok(Self(SafeDistance::None)),
            (_, Ok(Number(blocks))) => Ok(Self(SafeDistance::Blocks(blocks))),
            _ => Err(BadValue("expected `true`, `false` or a number of blocks".into())),
        }
    }
}

/// A contract whose events get tables.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ContractSection {
    /// Its tables are named after this.
    name: Parsed<Name>,
    /// Optional with one network.
    network: Option<String>,
    /// For a contract on several networks: what it has on each, over the keys given here.
    #[serde(default, deserialize_with = "present")]
    networks: Option<BTreeMap<String, Deployment>>,
    /// One address or many; absent means any.
    #[serde(default, deserialize_with = "present")]
    address: Option<Vec<Parsed<WrittenAddress>>>,
    /// Where its addresses are announced.
    factory: Option<FactorySection>,
    /// One file or many: a bare ABI, a compiler's output or an explorer's reply.
    abi: Option<Vec<String>>,
    /// Names or signatures from the ABI or, with no ABI, declarations. Absent means all.
    events: Option<Vec<String>>,
    #[serde(default)]
    filter: ContractFilter,
    /// Add the column `tx_from`, with the sender of each event's transaction.
    with_sender: Option<bool>,
    /// The first block; absent means the network's.
    start_block: Option<u64>,
    /// The last block.
    end_block: Option<u64>,
    /// Stay this many blocks behind the head; `true` is the chain's usual distance.
    reorg_safe_distance: Option<Parsed<DistanceRule>>,
}

/// Where a contract is on one network.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Deployment {
    /// One address or many.
    #[serde(default, deserialize_with = "present")]
    address: Option<Vec<Parsed<WrittenAddress>>>,
    /// Where its addresses are announced.
    factory: Option<FactorySection>,
    /// The first block.
    start_block: Option<u64>,
    /// The last block.
    end_block: Option<u64>,
}

/// Which events to keep.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ContractFilter {
    /// The values that each of these parameters may have.
    #[serde(default)]
    args: BTreeMap<String, Vec<String>>,
}

/// A contract that announces the contracts it creates.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FactorySection {
    /// One address or many.
    address: Vec<Parsed<WrittenAddress>>,
    /// The event that announces a child: its declaration, or its name in `abi`.
    event: String,
    /// The parameter that holds the child's address, or a struct's field, as in `market.oracle`.
    parameter: String,
}

fn check(written: &WrittenAddress, key: &str, network: &mut Network) -> Result<Address, Invalid> {
    let (address, chain) = (written.check(network.chain_id.or(network.checksummed_for)))
        .map_err(|why| Invalid::new(key, why))?;
    network.checksummed_for = chain.or(network.checksummed_for);
    Ok(address)
}

fn addresses(
    list: &[Parsed<WrittenAddress>],
    key: &str,
    network: &mut Network,
) -> Result<BTreeSet<Address>, Invalid> {
    if list.is_empty() {
        return Err(Invalid::new(key, "give at least one address"));
    }
    list.iter().zip(0..).map(|(it, at)| check(&it.0, &format!("{key}[{at}]"), network)).collect()
}

impl ContractSection {
    /// Adds the contract to its networks.
    pub(super) fn resolve(&self, networks: &mut [Network], folder: &Path) -> Result<(), Invalid> {
        let known =
            self.abi.as_ref().map(|files| abi::read(files, folder, &self.name.0)).transpose()?;
        let (choices, types) = abi::choose(known.as_deref(), self.events.as_deref())?;
        if let Some((name, _)) = self.filter.args.iter().find(|(_, values)| values.is_empty()) {
            return Err(Invalid::new(&format!("filter.args.{name}"), NO_CHOICE));
        }
        let common = Definition {
            other_topics: abi::lookalikes(known.as_deref().unwrap_or_default(), &choices),
            choices,
            args: self.filter.args.clone(),
            with_sender: self.with_sender.unwrap_or_default(),
            safe_distance: self.reorg_safe_distance.as_ref().map(|it| it.0.0).unwrap_or_default(),
            ..Definition::default()
        };
        let (nothing, mut contracts) = (Deployment::default(), Vec::new());
        for (at, key, deployment) in self.deployments(networks, &nothing)? {
            let contract = self.define(
                common.clone(),
                (known.as_deref(), &types),
                (&key, deployment),
                &mut networks[at],
            )?;
            contracts.push((at, contract));
        }
        if let Some((_, contract)) = contracts.first() {
            refuse_clash(contract, networks)?;
        }
        contracts.into_iter().for_each(|(at, it)| networks[at].contracts.push(Arc::new(it)));
        Ok(())
    }

    /// Each with its network's position, and what its keys begin with.
    fn deployments<'a>(
        &'a self,
        networks: &[Network],
        nothing: &'a Deployment,
    ) -> Result<Vec<(usize, String, &'a Deployment)>, Invalid> {
        let find =
            |key: &str, name| find_network(networks, name).map_err(|why| Invalid::new(key, why));
        match (&self.network, &self.networks) {
            (Some(_), Some(_)) => {
                Err(Invalid::new("networks", "give either `network` or `networks`"))
            }
            (None, Some(all)) if all.is_empty() => {
                Err(Invalid::new("networks", "give at least one network"))
            }
            (None, Some(all)) => {
                let each = all.iter().map(|(name, it)| (name, format!("networks.{name}"), it));
                each.map(|(name, key, it)| Ok((find(&key, name)?, key + ".", it))).collect()
            }
            (Some(name), None) => Ok(vec![(find("network", name)?, String::new(), nothing)]),
            (None, None) if networks.len() == 1 => Ok(vec![(0, String::new(), nothing)]),
            (None, None) => Err(Invalid::new(
                "network",
                "with several networks, say which one it is on, or list them under `networks`",
            )),
        }
    }

    fn define(
        &self,
        mut definition: Definition,
        (known, types): (Option<&[Event]>, &abi::Types),
        (prefix, own): (&str, &Deployment),
        network: &mut Network,
    ) -> Result<Contract, Invalid> {
        let has_emitters = own.address.is_some() || own.factory.is_some();
        let (address, factory, within) = match has_emitters {
            true => (&own.address, &own.factory, prefix),
            false => (&self.address, &self.factory, ""),
        };
        let key = |name: &str| format!("{within}{name}");
        definition.emitters = match (address, factory) {
            (None, None) => Emitters::Any,
            (Some(list), None) => Emitters::Listed(addresses(list, &key("address"), network)?),
            (Some(_), Some(_)) => {
                return Err(Invalid::new(&key("factory"), "give either `address` or `factory`"));
            }
            (None, Some(factory)) => Emitters::Children(Factory {
                addresses: addresses(&factory.address, &key("factory.address"), network)?,
                event: abi::announcement(&factory.event, known, types.clone())
                    .map_err(|why| Invalid::new(&key("factory.event"), why))?,
                parameter: factory.parameter.clone(),
            }),
        };
        let (start, end) = (own.start_block.or(self.start_block), own.end_block.or(self.end_block));
        if network.end_block.is_some_and(|end| start > Some(end)) {
            return Err(Invalid::new(
                &format!("{prefix}start_block"),
                "it is above the network's `end_block`",
            ));
        }
        let first = start.or(network.start_block.number());
        if let Some((first, last)) = first.zip(end).filter(|(first, last)| last < first) {
            let why = format!("the last block, {last}, is below the first, {first}");
            return Err(Invalid::new(&format!("{prefix}end_block"), why));
        }
        (definition.start_block, definition.end_block) = (start, end);

        let contract = Contract::new(self.name.0.clone(), definition).map_err(|error| {
            let key = match &error {
                DefinitionError::FactoryEvent(_) => key("factory.event"),
                DefinitionError::FactoryParameter(_) => key("factory.parameter"),
                DefinitionError::Argument(name, _) => format!("filter.args.{name}"),
                _ => "events".to_owned(),
            };
            Invalid::new(&key, error.to_string())
        })?;
        let parameters = contract.events.iter().flat_map(|event| event.parameters());
        let addresses = parameters.filter(|it| it.column_type() == ColumnType::Address);
        for name in BTreeSet::from_iter(addresses.map(|parameter| parameter.name())) {
            for (text, at) in self.filter.args.get(name).into_iter().flatten().zip(0..) {
                let key = format!("filter.args.{name}[{at}]");
                check(
                    &text.parse().map_err(|BadValue(why)| Invalid::new(&key, why))?,
                    &key,
                    network,
                )?;
            }
        }
        Ok(contract)
    }
}

fn refuse_clash(contract: &Contract, networks: &[Network]) -> Result<(), Invalid> {
    let tables: BTreeSet<_> = contract.events.iter().map(|event| &event.table.name).collect();
    let mut others = networks.iter().flat_map(|network| &network.contracts);
    let clashes = |other: &&Arc<Contract>| {
        other.name == contract.name || other.events.iter().any(|it| tables.contains(&it.table.name))
    };
    others.find(clashes).map_or(Ok(()), |other| {
        let why =
            format!("it would share a name or a table with contract `{}`; rename one", other.name);
        Err(Invalid::new("name", why))
    })
}
