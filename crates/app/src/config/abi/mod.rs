//! ABIs as users have them, and choosing events from one.

mod declaration;
mod file;

use std::{collections::BTreeSet, path::Path};

use alloy_json_abi::Event;
pub(super) use declaration::Types;
use prism_domain::{B256, Name, internal::EventChoice};

use super::{Invalid, suggest};

/// Limits far above any real ABI, which takes many times its size once it is parsed.
const MAX_EVENT_KIBIBYTES: usize = 256;
const MAX_EVENTS: usize = 5_000;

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

/// The events of all `files`. Of several contracts in one, `contract` is the likeliest name.
pub(super) fn read(
    files: &[String],
    folder: &Path,
    contract: &Name,
) -> Result<Vec<Event>, Invalid> {
    let mut events = Vec::new();
    for (position, file) in files.iter().enumerate() {
        let key = if files.len() == 1 { "abi".to_owned() } else { format!("abi[{position}]") };
        events.extend(file::read(file, folder, contract).map_err(|why| Invalid::new(&key, why))?);
        check_count(events.len()).map_err(|why| Invalid::new(&key, why))?;
    }
    Ok(events)
}

/// The events that `wanted` picks from `abi`, or declares itself, and the types that it declares.
pub(super) fn choose(
    abi: Option<&[Event]>,
    wanted: Option<&[String]>,
) -> Result<(Vec<EventChoice>, Types), Invalid> {
    let Some(wanted) = wanted else {
        let abi =
            abi.ok_or_else(|| Invalid::new("events", "give an `abi`, or declare the `events`"))?;
        let named = abi.iter().filter(|event| !event.anonymous).cloned();
        return Ok((
            named.map(|event| EventChoice { event, alias: None }).collect(),
            Types::default(),
        ));
    };
    let (mut types, mut entries, mut chosen) = (Types::default(), Vec::new(), Vec::new());
    for (position, text) in wanted.iter().enumerate() {
        let key = format!("events[{position}]");
        let others = types.take_from(text).map_err(|why| Invalid::new(&key, why))?;
        entries.extend(others.into_iter().map(|entry| (key.clone(), entry)));
    }
    for (key, entry) in entries {
        let invalid = |why: String| Invalid::new(&key, why);
        let (text, alias) = entry
            .rsplit_once(" as ")
            .filter(|(_, alias)| !alias.contains(')'))
            .map_or((&*entry, None), |(text, alias)| (text.trim(), Some(alias.trim())));
        let alias = alias.map(str::parse::<Name>).transpose();
        let alias = alias.map_err(|error| invalid(error.to_string()))?.map(|it| it.to_string());
        let events = match abi {
            None => vec![types.event(text).map_err(invalid)?],
            Some(abi) => pick(abi, text, &types).map_err(invalid)?,
        };
        chosen.extend(events.into_iter().map(|event| EventChoice { event, alias: alias.clone() }));
        check_count(chosen.len()).map_err(invalid)?;
    }
    Ok((chosen, types))
}

/// The one event that `text` declares, or names in `abi`. It may declare further types.
pub(super) fn announcement(
    text: &str,
    abi: Option<&[Event]>,
    mut types: Types,
) -> Result<Event, String> {
    let declared = types.take_from(text)?;
    match (&*declared, abi) {
        ([name], Some(abi)) if !name.contains('(') => match &*pick(abi, name, &types)? {
            [event, others @ ..] if others.iter().all(|other| other == event) => Ok(event.clone()),
            _ => Err("the ABI has several events of that name; write the one out".into()),
        },
        ([declaration], _) => types.event(declaration),
        _ => Err("expected one event".into()),
    }
}

/// The first topics of those events of `abi` that have as many topics as a chosen anonymous one.
pub(super) fn lookalikes(abi: &[Event], chosen: &[EventChoice]) -> BTreeSet<B256> {
    let anonymous = chosen.iter().filter(|it| it.event.anonymous);
    let counts: BTreeSet<_> = anonymous.map(|it| it.event.num_topics()).collect();
    let alike = abi.iter().filter(|it| !it.anonymous && counts.contains(&it.num_topics()));
    alike.map(Event::selector).collect()
}

/// Every overload with this name, or those with this signature.
fn pick(abi: &[Event], text: &str, types: &Types) -> Result<Vec<Event>, String> {
    let declared = text.contains('(').then(|| types.event(text)).transpose()?;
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
            suggest(text, &Vec::from_iter(BTreeSet::from_iter(abi.iter().map(label))))
        )),
        false => Ok(found),
    }
}
