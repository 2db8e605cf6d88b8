//! `${VAR}` and `${VAR:-default}`.
//!
//! References are masked before the YAML is parsed and expanded after. So their braces work inside
//! `[…]` and `{…}`, one in a comment is never looked up, and no value can change the structure.

use std::collections::HashMap;

/// A private-use character, which stands on both sides of a masked reference's number.
const MARK: char = '\u{e000}';

pub(crate) type Variables = HashMap<String, String>;

pub(super) struct References<'a>(Vec<&'a str>);

pub(super) fn mask(source: &str) -> (String, References<'_>) {
    let (mut masked, mut references) = (String::new(), Vec::new());
    for mut line in source.split_inclusive('\n') {
        while let Some((before, (inside, after))) =
            line.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            match before.strip_suffix('$') {
                Some(before) => masked.extend([before, "${", inside, "}"]),
                None => {
                    masked.extend([before, &format!("{MARK}{}{MARK}", references.len())]);
                    references.push(inside);
                }
            }
            line = after;
        }
        masked.push_str(line);
    }
    (masked, References(references))
}

impl References<'_> {
    pub(super) fn expand(&self, text: &str, variables: &Variables) -> Result<String, String> {
        let piece = |(position, piece): (usize, &str)| {
            let reference = piece.parse().ok().and_then(|index: usize| self.0.get(index));
            match reference.filter(|_| position % 2 == 1) {
                Some(reference) => resolve(reference, variables),
                None => Ok(piece.to_owned()),
            }
        };
        text.split(MARK).enumerate().map(piece).collect()
    }
}

fn resolve(reference: &str, variables: &Variables) -> Result<String, String> {
    let (name, default) = reference
        .split_once(":-")
        .map_or((reference, None), |(name, default)| (name, Some(default)));
    let name = name.trim();
    if name.is_empty()
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        || default.is_some_and(|text| text.contains("${"))
    {
        return Err(
            "write a variable as ${NAME} or ${NAME:-default}, and a literal `${` as `$${`".into()
        );
    }
    match (variables.get(name), default) {
        (Some(value), None) => Ok(value.clone()),
        (Some(value), Some(_)) if !value.is_empty() => Ok(value.clone()),
        (_, Some(default)) => Ok(default.to_owned()),
        (None, None) => Err(format!(
            "{name} is not set; export it, put it in .env, or write ${{{name}:-default}}"
        )),
    }
}
