//! The objects that the executor asks for their fields.

use std::cell::{Cell, RefCell};

use apollo_compiler::{
    resolvers::{FieldError, ObjectValue, ResolveInfo, ResolvedValue},
    response::{JsonMap, JsonValue},
};
use prism_domain::internal::{DatedRow, Snapshot, format_time};
use tokio::{
    runtime::Handle,
    time::{Instant, timeout_at},
};

use super::{
    error::Refusal,
    limits::{self, Survey},
    load::{Page, Wanted, key_in},
    model::{Entity, Meaning, Model},
};
use crate::{Api, params::Limit};

type Resolved<'a> = Result<ResolvedValue<'a>, FieldError>;

/// One request's `Query`. It is resolved on a thread that may block.
pub(super) struct Root<'a> {
    pub api: &'a Api,
    pub model: &'a Model,
    /// `None` if the request reads no table.
    pub snapshot: RefCell<Option<Box<dyn Snapshot>>>,
    pub deadline: Instant,
    pub spent: Spent,
}

/// What a request has taken of its limits.
#[derive(Default)]
pub(super) struct Spent {
    reads: Cell<usize>,
    values: Cell<usize>,
    bytes: Cell<usize>,
}

fn add(counter: &Cell<usize>, count: usize) -> usize {
    counter.update(|sum| sum.saturating_add(count));
    counter.get()
}

impl Spent {
    /// Aliases can repeat a large value, so it is left out once the answer is too large anyway.
    fn give<'a>(&self, bytes: usize, value: impl FnOnce() -> JsonValue) -> ResolvedValue<'a> {
        match add(&self.bytes, bytes) {
            ..=limits::ANSWER_BYTES => ResolvedValue::Leaf(value()),
            _ => ResolvedValue::SkipForPartialExecution,
        }
    }

    /// If it fails, the answer is incomplete.
    pub(super) fn check_bytes(&self) -> Result<(), Refusal> {
        let mebibytes = self.bytes.get().div_ceil(1 << 20);
        Refusal::unless_within(mebibytes, limits::ANSWER_BYTES >> 20, "MiB in its answer")
    }
}

impl<'a> Root<'a> {
    fn page(&self, entity: &'a Entity, info: &ResolveInfo<'_>) -> Result<Page<'a>, Refusal> {
        let (arguments, no_variables) = (info.arguments(), JsonMap::new());
        let mut survey = Survey::new(info.document(), &no_variables);
        for field in info.field_selections() {
            survey.add(&field.selection_set, 0)?;
        }
        let rows = arguments.get("first").and_then(JsonValue::as_u64).unwrap_or(Limit::DEFAULT);
        let values = add(&self.spent.values, rows.min(Limit::MOST) as usize * survey.fields);
        Refusal::unless_within(values, limits::ANSWER_VALUES, "values in its answer")?;
        Refusal::unless_within(add(&self.spent.reads, 1), limits::TABLE_READS, "pages")?;

        let wanted = Wanted { entity, arguments, names: survey.names };
        let (mut snapshot, too_slow) =
            (self.snapshot.borrow_mut(), || Refusal::TooSlow(limits::TIME.as_secs()));
        let load =
            wanted.load(self.api, self.model, &mut **snapshot.as_mut().ok_or_else(too_slow)?);
        match Handle::current().block_on(timeout_at(self.deadline, load)) {
            Ok(outcome) => outcome,
            Err(_) => Err(too_slow()),
        }
    }
}

impl ObjectValue for Root<'_> {
    fn type_name(&self) -> &str {
        "Query"
    }

    fn resolve_field<'a>(&'a self, info: &'a ResolveInfo<'a>) -> Resolved<'a> {
        let entity = self.model.entity(info.field_name());
        let page = self.page(entity.ok_or_else(|| self.unknown_field_error(info))?, info);
        let page = page.map_err(|refusal| FieldError { message: refusal.to_string() })?;
        Ok(ResolvedValue::object(PageValue { page, model: self.model, spent: &self.spent }))
    }
}

struct PageValue<'a> {
    page: Page<'a>,
    model: &'a Model,
    spent: &'a Spent,
}

impl ObjectValue for PageValue<'_> {
    fn type_name(&self) -> &str {
        &self.page.entity.page_type
    }

    fn resolve_field<'a>(&'a self, info: &'a ResolveInfo<'a>) -> Resolved<'a> {
        let Page { entity, found, .. } = &self.page;
        let row = |row| ResolvedValue::object(RowValue { of: self, entity, row });
        Ok(match info.field_name() {
            "nodes" => ResolvedValue::list(found.rows.iter().map(row)),
            "pageInfo" => ResolvedValue::object(PageInfo(self)),
            "prunedBefore" => {
                leaf(Some(self.page.network.position.pruned_before).filter(|it| *it > 0))
            }
            _ => leaf(found.last_block),
        })
    }
}

fn leaf<'a>(value: Option<impl Into<JsonValue>>) -> ResolvedValue<'a> {
    value.map_or_else(ResolvedValue::null, ResolvedValue::leaf)
}

struct PageInfo<'a>(&'a PageValue<'a>);

impl ObjectValue for PageInfo<'_> {
    fn type_name(&self) -> &str {
        "PageInfo"
    }

    fn resolve_field<'a>(&'a self, info: &'a ResolveInfo<'a>) -> Resolved<'a> {
        let PageValue { page, spent, .. } = self.0;
        Ok(match (info.field_name(), &page.end_cursor) {
            ("hasNextPage", _) => ResolvedValue::leaf(page.found.has_more),
            (_, Some(cursor)) => spent.give(cursor.len(), || cursor.as_str().into()),
            (_, None) => ResolvedValue::null(),
        })
    }
}

struct RowValue<'a> {
    of: &'a PageValue<'a>,
    entity: &'a Entity,
    row: &'a DatedRow,
}

impl ObjectValue for RowValue<'_> {
    fn type_name(&self) -> &str {
        &self.entity.row_type
    }

    fn resolve_field<'a>(&'a self, info: &'a ResolveInfo<'a>) -> Resolved<'a> {
        let PageValue { page, model, spent } = self.of;
        let DatedRow { block_number, timestamp, row } = self.row;
        let meaning = self.entity.meaning(info.field_name());
        let position = &page.network.position;
        Ok(match meaning.ok_or_else(|| self.unknown_field_error(info))? {
            Meaning::ChainId => ResolvedValue::leaf(page.network.spec.chain_id.0),
            Meaning::BlockNumber => ResolvedValue::leaf(*block_number),
            Meaning::BlockTime => leaf(format_time(*timestamp)),
            Meaning::Finalized => ResolvedValue::leaf(position.is_final(*block_number)),
            Meaning::Confirmations => ResolvedValue::leaf(position.confirmations(*block_number)),
            Meaning::Column(at) => {
                spent.give(row.cells[at].weight(), || row.cells[at].to_json().into())
            }
            Meaning::Related(relation, position) => {
                let key = key_in(relation, position, self.row);
                let related = key.and_then(|key| page.related.get(&(relation, key)));
                let related = related.zip(model.target(relation));
                ResolvedValue::nullable_object(related.map(|(row, entity)| Self {
                    of: self.of,
                    entity,
                    row,
                }))
            }
        })
    }
}
