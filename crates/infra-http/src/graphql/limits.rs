//! What a request may ask for. Fragments and variables let a short one ask for a great deal.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use apollo_compiler::{
    ExecutableDocument, ast,
    executable::{Field, Selection, SelectionSet},
    response::{JsonMap, JsonValue},
};

use super::error::Refusal;

pub(super) const BODY_BYTES: usize = 256 << 10;
pub(super) const TOKENS: usize = 20_000;
/// Of selections, and of a value. The usual introspection query has 15.
pub(super) const DEPTH: usize = 32;
const FIELDS: usize = 1_000;
/// The usual query has about 230. Each may be answered for every column of every table.
const INTROSPECTION_FIELDS: usize = 400;
/// The answer repeats an alias for each row.
const ALIAS_LETTERS: usize = 100;
const ARGUMENT_VALUES: usize = 10_000;
pub(super) const TABLE_READS: usize = 50;
/// Rows times fields.
pub(super) const ANSWER_VALUES: usize = 100_000;
pub(super) const ANSWER_BYTES: usize = 32 << 20;
pub(super) const TIME: Duration = Duration::from_secs(5);

fn size(value: &JsonValue) -> usize {
    1 + match value {
        JsonValue::Array(items) => items.iter().map(size).sum(),
        JsonValue::Object(fields) => fields.values().map(size).sum(),
        // A long text counts as several.
        JsonValue::String(text) => text.as_str().len() >> 8,
        _ => 0,
    }
}

/// What some selections ask for, with their fragments spread out.
pub(super) struct Survey<'a> {
    document: &'a ExecutableDocument,
    variables: HashMap<&'a str, usize>,
    pub fields: usize,
    introspection_fields: usize,
    argument_values: usize,
    /// Each field, as the type that has it and its name.
    pub names: HashSet<(&'a str, &'a str)>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(document: &'a ExecutableDocument, variables: &'a JsonMap) -> Self {
        let variables =
            variables.iter().map(|(name, value)| (name.as_str(), size(value))).collect();
        let (fields, introspection_fields, argument_values, names) = <_>::default();
        Self { document, variables, fields, introspection_fields, argument_values, names }
    }

    pub(super) fn add(&mut self, set: &'a SelectionSet, depth: usize) -> Result<(), Refusal> {
        Refusal::unless_within(depth, DEPTH, "levels")?;
        for selection in &set.selections {
            match selection {
                Selection::Field(field) => {
                    self.add_field(set.ty.as_str(), field)?;
                    self.add(&field.selection_set, depth + 1)?;
                }
                Selection::InlineFragment(inline) => self.add(&inline.selection_set, depth + 1)?,
                Selection::FragmentSpread(spread) => {
                    if let Some(fragment) = self.document.fragments.get(&spread.fragment_name) {
                        self.add(&fragment.selection_set, depth + 1)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn add_field(&mut self, parent: &'a str, field: &'a Field) -> Result<(), Refusal> {
        self.fields += 1;
        self.introspection_fields += usize::from(parent.starts_with("__"));
        self.argument_values +=
            field.arguments.iter().map(|it| self.size(&it.value)).sum::<usize>();
        self.names.insert((parent, field.name.as_str()));
        Refusal::unless_within(field.response_key().len(), ALIAS_LETTERS, "letters in an alias")?;
        Refusal::unless_within(self.fields, FIELDS, "fields")?;
        Refusal::unless_within(
            self.introspection_fields,
            INTROSPECTION_FIELDS,
            "fields of introspection",
        )?;
        Refusal::unless_within(self.argument_values, ARGUMENT_VALUES, "values in its arguments")
    }

    fn size(&self, value: &ast::Value) -> usize {
        match value {
            ast::Value::Variable(name) => self.variables.get(name.as_str()).copied().unwrap_or(1),
            ast::Value::List(items) => 1 + items.iter().map(|it| self.size(it)).sum::<usize>(),
            ast::Value::Object(fields) => {
                1 + fields.iter().map(|it| self.size(&it.1)).sum::<usize>()
            }
            ast::Value::String(text) => 1 + (text.len() >> 8),
            _ => 1,
        }
    }
}
