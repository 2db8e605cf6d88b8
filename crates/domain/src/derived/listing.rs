use crate::{Origin, Table};

/// The order of a derived table's list. No two rows tie in it, and an index has it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sorting {
    /// The columns, the first of which counts most.
    pub columns: Vec<String>,
    /// Whether the highest comes first.
    pub is_descending: bool,
}

/// No index gives an order.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum InvalidSort {
    #[error("must be one of {}, with `-` before it for the highest first", .0.join(", "))]
    NoIndex(Vec<String>),
    #[error("needs a filter on {}, which its index has before it", .0.join(" and "))]
    Unfiltered(Vec<String>),
}

impl Table {
    /// The columns of its key's index, and of each other one, which ends with the rest of the key.
    pub fn orders(&self) -> Vec<Vec<&str>> {
        let indexes =
            if let Origin::Derived { indexes } = &self.origin { &indexes[..] } else { &[] };
        let whole = indexes.iter().map(|index| {
            let rest = self.key().into_iter().filter(|column| !index.iter().any(|it| it == column));
            index.iter().map(String::as_str).chain(rest).collect()
        });
        [self.key()].into_iter().chain(whole).collect()
    }

    /// The columns that are in some index, and so can be filtered and sorted by.
    pub fn sortable(&self) -> Vec<&str> {
        let mut seen = std::collections::HashSet::new();
        self.orders().into_iter().flatten().filter(|column| seen.insert(*column)).collect()
    }

    /// For a `sort` such as `-balance`, where the `filtered` columns have one value each.
    pub fn sorting(&self, sort: Option<&str>, filtered: &[&str]) -> Result<Sorting, InvalidSort> {
        let owned = |columns: &[&str]| Vec::from_iter(columns.iter().map(|it| it.to_string()));
        let Some(sort) = sort else {
            return Ok(Sorting { columns: owned(&self.key()), is_descending: false });
        };
        let (column, is_descending) = sort.strip_prefix('-').map_or((sort, false), |it| (it, true));
        let (orders, sortable) = (self.orders(), self.sortable());
        let candidates = orders.iter().filter_map(|order| {
            let (before, rest) = order.split_at(order.iter().position(|it| *it == column)?);
            let unfiltered = before.iter().copied().filter(|it| !filtered.contains(it));
            Some((Vec::from_iter(unfiltered), rest))
        });
        match candidates.min_by_key(|(unfiltered, _)| unfiltered.len()) {
            Some((unfiltered, rest)) if unfiltered.is_empty() => {
                Ok(Sorting { columns: owned(rest), is_descending })
            }
            Some((unfiltered, _)) => Err(InvalidSort::Unfiltered(owned(&unfiltered))),
            None => Err(InvalidSort::NoIndex(owned(&sortable))),
        }
    }
}
