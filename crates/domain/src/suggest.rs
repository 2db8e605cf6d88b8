//! Helping with a name that is misspelt.

/// The end of a message about `found`, which is none of `known`.
pub fn suggest(found: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<_> = known.iter().map(AsRef::as_ref).collect();
    let found: String = found.to_lowercase().chars().take(100).collect();
    let scored =
        known.iter().map(|name| (strsim::jaro_winkler(&found, &name.to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness > 0.8 => format!("did you mean `{name}`?"),
        Some(_) => format!("expected one of `{}`", known.join("`, `")),
        None => "there is none to choose from".to_owned(),
    }
}
