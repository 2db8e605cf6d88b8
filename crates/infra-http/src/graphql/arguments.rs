//! From a field's arguments to a search. One that is null counts as left out.

use apollo_compiler::response::{JsonMap, JsonValue};
use prism_domain::{
    Position,
    internal::{ColumnType, Comparison, Direction, Order, Predicate, Search},
};

use super::{
    error::Refusal,
    model::{Comparable, Entity, Meaning},
};
use crate::{cursor, params::Limit};

fn given(object: &JsonValue) -> impl Iterator<Item = (&str, &JsonValue)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.as_str(), value))
}

/// One item may stand for a list of it.
fn items(list: &JsonValue) -> &[JsonValue] {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice)
}

fn is_decimal(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    digits.splitn(2, '.').all(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit()))
}

fn is_hex(text: &str, bytes: Option<usize>) -> bool {
    text.strip_prefix("0x").or(text.strip_prefix("0X")).is_some_and(|digits| {
        digits.bytes().all(|it| it.is_ascii_hexdigit())
            && bytes.map_or(digits.len().is_multiple_of(2), |bytes| digits.len() == 2 * bytes)
    })
}

/// `value` as text. A mistyped address must not pass for one that has no rows.
fn text(field: &str, kind: ColumnType, value: &JsonValue) -> Result<String, Refusal> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let (fits, expected) = match kind {
        ColumnType::Integer | ColumnType::BigInteger => {
            (text.parse::<i64>().is_ok(), "a whole number")
        }
        ColumnType::Numeric | ColumnType::Decimal => (is_decimal(&text), "a decimal number"),
        ColumnType::Address => (is_hex(&text, Some(20)), "0x and 40 hex digits"),
        ColumnType::Hash => (is_hex(&text, Some(32)), "0x and 64 hex digits"),
        ColumnType::Bytes => (is_hex(&text, None), "0x and pairs of hex digits"),
        ColumnType::Boolean | ColumnType::Text | ColumnType::Json => (true, ""),
    };
    if fits { Ok(text) } else { Err(Refusal::argument(field, format!("must be {expected}"))) }
}

fn test(
    field: &str,
    Comparable { column, kind }: &Comparable,
    (operator, value): (&str, &JsonValue),
) -> Result<Predicate, Refusal> {
    let column = (*column).to_owned();
    let comparison = match operator {
        "isNull" => return Ok(Predicate::IsNull(column, value.as_bool() == Some(true))),
        "gt" => Comparison::Above,
        "gte" => Comparison::AtLeast,
        "lt" => Comparison::Below,
        "lte" => Comparison::AtMost,
        "in" => {
            let values = items(value).iter().map(|it| text(field, *kind, it));
            return Ok(Predicate::In(column, values.collect::<Result<_, _>>()?));
        }
        _ => return Ok(Predicate::equal(&column, text(field, *kind, value)?)),
    };
    Ok(Predicate::Compare(column, comparison, text(field, *kind, value)?))
}

fn predicate(entity: &Entity, filter: &JsonValue, at: &Position) -> Result<Predicate, Refusal> {
    let mut parts = Vec::new();
    for (field, tests) in given(filter) {
        let each = items(tests).iter().map(|it| predicate(entity, it, at));
        let nested = || each.collect::<Result<Vec<_>, _>>();
        match entity.meaning(field) {
            None if field == entity.or => parts.push(Predicate::Any(nested()?)),
            None => parts.push(Predicate::All(nested()?)),
            Some(Meaning::Finalized) => parts.extend(
                given(tests).map(|(_, it)| Predicate::finalized(it.as_bool() == Some(true), at)),
            ),
            Some(meaning) => {
                let unknown = || Refusal::argument(field, "can't be filtered by");
                let comparable = entity.comparable(meaning).ok_or_else(unknown)?;
                for operation in given(tests) {
                    parts.push(test(field, &comparable, operation)?);
                }
            }
        }
    }
    Ok(Predicate::All(parts))
}

fn order(entity: &Entity, list: &[JsonValue]) -> Result<Order, Refusal> {
    let mut order = Order::new();
    for item in list {
        // The fields of an object have no order.
        if given(item).count() > 1 {
            let why = "takes one column in each item, as in [{ a: DESC }, { b: ASC }]";
            return Err(Refusal::argument("orderBy", why));
        }
        for (field, way) in given(item) {
            let column = entity.meaning(field).and_then(|it| entity.comparable(it));
            let column = column.filter(|it| order.iter().all(|(sorted, _)| sorted != it.column));
            let twice = || Refusal::argument("orderBy", format!("has `{field}` twice"));
            let is_descending = way.as_str() == Some("DESC");
            let way = if is_descending { Direction::Descending } else { Direction::Ascending };
            order.push((column.ok_or_else(twice)?.column.to_owned(), way));
        }
    }
    Ok(entity.table.total_order(order))
}

/// For a network that is at `position`.
pub(super) fn search(
    entity: &Entity,
    arguments: &JsonMap,
    position: &Position,
) -> Result<Search, Refusal> {
    let argument = |name: &str| arguments.get(name).filter(|value| !value.is_null());
    let filter = argument("where").map(|it| predicate(entity, it, position)).transpose()?;
    // Some rows of pruned blocks may have yet to be deleted.
    let kept = Some(position.pruned_before).filter(|it| *it > 0 && entity.table.has_blocks());
    let filter = match kept.map(|first| Predicate::block(Comparison::AtLeast, first)) {
        Some(kept) => Some(Predicate::All(filter.into_iter().chain([kept]).collect())),
        None => filter,
    };
    let limit = argument("first").map_or(Some(Limit::DEFAULT), JsonValue::as_u64);
    let wrong_limit = || Refusal::argument("first", format!("must be from 0 to {}", Limit::MOST));
    let mut search = Search {
        order: order(entity, argument("orderBy").map_or(&[], items))?,
        limit: limit.filter(|limit| *limit <= Limit::MOST).ok_or_else(wrong_limit)?,
        ..Search::new(entity.table.clone(), filter.unwrap_or(Predicate::ALWAYS))
    };
    if let Some(text) = argument("after").and_then(JsonValue::as_str) {
        let why =
            "must be the `endCursor` of an earlier page of this table, with the same `orderBy`";
        search.after = Some(cursor::read(&search, text).ok_or(Refusal::argument("after", why))?);
    }
    Ok(search)
}
