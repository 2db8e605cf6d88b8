//! A table's columns, and those that several tables share.

/// How a column's values are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnType {
    /// True or false.
    Boolean,
    /// A whole number of 31 bits.
    Integer,
    /// A whole number of 63 bits.
    BigInteger,
    /// A whole number of 256 bits, with a sign. Messages spell it as a string.
    Numeric,
    /// A number that may have a fraction. Messages spell it as a string.
    Decimal,
    /// 20 bytes.
    Address,
    /// 32 bytes.
    Hash,
    /// Any number of bytes.
    Bytes,
    /// Text.
    Text,
    /// A tuple or an array.
    Json,
}

/// What a column means to a stream's filter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    /// Who sent it.
    Sender,
    /// Who received it.
    Recipient,
    /// The token that moved.
    Token,
    /// The contract that emitted the event.
    Emitter,
    /// How much of a token moved.
    Amount,
    /// How much of the chain's own coin moved.
    NativeValue,
    /// The event's parameter with this name. Messages have it in `args`.
    Argument(String),
}

/// One column of a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// Its name in SQL.
    pub name: String,
    /// Its type.
    pub kind: ColumnType,
    /// Whether a chain may omit it.
    pub is_nullable: bool,
    /// Whether it is part of the table's key.
    pub is_key: bool,
    /// Whether rows are looked up by it.
    pub is_indexed: bool,
    /// What it means to a filter.
    pub role: Option<Role>,
}

impl ColumnType {
    /// A column of this type that always has a value.
    pub(crate) fn named(self, name: &str) -> Column {
        let (is_nullable, is_key, is_indexed, role) = <_>::default();
        Column { name: name.to_owned(), kind: self, is_nullable, is_key, is_indexed, role }
    }
}

impl Column {
    /// Whether it has an index that goes on to the block. A hash finds a row or two. An address or
    /// a topic finds many, which readers want by height.
    pub fn is_indexed_by_block(&self) -> bool {
        self.is_indexed && (self.kind == ColumnType::Address || !self.name.ends_with("_hash"))
    }

    pub(crate) fn nullable(self) -> Self {
        Self { is_nullable: true, ..self }
    }

    pub(crate) fn key(self) -> Self {
        Self { is_key: true, ..self }
    }

    pub(crate) fn indexed(self) -> Self {
        Self { is_indexed: true, ..self }
    }

    pub(crate) fn role(self, role: Role) -> Self {
        Self { role: Some(role), ..self }
    }
}

pub(super) const LOG_INDEX: &str = "log_index";

/// The columns that say which log a row comes from.
pub(crate) fn log_place() -> Vec<Column> {
    use ColumnType::{BigInteger, Hash, Integer};
    vec![Integer.named("tx_index").key(), Hash.named("tx_hash"), BigInteger.named(LOG_INDEX).key()]
}

pub(super) fn topics() -> [Column; 4] {
    ["topic0", "topic1", "topic2", "topic3"].map(|name| ColumnType::Hash.named(name).nullable())
}

/// A transaction's parties.
pub(super) fn parties() -> [Column; 2] {
    [("from_address", Role::Sender), ("to_address", Role::Recipient)]
        .map(|(name, role)| ColumnType::Address.named(name).nullable().indexed().role(role))
}
