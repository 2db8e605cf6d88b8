use std::{collections::HashMap, sync::Arc};

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{Event, Param};

use super::naming;
use crate::{B256, Cell, ColumnType, Name, Origin, Role, Table, catalog::log_place};

/// Far above real events, and below PostgreSQL's limit on a row.
const MAX_PARAMETERS: usize = 200;
/// The words that one event's fixed-size parts may take, and how deep its types may nest.
const MAX_WORDS: usize = 100_000;
const MAX_DEPTH: usize = 16;

/// An ABI can't be indexed as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DefinitionError {
    /// No event was chosen.
    #[error("there is no event to index")]
    NoEvents,
    /// The event has no first topic.
    #[error("event `{0}` is anonymous, so its logs can't be recognized; leave it out")]
    Anonymous(String),
    /// The event is not valid, or is beyond prism's limits.
    #[error("event `{0}` can't be indexed: {1}")]
    Unusable(String, String),
    /// Two events want one table.
    #[error("two events would share the table `{0}`; rename one with `Event(...) as Other`")]
    SameTable(String),
    /// The factory's parameter is not one of these.
    #[error("expected the name of one of the event's address parameters: {}", .0.join(", "))]
    FactoryParameter(Vec<String>),
}

/// An event to index.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventChoice {
    /// Its entry in the ABI.
    pub event: Event,
    /// A name to use in place of its own.
    pub alias: Option<Name>,
}

/// One parameter of an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    name: String,
    pub(super) indexed: bool,
    pub(super) kind: DynSolType,
    pub(super) components: Vec<Param>,
}

impl Parameter {
    /// Its name in messages: the ABI's, made unique.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type, as Solidity writes it.
    pub fn solidity_type(&self) -> String {
        self.kind.to_string()
    }

    /// Whether a log has only the hash of its value.
    pub(super) fn is_hashed(&self) -> bool {
        use DynSolType::{Array, Bytes, FixedArray, String, Tuple};
        self.indexed && matches!(self.kind, String | Bytes | Array(_) | FixedArray(..) | Tuple(_))
    }

    /// The type of its column.
    pub fn column_type(&self) -> ColumnType {
        match self.kind {
            _ if self.is_hashed() => ColumnType::Bytes,
            DynSolType::Bool => ColumnType::Boolean,
            DynSolType::Int(_) | DynSolType::Uint(_) => ColumnType::Numeric,
            DynSolType::Address => ColumnType::Address,
            DynSolType::FixedBytes(_) | DynSolType::Bytes | DynSolType::Function => {
                ColumnType::Bytes
            }
            DynSolType::String => ColumnType::Text,
            _ => ColumnType::Json,
        }
    }

    /// The value that `text` spells, for comparing with stored ones. `None` if it is of another type.
    pub fn parse(&self, text: &str) -> Option<Cell> {
        if !self.is_hashed() {
            return Some(Cell::decoded(
                self.kind.coerce_str(text).ok()?,
                &self.components,
                &mut false,
            ));
        }
        let of_text =
            || (self.kind == DynSolType::String).then(|| alloy_primitives::keccak256(text));
        Some(Cell::Bytes(text.parse::<B256>().ok().or_else(of_text)?.into()))
    }
}

/// An event, with the names of its table and columns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventDefinition {
    name: String,
    /// Its table.
    pub table: Arc<Table>,
    signature: String,
    pub(super) selector: B256,
    pub(super) parameters: Vec<Parameter>,
    /// The parameters that are not indexed, as one tuple.
    pub(super) body: DynSolType,
}

impl EventDefinition {
    pub(super) fn new(
        contract: &Name,
        event: &Event,
        name: String,
        table: String,
    ) -> Result<Self, DefinitionError> {
        let unusable = |why: String| DefinitionError::Unusable(event.name.clone(), why);
        if event.anonymous {
            return Err(DefinitionError::Anonymous(event.name.clone()));
        }
        if event.inputs.len() > MAX_PARAMETERS
            || event.inputs.iter().filter(|input| input.indexed).count() > 3
        {
            return Err(unusable(format!(
                "it may have {MAX_PARAMETERS} parameters, and 3 of them indexed"
            )));
        }
        let names = naming::distinct(event.inputs.iter().map(|input| input.name.clone()));
        let (mut parameters, mut columns) = (Vec::new(), log_place());
        columns.push(ColumnType::Address.named("contract_address").indexed().role(Role::Emitter));
        for ((input, column), name) in event.inputs.iter().zip(naming::columns(&names)).zip(names) {
            let too_big = || {
                unusable(format!(
                    "`{name}` is empty, nests over {MAX_DEPTH} deep or takes over {MAX_WORDS} words"
                ))
            };
            if !is_shallow(&input.ty, &input.components, 0) {
                return Err(too_big());
            }
            // alloy takes any name with a dot for an enum, though it may be a struct's.
            let spelled = input.selector_type();
            let kind = (input.resolve().ok().filter(|_| !spelled.contains('.')))
                .ok_or_else(|| unusable(format!("`{spelled}` is not an ABI type")))?;
            words(&kind, 0).ok_or_else(too_big)?;
            let (indexed, components) = (input.indexed, input.components.clone());
            let parameter = Parameter { name: name.clone(), indexed, kind, components };
            let mut column = parameter.column_type().named(&column).role(Role::Argument(name));
            column.is_indexed = column.kind == ColumnType::Address;
            columns.push(column);
            parameters.push(parameter);
        }
        let body = DynSolType::Tuple(
            parameters.iter().filter(|p| !p.indexed).map(|p| p.kind.clone()).collect(),
        );
        let origin = Origin::Event { contract: contract.clone(), event: name.clone() };
        Ok(Self {
            name,
            table: Arc::new(Table { name: table, columns, origin }),
            signature: event.full_signature(),
            selector: selector(&event.name, &parameters),
            parameters,
            body,
        })
    }

    /// Its name in messages and routes: the ABI's, or its alias.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its declaration in Solidity.
    pub fn signature(&self) -> &str {
        &self.signature
    }

    /// Its parameters, in order.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }
}

/// The event's first topic. It hashes each type's one true name, so `uint256` for a `uint`.
fn selector(name: &str, parameters: &[Parameter]) -> B256 {
    let types: Vec<_> = parameters.iter().map(Parameter::solidity_type).collect();
    // alloy writes a tuple of one as Rust does.
    alloy_primitives::keccak256(format!("{name}({})", types.join(",")).replace(",)", ")"))
}

/// Whether a type is safe to resolve. A resolved type is recursive, so even dropping a deep one
/// overflows the stack.
fn is_shallow(spelled: &str, fields: &[Param], depth: usize) -> bool {
    depth <= MAX_DEPTH
        && spelled.matches('[').count() <= MAX_DEPTH
        && fields.iter().all(|field| is_shallow(&field.ty, &field.components, depth + 1))
}

/// The words that the decoder sets aside for a value; `None` beyond the limits.
fn words(kind: &DynSolType, depth: usize) -> Option<usize> {
    let count = match kind {
        _ if depth > MAX_DEPTH => return None,
        DynSolType::Array(item) => words(item, depth + 1)?,
        DynSolType::FixedArray(item, length) => words(item, depth + 1)?.checked_mul(*length)?,
        DynSolType::Tuple(items) => {
            items.iter().map(|item| words(item, depth + 1)).sum::<Option<_>>()?
        }
        _ => 1,
    };
    (1..=MAX_WORDS).contains(&count).then_some(count)
}

/// An event is its signature and which parameters are indexed. Names are only labels.
fn identity(event: &Event) -> String {
    let types = event.inputs.iter().map(|input| {
        format!("{}{}", input.selector_type(), if input.indexed { " indexed" } else { "" })
    });
    format!("{}({})", event.name, types.collect::<Vec<_>>().join(","))
}

pub(super) fn define(
    contract: &Name,
    mut choices: Vec<EventChoice>,
) -> Result<Vec<Arc<EventDefinition>>, DefinitionError> {
    // An event that is chosen twice is indexed once, under its alias if it has one.
    choices.sort_by_cached_key(|choice| (identity(&choice.event), choice.alias.is_none()));
    choices.dedup_by_key(|choice| identity(&choice.event));
    let label = |choice: &EventChoice| {
        choice.alias.as_ref().map_or(choice.event.name.clone(), Name::to_string)
    };
    let table = |choice: &EventChoice| {
        format!("{}_{}", naming::snake_case(contract.as_str()), naming::snake_case(&label(choice)))
    };
    let mut claims = HashMap::<String, u32>::new();
    choices.iter().for_each(|choice| *claims.entry(table(choice)).or_default() += 1);

    let mut events = Vec::new();
    for choice in &choices {
        let table = match (table(choice), &choice.alias) {
            (table, _) if claims[&table] == 1 => table,
            (table, None) => naming::tagged(&table, &identity(&choice.event)),
            (table, Some(_)) => return Err(DefinitionError::SameTable(table)),
        };
        events.push(Arc::new(EventDefinition::new(
            contract,
            &choice.event,
            label(choice),
            naming::fit(table),
        )?));
    }
    if events.is_empty() { Err(DefinitionError::NoEvents) } else { Ok(events) }
}
