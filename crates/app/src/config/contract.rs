//! An entry of `contracts`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use prism_domain::{
    Address, Name,
    internal::{Contract, Emitters, Factory},
};
use prism_engine::{IndexedContract, SafeDistance};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Invalid, Network, abi,
    values::{BadValue, CheckedAddress, Number, Parsed},
};

pub(super) struct DistanceRule(SafeDistance);

impl FromStr for DistanceRule {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match (text.to_lowercase().as_str(), text.parse()) {
            ("true" | "yes" | "on", _) => Ok(Self(SafeDistance::Usual)),
            ("false" | "no" | "off", _) => Ok(Self(SafeDistance::Blocks(0))),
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
    /// One address or many; absent means any.
    #[serde(default, deserialize_with = "super::values::present")]
    address: Option<Vec<Parsed<CheckedAddress>>>,
    /// Where its addresses are announced.
    factory: Option<FactorySection>,
    /// A bare ABI, or a Foundry or Hardhat artifact.
    abi: Option<PathBuf>,
    /// Names or signatures from the ABI or, with no ABI, declarations. Absent means all.
    events: Option<Vec<String>>,
    /// The first block; absent means the network's.
    start_block: Option<u64>,
    /// Stay this many blocks behind the head; `true` is the chain's usual distance.
    reorg_safe_distance: Option<Parsed<DistanceRule>>,
}

/// A contract that announces the contracts it creates.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FactorySection {
    /// One address or many.
    address: Vec<Parsed<CheckedAddress>>,
    /// The declaration of the event that announces a child.
    event: String,
    /// The parameter that holds the child's address.
    parameter: String,
}

fn addresses(key: &str, list: Vec<Parsed<CheckedAddress>>) -> Result<BTreeSet<Address>, Invalid> {
    match list.is_empty() {
        true => Err(Invalid::new(key, "give at least one address")),
        false => Ok(list.into_iter().map(|address| address.0.0).collect()),
    }
}

impl ContractSection {
    /// Adds the contract to its network.
    pub(super) fn resolve(self, networks: &mut [Network], folder: &Path) -> Result<(), Invalid> {
        let emitters = match (self.address, self.factory) {
            (None, None) => Emitters::Any,
            (Some(list), None) => Emitters::Listed(addresses("address", list)?),
            (Some(_), Some(_)) => {
                return Err(Invalid::new("factory", "give either `address` or `factory`"));
            }
            (None, Some(factory)) => {
                let event = abi::declaration(&factory.event)
                    .map_err(|why| Invalid::new("factory.event", why))?;
                let factory = Factory::new(
                    &self.name.0,
                    addresses("factory.address", factory.address)?,
                    event,
                    &factory.parameter,
                );
                Emitters::Children(Box::new(
                    factory
                        .map_err(|error| Invalid::new("factory.parameter", error.to_string()))?,
                ))
            }
        };
        let known = self
            .abi
            .map(|path| abi::read(&folder.join(path)))
            .transpose()
            .map_err(|why| Invalid::new("abi", why))?;
        let events = abi::choose(known, self.events)?;
        let definition = Contract::new(self.name.0, emitters, events, self.start_block)
            .map_err(|error| Invalid::new("events", error.to_string()))?;

        for other in
            networks.iter().flat_map(|network| &network.contracts).map(|other| &other.definition)
        {
            let shares_table = other.events.iter().any(|theirs| {
                definition.events.iter().any(|ours| ours.table.name == theirs.table.name)
            });
            if shares_table || other.name == definition.name {
                return Err(Invalid::new(
                    "name",
                    format!(
                        "it would share a name or a table with contract `{}`; rename one",
                        other.name
                    ),
                ));
            }
        }
        let at = match self.network {
            Some(name) => {
                super::find_network(networks, &name).map_err(|why| Invalid::new("network", why))?
            }
            None if networks.len() == 1 => 0,
            None => {
                return Err(Invalid::new(
                    "network",
                    "with several networks, say which one it is on",
                ));
            }
        };
        if networks[at].end_block.is_some_and(|end| self.start_block > Some(end)) {
            return Err(Invalid::new("start_block", "it is above the network's `end_block`"));
        }
        let safe_distance =
            self.reorg_safe_distance.map_or(SafeDistance::Blocks(0), |distance| distance.0.0);
        networks[at]
            .contracts
            .push(IndexedContract { definition: Arc::new(definition), safe_distance });
        Ok(())
    }
}
