//! ABIs as users have them.

use std::path::Path;

use alloy_json_abi::{Event, EventParam, Param};
use prism_domain::internal::EventChoice;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{Invalid, files, suggest};

/// Deeper than any real event, and shallow enough for the parser's recursion.
const MAX_PARENTHESES: usize = 64;
/// Limits far above any real ABI, which takes many times its size once it is parsed. The rest of
/// an artifact is only skipped, so it doesn't count.
const MAX_ABI_MEBIBYTES: usize = 8;
const MAX_EVENT_KIBIBYTES: usize = 256;
const MAX_EVENTS: usize = 5_000;

/// The keys that lead to an ABI and tell its entries apart. Their values are left unparsed.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Keys<'a> {
    abi: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    #[serde(rename = "type")]
    kind: Option<&'a RawValue>,
}

impl<'a> Keys<'a> {
    fn of(json: &'a RawValue) -> Result<Self, String> {
        if json.get().starts_with('{') { parse(json.get()) } else { Ok(Self::default()) }
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

fn as_string(json: &RawValue) -> Option<String> {
    json.get().starts_with('"').then(|| parse(json.get()).ok()).flatten()
}

/// The events of a bare array, an artifact, or an explorer's reply with the array as a string.
pub(super) fn read(path: &Path) -> Result<Vec<Event>, String> {
    let text = files::read_text(path).map_err(|error| error.to_string())?;
    events_in(&text).map_err(|why| format!("{}: {why}", path.display()))
}

fn events_in(file: &str) -> Result<Vec<Event>, String> {
    let not_json = |why| format!("is not JSON: {why}");
    let root = parse(file).map_err(not_json)?;
    let keys = Keys::of(root)?;
    let output = keys.output.map(Keys::of).transpose()?.unwrap_or_default();
    let abi = keys.abi.or(output.abi).or(keys.result).unwrap_or(root);
    let unquoted = as_string(abi);
    let abi = unquoted.as_deref().map_or(Ok(abi), parse).map_err(not_json)?.get();
    if !abi.starts_with('[') {
        return Err("expected an ABI: a JSON array, or an artifact that has one under `abi`".into());
    }
    if abi.len() > MAX_ABI_MEBIBYTES << 20 {
        return Err(format!(
            "its ABI is larger than {MAX_ABI_MEBIBYTES} MiB; keep only the events"
        ));
    }
    let mut events = Vec::new();
    for (position, entry) in (1..).zip(parse::<Vec<&RawValue>>(abi)?) {
        events.extend(event_of(entry).map_err(|why| format!("entry {position}: {why}"))?);
        check_count(events.len())?;
    }
    Ok(events)
}

/// Only events are parsed, so that an odd function can't make the file unusable.
fn event_of(entry: &RawValue) -> Result<Option<Event>, String> {
    if let Some(text) = as_string(entry) {
        return text.trim_start().starts_with("event ").then(|| declaration(&text)).transpose();
    }
    if Keys::of(entry)?.kind.and_then(as_string).is_none_or(|kind| kind != "event") {
        return Ok(None);
    }
    check_size(entry.get())?;
    let mut fields: Map<String, Value> = parse(entry.get())?;
    fields.entry("anonymous").or_insert(false.into());
    fields.entry("inputs").or_insert(Value::Array(Vec::new()));
    parse(&Value::Object(fields).to_string()).map(Some)
}

fn check_size(event: &str) -> Result<(), String> {
    match event.len() > MAX_EVENT_KIBIBYTES << 10 {
        true => Err(format!("an event's definition may take {MAX_EVENT_KIBIBYTES} KiB")),
        false => Ok(()),
    }
}

fn check_count(events: usize) -> Result<(), String> {
    match events > MAX_EVENTS {
        true => Err(format!("a contract may have {MAX_EVENTS} events; keep those that you need")),
        false => Ok(()),
    }
}

/// An event as Solidity declares it.
pub(super) fn declaration(text: &str) -> Result<Event, String> {
    check_size(text)?;
    let text =
        text.trim_end().trim_end_matches(';').split_whitespace().collect::<Vec<_>>().join(" ");
    if text.contains('.') && text.contains('(') {
        return Err("a type such as `Types.Order` needs writing out: an enum as `uint8`, a contract as `address`, and a struct as its fields in ( )".into());
    }
    let event =
        (text.matches('(').count() <= MAX_PARENTHESES).then(|| parse_event(&text)).flatten();
    event.ok_or_else(|| match text.contains('(') {
        true => "expected a declaration such as `event Transfer(address indexed from, address indexed to, uint256 value)`; inside [ ], quote it".into(),
        false => "with no `abi`, write the event out, as in `event Ping(address indexed from)`".into(),
    })
}

fn parse_event(text: &str) -> Option<Event> {
    let (name, rest) = text.split_once('(')?;
    let (inputs, modifiers) = rest.rsplit_once(')')?;
    Some(Event {
        inputs: parse_parameters(inputs)?,
        ..Event::parse(&format!("{name}(){modifiers}")).ok()?
    })
}

/// alloy reads a parameter, but not the names of a tuple's fields, so tuples are taken apart here.
fn parse_parameters(list: &str) -> Option<Vec<EventParam>> {
    let mut depth = 0;
    let is_separator = |c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    };
    let parameter = |text: &str| {
        let Some(tuple) = text.strip_prefix("tuple").unwrap_or(text).strip_prefix('(') else {
            return EventParam::parse(text).ok();
        };
        let (fields, rest) = tuple.rsplit_once(')')?;
        let field = |EventParam { ty, name, components, internal_type, .. }| Param {
            ty,
            name,
            components,
            internal_type,
        };
        let stand_in = EventParam::parse(&format!("bool{rest}")).ok()?;
        let components = parse_parameters(fields)?.into_iter().map(field).collect();
        Some(EventParam { ty: stand_in.ty.replacen("bool", "tuple", 1), components, ..stand_in })
    };
    list.split(is_separator).map(str::trim).filter(|text| !text.is_empty()).map(parameter).collect()
}

/// The events that `wanted` picks from `abi`, or declares itself.
pub(super) fn choose(
    abi: Option<Vec<Event>>,
    wanted: Option<Vec<String>>,
) -> Result<Vec<EventChoice>, Invalid> {
    let Some(wanted) = wanted else {
        let abi =
            abi.ok_or_else(|| Invalid::new("events", "give an `abi`, or declare the `events`"))?;
        return Ok(abi
            .into_iter()
            .filter(|event| !event.anonymous)
            .map(|event| EventChoice { event, alias: None })
            .collect());
    };
    let mut chosen = Vec::new();
    for (position, entry) in wanted.iter().enumerate() {
        let invalid = |why: String| Invalid::new(&format!("events[{position}]"), why);
        let (text, alias) = entry
            .rsplit_once(" as ")
            .filter(|(_, alias)| !alias.contains(')'))
            .map_or((&**entry, None), |(text, alias)| (text.trim(), Some(alias.trim())));
        let alias =
            alias.map(str::parse).transpose().map_err(|error| invalid(format!("{error}")))?;
        let events = match &abi {
            None => vec![declaration(text).map_err(invalid)?],
            Some(abi) => pick(abi, text).map_err(invalid)?,
        };
        chosen.extend(
            events.into_iter().map(|event| EventChoice { event, alias: Option::clone(&alias) }),
        );
        check_count(chosen.len()).map_err(invalid)?;
    }
    Ok(chosen)
}

/// Every overload with this name, or those with this signature.
fn pick(abi: &[Event], text: &str) -> Result<Vec<Event>, String> {
    let declared = text.contains('(').then(|| declaration(text)).transpose()?;
    let layout = |event: &Event| event.inputs.iter().map(|input| input.indexed).collect::<Vec<_>>();
    let matches = |event: &&Event| match &declared {
        None => event.name == text,
        Some(declared) => {
            event.name == declared.name
                && event.selector() == declared.selector()
                && (!text.contains("indexed") || layout(event) == layout(declared))
        }
    };
    let found: Vec<_> = abi.iter().filter(matches).cloned().collect();
    let label =
        |event: &Event| if declared.is_some() { event.signature() } else { event.name.clone() };
    match found.is_empty() {
        true => Err(format!(
            "the ABI has no such event; {}",
            suggest(text, &abi.iter().map(label).collect::<Vec<_>>())
        )),
        false => Ok(found),
    }
}
