use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::suggest;

/// How the values of a key's rows become one. Each can be kept by increments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "they are SQL's")]
pub enum Function {
    Sum,
    Count,
    Min,
    Max,
    /// The value of the earliest row.
    First,
    /// The value of the latest row.
    Last,
}

const FUNCTIONS: [(&str, Function); 6] = [
    ("sum", Function::Sum),
    ("count", Function::Count),
    ("min", Function::Min),
    ("max", Function::Max),
    ("first", Function::First),
    ("last", Function::Last),
];

/// A column of a derived table, as in `sum(amount)`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Aggregate {
    /// The function.
    pub function: Function,
    /// SQL over the query's columns; `None` for `count(*)`.
    pub argument: Option<String>,
}

/// Text is no [`Aggregate`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum InvalidAggregate {
    #[error(
        "expected one aggregate with all else inside it, as in `sum(amount)` or `count(CASE WHEN paid THEN 1 END)`; quote it if it has a comma"
    )]
    NoCall,
    #[error("this aggregate can't be kept by increments; {0}")]
    Unknown(String),
    #[error(
        "an average can't be kept by increments; keep a `sum` and a `count`, and divide when you read"
    )]
    Average,
    #[error(
        "distinct values can't be kept by increments; make them part of the `key` of another table"
    )]
    Distinct,
    #[error("only `count` takes `*`")]
    Star,
}

impl FromStr for Aggregate {
    type Err = InvalidAggregate;

    fn from_str(text: &str) -> Result<Self, InvalidAggregate> {
        let call = text.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let (name, argument) =
            call.filter(|it| is_balanced(it.1)).ok_or(InvalidAggregate::NoCall)?;
        let (name, argument) = (name.trim().to_lowercase(), argument.trim());
        let function = match FUNCTIONS.iter().find(|(known, _)| *known == name) {
            Some((_, function)) => *function,
            None if name == "avg" => return Err(InvalidAggregate::Average),
            None => {
                return Err(InvalidAggregate::Unknown(suggest(&name, &FUNCTIONS.map(|it| it.0))));
            }
        };
        let first_word = argument.split([' ', '(']).next().unwrap_or_default();
        match (function, argument) {
            (_, "") => Err(InvalidAggregate::NoCall),
            (Function::Count, "*") => Ok(Self { function, argument: None }),
            (_, "*") => Err(InvalidAggregate::Star),
            _ if first_word.eq_ignore_ascii_case("distinct") => Err(InvalidAggregate::Distinct),
            _ => Ok(Self { function, argument: Some(argument.to_owned()) }),
        }
    }
}

/// Tells `sum(abs(a))` from `sum(a) - sum(b)`.
fn is_balanced(sql: &str) -> bool {
    let mut outside_of_strings = sql.split('\'').step_by(2).flat_map(str::chars);
    let depth = outside_of_strings.try_fold(0usize, |depth, character| match character {
        '(' => Some(depth + 1),
        ')' => depth.checked_sub(1),
        _ => Some(depth),
    });
    depth == Some(0)
}

#[cfg(test)]
mod tests {
    use super::{InvalidAggregate::*, *};

    #[test]
    fn reads_one_call_and_says_what_else_it_is() {
        let read = |text: &str| text.parse().map(|it: Aggregate| (it.function, it.argument));
        assert_eq!(read(" SUM ( abs(a) ) "), Ok((Function::Sum, Some("abs(a)".into()))));
        assert_eq!(read("last(a || ')')"), Ok((Function::Last, Some("a || ')'".into()))));
        assert_eq!(read("count(*)"), Ok((Function::Count, None)));
        for (text, mistake) in [
            ("amount", NoCall),
            ("sum()", NoCall),
            ("sum(a) - sum(b)", NoCall),
            ("sum(coalesce(a)", NoCall),
            ("avg(a)", Average),
            ("count(DISTINCT a)", Distinct),
            ("max(*)", Star),
            ("frist(a)", Unknown("did you mean `first`?".into())),
        ] {
            assert_eq!(read(text), Err(mistake), "{text}");
        }
    }
}
