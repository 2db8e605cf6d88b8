//! ABIs as users have them.

use std::path::Path;

use alloy_json_abi::{Event, EventParam, Param};
use prism_domain::EventChoice;
use serde_json::Value;

use super::{Invalid, files, suggest};

/// Deeper than any real event, and shallow enough for the parser's recursion.
const MAX_PARENTHESES: usize = 64;

/// The events of a bare array, an artifact, or an explorer's reply with the array as a string.
pub(super) fn read(path: &Path) -> Result<Vec<Event>, String> {
    let failed = |why: String| format!("{}: {why}", path.display());
    let parse =
        |text: &str| text.parse::<Value>().map_err(|error| failed(format!("is not JSON: {error}")));
    let mut json = parse(&files::read_text(path).map_err(|error| error.to_string())?)?;
    if let Some(inner) =
        ["/abi", "/output/abi", "/result"].iter().find(|pointer| json.pointer(pointer).is_some())
    {
        json = json.pointer_mut(inner).map(Value::take).unwrap_or_default();
    }
    if let Value::String(text) = &json {
        json = parse(text)?;
    }
    let Value::Array(items) = json else {
        return Err(failed(
            "expected an ABI: a JSON array, or an artifact that has one under `abi`".into(),
        ));
    };
    // Only events are parsed, so that an odd function can't make the file unusable.
    let event = |(position, mut item): (usize, Value)| {
        let event = match &mut item {
            Value::String(text) if text.trim_start().starts_with("event ") => declaration(text),
            Value::Object(fields) if fields.get("type").is_some_and(|kind| kind == "event") => {
                fields.entry("anonymous").or_insert(false.into());
                fields.entry("inputs").or_insert(Value::Array(Vec::new()));
                serde_json::from_str(&item.to_string()).map_err(|error| error.to_string())
            }
            _ => return None,
        };
        Some(event.map_err(|why| failed(format!("entry {}: {why}", position + 1))))
    };
    items.into_iter().enumerate().filter_map(event).collect()
}

/// An event as Solidity declares it.
pub(super) fn declaration(text: &str) -> Result<Event, String> {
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
            event.selector() == declared.selector()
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
