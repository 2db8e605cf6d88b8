//! GraphQL's names for tables and columns. docs/graphql.md states these rules.

use std::collections::HashSet;

/// `pool_swap` gives `poolSwap`.
pub(super) fn lower_camel(name: &str) -> String {
    let mut words = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let first = words.next().unwrap_or_default().to_owned();
    let name = words.fold(first, |name, word| name + &capitalized(word));
    if name.starts_with(|it: char| it.is_ascii_alphabetic()) { name } else { format!("_{name}") }
}

pub(super) fn capitalized(word: &str) -> String {
    let mut word = word.to_owned();
    word.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    word
}

/// The names of one scope.
#[derive(Default)]
pub(super) struct Names(HashSet<String>);

impl Names {
    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// `name`, with as many `_` after it as make it new.
    pub(super) fn claim(&mut self, name: impl Into<String>) -> String {
        let mut name = name.into();
        while !self.0.insert(name.clone()) {
            // Names that start with two of them are GraphQL's own.
            name.push(if name == "_" { '0' } else { '_' });
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_valid_one_of_its_own() {
        let mut names = Names::default();
        let written = ["pool_swap", "1inch_swap", "amount_0", "amount0", "_", "__", "__typename"];
        assert_eq!(
            written.map(|name| names.claim(lower_camel(name))),
            ["poolSwap", "_1inchSwap", "amount0", "amount0_", "_", "_0", "typename"]
        );
    }
}
