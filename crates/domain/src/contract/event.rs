use std::{collections::HashMap, sync::Arc};

use alloy_dyn_abi::{DynSolType, Specifier};
use alloy_json_abi::{Event, Param};

use super::{Definition, Emitters, EventChoice, arguments::Allowed, fixed_point, naming};
use crate::{B256, Cell, ColumnType, Log, Name, Origin, Role, Table, catalog::log_place};

/// Far above real events, and below PostgreSQL's limit on a row.
const MAX_PARAMETERS: usize = 200;
/// The words that one event's fixed-size parts may take, and how deep its types may nest.
const MAX_WORDS: usize = 100_000;
const MAX_DEPTH: usize = 16;
/// The column that `with_sender` adds.
pub(super) const SENDER: &str = "tx_from";

/// An ABI can't be indexed as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DefinitionError {
    /// No event was chosen.
    #[error("there is no event to index")]
    NoEvents,
    /// The event has no first topic, and the contract no address.
    #[error("event `{0}` is anonymous, so its logs can be recognized only with an `address`")]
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
    /// The factory's event can't be used.
    #[error("{0}")]
    FactoryEvent(String),
    /// The filter on this parameter can't be applied.
    #[error("{1}")]
    Argument(String, String),
}

/// One parameter of an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    name: String,
    pub(super) indexed: bool,
    /// Its type in the ABI, and the one that it is decoded as.
    pub(super) spelled: String,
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
            DynSolType::Int(_) | DynSolType::Uint(_) => match fixed_point::split(&self.spelled) {
                Some(_) => ColumnType::Decimal,
                None => ColumnType::Numeric,
            },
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
        self.parse_with_topic(text).map(|(cell, _)| cell)
    }

    /// With the topic that it would be, if it fits in one.
    pub(super) fn parse_with_topic(&self, text: &str) -> Option<(Cell, Option<B256>)> {
        if self.is_hashed() {
            let of_text =
                || (self.kind == DynSolType::String).then(|| alloy_primitives::keccak256(text));
            let hash = text.parse::<B256>().ok().or_else(of_text)?;
            return Some((Cell::Bytes(hash.into()), Some(hash)));
        }
        let value = match fixed_point::split(&self.spelled) {
            Some((_, places)) => self.kind.coerce_str(&fixed_point::scale(text, places)?),
            None => self.kind.coerce_str(text),
        };
        let topic = value.as_ref().ok()?.as_word();
        Some((Cell::decoded(value.ok()?, &self.spelled, &self.components, &mut false), topic))
    }
}

/// An event, with the names of its table and columns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventDefinition {
    name: String,
    /// Its table.
    pub table: Arc<Table>,
    signature: String,
    /// `None` if it is anonymous.
    pub(super) selector: Option<B256>,
    pub(super) allowed: Vec<Allowed>,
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
        with_sender: bool,
    ) -> Result<Self, DefinitionError> {
        let unusable = |why: String| DefinitionError::Unusable(event.name.clone(), why);
        let most_indexed = 3 + usize::from(event.anonymous);
        if event.inputs.len() > MAX_PARAMETERS
            || event.inputs.iter().filter(|input| input.indexed).count() > most_indexed
        {
            return Err(unusable(format!(
                "it may have {MAX_PARAMETERS} parameters, and {most_indexed} of them indexed"
            )));
        }
        let names = naming::distinct(event.inputs.iter().map(|input| input.name.clone()));
        let (mut parameters, mut columns) = (Vec::new(), log_place());
        columns.push(ColumnType::Address.named("contract_address").indexed().role(Role::Emitter));
        columns.extend(with_sender.then(|| ColumnType::Address.named(SENDER).nullable().indexed()));
        let (sql_names, mut has_fractions) = (naming::columns(&names, &columns), false);
        for ((input, column), name) in event.inputs.iter().zip(sql_names).zip(names) {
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
            let mut encoded = input.clone();
            has_fractions |= fixed_point::to_integers(&mut encoded.ty, &mut encoded.components);
            let kind = (encoded.resolve().ok().filter(|_| !spelled.contains('.')))
                .ok_or_else(|| unusable(format!("`{spelled}` is not an ABI type; write `address` for a contract, and give a struct or an enum its own line")))?;
            words(&kind, 0).ok_or_else(too_big)?;
            let (indexed, components) = (input.indexed, input.components.clone());
            let spelled = input.ty.clone();
            let parameter = Parameter { name: name.clone(), indexed, spelled, kind, components };
            let mut column = parameter.column_type().named(&column).role(Role::Argument(name));
            column.is_indexed = column.kind == ColumnType::Address;
            columns.push(column);
            parameters.push(parameter);
        }
        let body = DynSolType::Tuple(
            parameters.iter().filter(|p| !p.indexed).map(|p| p.kind.clone()).collect(),
        );
        let origin = Origin::Event { contract: contract.clone(), event: name.clone() };
        let selector =
            if has_fractions { event.selector() } else { selector(&event.name, &parameters) };
        Ok(Self {
            name,
            table: Arc::new(Table { name: table, columns, origin }),
            signature: event.full_signature() + if event.anonymous { " anonymous" } else { "" },
            selector: Some(selector).filter(|_| !event.anonymous),
            allowed: Vec::new(),
            parameters,
            body,
        })
    }

    pub(super) fn is_named_by(&self, log: &Log) -> bool {
        self.selector.is_some() && log.topics.first() == self.selector.as_ref()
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
    let suffix = if event.anonymous { " anonymous" } else { "" };
    format!("{}({}){suffix}", event.name, types.collect::<Vec<_>>().join(","))
}

pub(super) fn define(
    contract: &Name,
    definition: &Definition,
) -> Result<Vec<Arc<EventDefinition>>, DefinitionError> {
    let mut choices = Vec::from_iter(&definition.choices);
    // An event that is chosen twice is indexed once, under its alias if it has one.
    choices.sort_by_cached_key(|choice| (identity(&choice.event), choice.alias.is_none()));
    choices.dedup_by_key(|choice| identity(&choice.event));
    let label = |choice: &EventChoice| choice.alias.clone().unwrap_or(choice.event.name.clone());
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
        if choice.event.anonymous && !matches!(definition.emitters, Emitters::Listed(_)) {
            return Err(DefinitionError::Anonymous(choice.event.name.clone()));
        }
        let (name, table, with_sender) =
            (label(choice), naming::fit(table), definition.with_sender);
        let mut event = EventDefinition::new(contract, &choice.event, name, table, with_sender)?;
        definition.args.iter().try_for_each(|(name, values)| event.allow(name, values))?;
        events.push(Arc::new(event));
    }
    if events.is_empty() { Err(DefinitionError::NoEvents) } else { Ok(events) }
}
