//! Reading the children out of a factory's event.

use alloy_json_abi::Param;
use serde_json::Value;

use super::{DefinitionError, EventDefinition, Factory, naming};
use crate::{Address, Log, Name};

/// A factory's event, and where the children are in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Announcement {
    pub event: EventDefinition,
    /// The position of the parameter.
    pub parameter: usize,
    /// The fields that lead from there to the children.
    pub fields: Vec<String>,
}

/// The paths to every address in a value of this type.
fn paths_to_addresses(path: String, spelled: &str, fields: &[Param]) -> Vec<String> {
    if spelled.split('[').next() == Some("address") {
        return vec![path];
    }
    let named = naming::distinct(fields.iter().map(|field| field.name.clone())).into_iter();
    let named = named.zip(fields).filter(|(_, field)| !field.name.is_empty());
    named
        .flat_map(|(name, it)| paths_to_addresses(format!("{path}.{name}"), &it.ty, &it.components))
        .collect()
}

fn collect(value: &Value, fields: &[String], children: &mut Vec<Address>) {
    match (value, fields) {
        (Value::Array(items), _) => items.iter().for_each(|it| collect(it, fields, children)),
        (_, [field, rest @ ..]) => collect(&value[field], rest, children),
        (_, []) => children.extend(value.as_str().and_then(|text| text.parse::<Address>().ok())),
    }
}

impl Announcement {
    pub(super) fn new(contract: &Name, factory: &Factory) -> Result<Self, DefinitionError> {
        let name = factory.event.name.clone();
        if factory.event.anonymous {
            return Err(DefinitionError::FactoryEvent(format!("`{name}` is anonymous")));
        }
        let event = EventDefinition::new(contract, &factory.event, name, String::new(), false)
            .map_err(|error| DefinitionError::FactoryEvent(error.to_string()))?;
        let mut candidates = Vec::new();
        for (at, it) in event.parameters().iter().enumerate().filter(|(_, it)| !it.is_hashed()) {
            let paths = paths_to_addresses(it.name().to_owned(), &it.spelled, &it.components);
            if paths.contains(&factory.parameter) {
                let fields = factory.parameter.split('.').skip(1).map(str::to_owned).collect();
                return Ok(Self { event, parameter: at, fields });
            }
            candidates.extend(paths);
        }
        Err(DefinitionError::FactoryParameter(candidates))
    }

    /// The children that a factory's `log` announces, or why it doesn't fit its event.
    pub(super) fn children_in(&self, log: &Log) -> Result<Vec<Address>, String> {
        let mut children = Vec::new();
        if self.event.is_named_by(log) {
            let value = self.event.decode(log)?.values[self.parameter].to_json();
            collect(&value, &self.fields, &mut children);
        }
        Ok(children)
    }
}
