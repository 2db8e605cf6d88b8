//! Turning an ABI's names into SQL names. docs/contracts.md states these rules.

use alloy_primitives::{hex, keccak256};

use crate::Column;

/// PostgreSQL cuts a longer name short without a word.
const MAX_BYTES: usize = 63;

/// The columns of every table, and those that PostgreSQL keeps for itself.
const TAKEN: [&str; 9] =
    ["chain_id", "block_number", "block_time", "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// `tokenID` gives `token_id`, `ERC20Burn` gives `erc20_burn`, and `_from` gives `from`.
pub(super) fn snake_case(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let before = letters[..at].last().copied().unwrap_or(' ');
        let lower_follows = letters.get(at + 1).is_some_and(char::is_ascii_lowercase);
        if letter.is_ascii_uppercase() && (!before.is_ascii_uppercase() || lower_follows) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().collect::<Vec<_>>().join("_")
}

/// `name` and eight hex digits that stand for `identity`.
pub(super) fn tagged(name: &str, identity: &str) -> String {
    format!("{name}_{}", hex::encode(&keccak256(identity)[..4]))
}

/// An ASCII `name`, shortened if need be so that it stays distinct.
pub(super) fn fit(name: String) -> String {
    if name.len() <= MAX_BYTES { name } else { tagged(&name[..MAX_BYTES - 9], &name) }
}

/// Distinct names, in order: one that is taken gets its position appended.
pub(super) fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let (mut seen, mut result) = (std::collections::HashSet::new(), Vec::new());
    for (position, mut name) in names.enumerate() {
        if name.is_empty() {
            name = format!("arg{position}");
        }
        while !seen.insert(name.clone()) {
            name = format!("{name}_{position}");
        }
        result.push(name);
    }
    result
}

/// The columns of `parameters`, in a table that has the `standard` ones too.
pub(super) fn columns(parameters: &[String], standard: &[Column]) -> Vec<String> {
    let is_taken = |name: &str| TAKEN.contains(&name) || standard.iter().any(|it| it.name == name);
    let plain = parameters.iter().map(|name| snake_case(name));
    let free = plain.map(|name| if is_taken(&name) { format!("arg_{name}") } else { name });
    distinct(free).into_iter().map(fit).collect()
}
