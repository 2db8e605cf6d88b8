//! Finding an ABI in what a compiler, a framework or an explorer has written.

use std::{borrow::Cow, collections::BTreeMap, path::Path};

use alloy_json_abi::Event;
use prism_domain::Name;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{Types, check_count, check_size};
use crate::config::files;

/// The rest of an artifact is only skipped, so it doesn't count.
const MAX_ABI_MEBIBYTES: usize = 8;
/// The deepest is Hardhat's `output.contracts.<file>.<name>.abi`.
const MAX_DEPTH: usize = 5;
const MOST_LISTED: usize = 30;

/// An object whose values are left unparsed.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// One contract's ABI.
struct Found<'a> {
    /// As in `src/Token.sol:Token`.
    full_name: String,
    abi: Cow<'a, str>,
}

impl Found<'_> {
    /// Vyper names a contract by its file.
    fn name(&self) -> &str {
        let last = self.full_name.rsplit([':', '/', '\\']).next().unwrap_or_default();
        last.split('.').next().unwrap_or_default()
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

fn as_string(json: &RawValue) -> Option<String> {
    json.get().starts_with('"').then(|| parse(json.get()).ok()).flatten()
}

/// `file` may end in `#Name`, to choose among its contracts.
pub(super) fn read(file: &str, folder: &Path, contract: &Name) -> Result<Vec<Event>, String> {
    let choice = file.rsplit_once('#').filter(|_| !folder.join(file).exists());
    let (file, choice) = choice.map_or((file, None), |(file, name)| (file, Some(name)));
    let path = folder.join(file);
    let text = files::read_text(&path).map_err(|error| error.to_string())?;
    let events = || {
        let mut found = Vec::new();
        let root = parse(&text).map_err(|why| format!("is not JSON: {why}"))?;
        search(root, "", 0, &mut found)?;
        events_in(&select(&found, choice, contract, file)?.abi)
    };
    events().map_err(|why: String| format!("{}: {why}", path.display()))
}

/// Adds the ABIs in `json`, which the keys in `name` have led to.
fn search<'a>(
    json: &'a RawValue,
    name: &str,
    depth: usize,
    found: &mut Vec<Found<'a>>,
) -> Result<(), String> {
    let text = json.get();
    if depth > MAX_DEPTH {
        return Ok(());
    } else if !text.starts_with('{') {
        // An explorer's `getsourcecode` has a list of contracts where its `getabi` has the ABI.
        let is_list = depth > 0 && text.starts_with('[') && text.contains("\"ABI\"");
        if is_list {
            let entries = parse::<Vec<&RawValue>>(text)?.into_iter();
            let mut contracts = entries.filter(|entry| entry.get().starts_with('{'));
            return contracts.try_for_each(|it| search(it, name, depth + 1, found));
        }
        let abi = as_string(json).map_or(Cow::Borrowed(text), Cow::Owned);
        found.extend(
            abi.trim_start().starts_with('[').then(|| Found { full_name: name.to_owned(), abi }),
        );
        return Ok(());
    }
    let fields: Fields = parse(text)?;
    let first_of = |keys: &[&str]| keys.iter().find_map(|key| fields.get(*key).copied());
    let own_name = first_of(&["contractName", "ContractName"]).and_then(as_string);
    if let Some(inner) = first_of(&["abi", "ABI", "output", "result", "contracts"]) {
        return search(inner, own_name.as_deref().unwrap_or(name), depth + 1, found);
    }
    for (key, value) in fields.iter().filter(|(_, value)| value.get().starts_with('{')) {
        let name = if name.is_empty() { key.clone() } else { format!("{name}:{key}") };
        search(value, &name, depth + 1, found)?;
    }
    Ok(())
}

fn select<'a>(
    found: &'a [Found<'a>],
    choice: Option<&str>,
    contract: &Name,
    file: &str,
) -> Result<&'a Found<'a>, String> {
    let only = |is_meant: &dyn Fn(&Found) -> bool| {
        let mut meant = found.iter().filter(|it| is_meant(it));
        meant.next().filter(|first| meant.all(|other| other.abi == first.abi))
    };
    let has_events = |it: &Found| events_in(&it.abi).map_or(true, |events| !events.is_empty());
    let selected = match choice {
        Some(name) => only(&|it| it.full_name == name || it.name() == name),
        None => only(&|_| true)
            .or_else(|| only(&|it| it.name().eq_ignore_ascii_case(contract.as_str())))
            .or_else(|| only(&has_events)),
    };
    selected.ok_or_else(|| {
        let listed = &found[..found.len().min(MOST_LISTED)];
        let is_unique = |it: &Found| found.iter().filter(|other| other.name() == it.name()).count() == 1;
        let names = listed.iter().map(|it| if is_unique(it) { it.name() } else { &it.full_name });
        let (names, more) = (Vec::from_iter(names), found.len() - listed.len());
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let example = listed.iter().position(has_events).unwrap_or_default();
        let problem = match choice {
            Some(name) if found.iter().all(|it| it.name() != name) => format!("it has no contract `{name}`, only"),
            _ => "it is unclear which of its contracts is meant:".to_owned(),
        };
        match names.get(example) {
            None => "expected an ABI: a JSON array, a compiler's output that has `abi`, or an explorer's \
                     reply for a verified contract".to_owned(),
            Some(&"") => "its contract has no name, so leave out what follows `#`".to_owned(),
            Some(first) => format!(
                "{problem} {}{more}; name one, as in `{file}#{first}`",
                names.join(", ")
            ),
        }
    })
}

/// Only events are parsed, so that an odd function can't make the file unusable.
fn events_in(abi: &str) -> Result<Vec<Event>, String> {
    if abi.len() > MAX_ABI_MEBIBYTES << 20 {
        return Err(format!(
            "its ABI is larger than {MAX_ABI_MEBIBYTES} MiB; keep only the events"
        ));
    }
    let entries = parse::<Vec<&RawValue>>(abi).map_err(|why| format!("is not JSON: {why}"))?;
    let at = |position: usize| move |why| format!("entry {}: {why}", position + 1);
    let (mut types, mut declared, mut events) = (Types::default(), Vec::new(), Vec::new());
    for (position, entry) in entries.into_iter().enumerate() {
        match as_string(entry) {
            Some(text) => {
                let others = types.take_from(&text).map_err(at(position))?.into_iter();
                declared
                    .extend(others.filter(|it| it.starts_with("event ")).map(|it| (position, it)));
            }
            None => events.extend(event_of(entry).map_err(at(position))?),
        }
        check_count(events.len() + declared.len())?;
    }
    for (position, text) in declared {
        events.push(types.event(&text).map_err(at(position))?);
    }
    Ok(events)
}

fn event_of(entry: &RawValue) -> Result<Option<Event>, String> {
    #[derive(Deserialize)]
    struct Entry<'a> {
        #[serde(borrow, rename = "type")]
        kind: Option<&'a RawValue>,
    }
    let kind = if entry.get().starts_with('{') { parse::<Entry>(entry.get())?.kind } else { None };
    if kind.and_then(as_string).is_none_or(|kind| kind != "event") {
        return Ok(None);
    }
    check_size(entry.get())?;
    let mut fields: Map<String, Value> = parse(entry.get())?;
    fields.entry("anonymous").or_insert(false.into());
    fields.entry("inputs").or_insert(Value::Array(Vec::new()));
    parse(&Value::Object(fields).to_string()).map(Some)
}
