//! What a query's plan shows of whether it can be kept by increments.

use serde_json::Value;

/// A block number that no query has in it, to follow through the plan.
pub(super) const MARKER: u64 = 7_777_777_777_777_001;

const CONDITIONS: [&str; 7] = [
    "Filter",
    "Join Filter",
    "Hash Cond",
    "Merge Cond",
    "Index Cond",
    "One-Time Filter",
    "Group Key",
];

/// Why a query's rows for some blocks can't be had from those blocks and earlier ones.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error(
        "one block's rows can't be asked of it alone. Pass `chain_id` and `block_number` through unchanged from one table, \
         with no LIMIT or FULL JOIN, and no GROUP BY, DISTINCT or window that spans blocks. \
         Mark a WITH query that is used twice NOT MATERIALIZED"
    )]
    Indivisible,
    #[error(
        "{0} over `{1}` may look at later blocks, so a row could change afterwards. \
         Add a condition such as `{1}.block_number <= the row's block_number`"
    )]
    LooksAhead(&'static str, String),
    #[error("it reads the rows of all chains from `{0}`; join that on `chain_id` too")]
    MixesChains(String),
}

fn children(node: &Value) -> &[Value] {
    node["Plans"].as_array().map_or(&[], Vec::as_slice)
}

fn nodes(root: &Value) -> Vec<&Value> {
    [root].into_iter().chain(children(root).iter().flat_map(nodes)).collect()
}

fn conditions(node: &Value) -> String {
    let text: String =
        CONDITIONS.iter().filter_map(|key| node.get(key)).map(Value::to_string).collect();
    // An alias may be in quotes.
    text.replace("\\\"", "")
}

/// What `node` does, if its result depends on rows being absent, and the part of the plan that they
/// would be in.
fn summary(node: &Value) -> Option<(&'static str, &Value)> {
    let calls = |key: &str| {
        node[key].as_array().into_iter().flatten().filter(|it| it.to_string().contains('(')).count()
    };
    let inner = || children(node).iter().find(|child| child["Parent Relationship"] == "Inner");
    let outer = || children(node).iter().find(|child| child["Parent Relationship"] == "Outer");
    match (node["Node Type"].as_str()?, node["Join Type"].as_str()) {
        ("Aggregate", _)
            if calls("Output") > calls("Group Key") || node.get("Filter").is_some() =>
        {
            Some(("an aggregate", node))
        }
        ("WindowAgg", _) => Some(("a window", node)),
        ("Limit", _) => Some(("a LIMIT", node)),
        (_, Some("Anti")) => Some(("a NOT EXISTS", inner()?)),
        (_, Some("Right Anti")) => Some(("a NOT EXISTS", outer()?)),
        ("Unique", _) if outer()?["Sort Key"].to_string().contains(" DESC") => {
            Some(("a DISTINCT ON", node))
        }
        _ if conditions(node).contains("(NOT ") => Some((
            "a negated subquery",
            children(node).iter().find(|it| it.get("Subplan Name").is_some())?,
        )),
        _ => None,
    }
}

/// Whether it reads any table beyond the blocks that it is asked for.
pub(super) fn has_join(plan: &Value) -> bool {
    let mut scans = nodes(plan).into_iter().filter(|it| it.get("Relation Name").is_some());
    scans.any(|scan| !conditions(scan).contains(&MARKER.to_string()))
}

/// `plan` is that of the query for the blocks from [`MARKER`] on, verbose and with no index.
pub(super) fn inspect(plan: &Value) -> Result<(), Flaw> {
    let (all, marker) = (nodes(plan), MARKER.to_string());
    let mut marked = all
        .iter()
        .map(|node| (node, conditions(node)))
        .filter(|(_, it)| it.contains(&marker))
        .peekable();
    let is_any_marked = marked.peek().is_some();
    let is_a_range = |(node, conditions): (&&Value, String)| {
        node.get("Relation Name").is_some()
            && conditions.contains(&format!(".block_number >= '{marker}'"))
            && conditions.contains(".chain_id = ")
    };
    if !(is_any_marked && marked.all(is_a_range)) {
        return Err(Flaw::Indivisible);
    }
    for &node in &all {
        let Some((what, part)) = summary(node) else { continue };
        let said: String = nodes(node).into_iter().map(conditions).collect();
        let is_bounded = |alias: &&str| {
            let column = format!("{alias}.block_number");
            let on_the_left = ["<", "<=", "="].map(|operator| format!("({column} {operator} "));
            let on_the_right = [">", ">=", "="].map(|operator| format!(" {operator} {column})"));
            let (in_a_row, as_a_key) = (format!("ROW({column},"), format!("\"{column}\""));
            on_the_left
                .iter()
                .chain(&on_the_right)
                .chain([&in_a_row, &as_a_key])
                .any(|way| said.contains(way))
        };
        let scans = nodes(part).into_iter().filter(|it| it.get("Relation Name").is_some());
        let aliases = Vec::from_iter(scans.filter_map(|scan| scan["Alias"].as_str()));
        if let Some(alias) = aliases.first().filter(|_| !aliases.iter().any(is_bounded)) {
            return Err(Flaw::LooksAhead(what, (*alias).to_owned()));
        }
    }
    let said: String = all.iter().copied().map(conditions).collect();
    let is_scoped = |alias: &str| {
        said.contains(&format!("({alias}.chain_id = "))
            || said.contains(&format!(" = {alias}.chain_id)"))
    };
    let mut aliases = all
        .iter()
        .filter(|it| it.get("Relation Name").is_some())
        .filter_map(|it| it["Alias"].as_str());
    aliases
        .find(|alias| !is_scoped(alias))
        .map_or(Ok(()), |alias| Err(Flaw::MixesChains(alias.to_owned())))
}
