//! Keeping only the events whose parameters have certain values.

use std::collections::{BTreeSet, HashSet};

use super::{DefinitionError, EventDefinition};
use crate::{B256, Cell, Log, suggest};

/// The values that one parameter may have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Allowed {
    /// The position of the parameter.
    pub parameter: usize,
    pub values: HashSet<Cell>,
    /// If it is indexed: the position of its topic, and the values as topics.
    topic: Option<(usize, BTreeSet<B256>)>,
}

impl EventDefinition {
    /// Keeps only the logs in which the parameter `name` has one of `values`.
    pub(super) fn allow(&mut self, name: &str, values: &[String]) -> Result<(), DefinitionError> {
        let mistake = |why: String| DefinitionError::Argument(name.to_owned(), why);
        let names: Vec<_> = self.parameters.iter().map(|it| it.name()).collect();
        let Some(at) = names.iter().position(|known| *known == name) else {
            return Err(mistake(format!(
                "the event `{}` has no such parameter, so give it a contract of its own; {}",
                self.name(),
                suggest(name, &names)
            )));
        };
        let parameter = &self.parameters[at];
        let parsed = values.iter().zip(1..).map(|(text, position)| {
            let expected =
                || format!("entry {position} of the list is not a `{}`", parameter.spelled);
            parameter.parse_with_topic(text).ok_or_else(|| mistake(expected()))
        });
        let (values, topics): (_, Vec<_>) = parsed.collect::<Result<_, _>>()?;
        let before = self.parameters[..at].iter().filter(|it| it.indexed).count();
        let position = before + usize::from(self.selector.is_some());
        let topic = parameter.indexed.then(|| (position, topics.into_iter().flatten().collect()));
        self.allowed.push(Allowed { parameter: at, values, topic });
        Ok(())
    }

    /// What each of a log's topics may be; none is any.
    pub(super) fn wanted_topics(&self) -> [Vec<B256>; 4] {
        let mut wanted = [Vec::from_iter(self.selector), Vec::new(), Vec::new(), Vec::new()];
        for (position, topics) in self.allowed.iter().filter_map(|it| it.topic.as_ref()) {
            wanted[*position].extend(topics);
        }
        wanted
    }

    /// As a node decides it, so that the rows are the same whichever way the logs came.
    pub(super) fn allows_topics(&self, log: &Log) -> bool {
        let mut conditions = self.allowed.iter().filter_map(|it| it.topic.as_ref());
        conditions.all(|(at, topics)| log.topics.get(*at).is_some_and(|it| topics.contains(it)))
    }

    pub(super) fn allows_values(&self, values: &[Cell]) -> bool {
        self.allowed.iter().all(|it| it.values.contains(&values[it.parameter]))
    }
}
