//! Events as Solidity declares them, with the types that they use.

use std::collections::HashMap;

use alloy_json_abi::{Event, EventParam, Param};

use super::check_size;

/// Deeper than any real event, and shallow enough for the parser's recursion.
const MAX_PARENTHESES: usize = 64;
const KEYWORDS: [&str; 4] = ["event ", "struct ", "enum ", "type "];

/// Declared types by name, each as a tuple of its fields or as the type that encodes it.
#[derive(Default, Clone)]
pub(in crate::config) struct Types(HashMap<String, String>);

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '.')
}

/// Each on one line, without comments. Pasted source has several, and may lack the semicolons.
fn statements(text: &str) -> Vec<String> {
    let (mut all, mut depth) = (vec![String::new()], 0);
    for line in text.lines().filter_map(|line| line.split("//").next()) {
        if depth == 0 && KEYWORDS.iter().any(|word| line.trim_start().starts_with(word)) {
            all.push(String::new());
        }
        for letter in line.chars().chain([' ']) {
            depth += i32::from("({".contains(letter)) - i32::from(")}".contains(letter));
            if let Some(last) = all.last_mut().filter(|_| (letter, depth) != (';', 0)) {
                last.push(letter);
            }
            if depth == 0 && ";}".contains(letter) {
                all.push(String::new());
            }
        }
    }
    let tidy = |it: &String| it.split_whitespace().collect::<Vec<_>>().join(" ");
    all.iter().map(tidy).filter(|it| !it.is_empty()).collect()
}

fn name_and_body(declaration: &str) -> Result<(&str, &str), &'static str> {
    declaration.strip_suffix('}').and_then(|it| it.split_once('{')).ok_or(
        "expected a type such as `struct Order { address maker; uint256 amount; }`; inside [ ], quote it",
    )
}

impl Types {
    /// Learns the types that `text` declares, and returns its other statements.
    pub(super) fn take_from(&mut self, text: &str) -> Result<Vec<String>, String> {
        check_size(text)?;
        let mut others = Vec::new();
        for statement in statements(text) {
            let (name, meaning) = match statement.split_once(' ') {
                Some(("struct", rest)) => {
                    let (name, body) = name_and_body(rest)?;
                    let fields = body.split(';').map(str::trim).filter(|field| !field.is_empty());
                    (name, format!("({})", fields.collect::<Vec<_>>().join(", ")))
                }
                Some(("enum", rest)) => (name_and_body(rest)?.0, "uint8".to_owned()),
                Some(("type", rest)) => {
                    let parts = rest.split_once(" is ");
                    let (name, meaning) =
                        parts.ok_or("expected a type such as `type Id is bytes32`")?;
                    (name, meaning.to_owned())
                }
                _ => {
                    others.push(statement);
                    continue;
                }
            };
            let name = name.trim();
            if self.0.insert(name.to_owned(), meaning.clone()).is_some_and(|was| was != meaning) {
                return Err(format!("`{name}` is declared twice, in different ways"));
            }
        }
        Ok(others)
    }

    /// Appends `text`, with each parameter's type as the ABI has it.
    fn write_out(&self, text: &str, depth: usize, out: &mut String) -> Result<(), String> {
        if depth > MAX_PARENTHESES {
            return Err("a struct contains itself, or nests too deeply".into());
        }
        // Each piece but the first begins with a type.
        for (at, piece) in text.split_inclusive(['(', ',']).map(str::trim_start).enumerate() {
            let (name, mut rest) =
                piece.split_at(piece.find(|it| !is_in_name(it)).unwrap_or(piece.len()));
            match name.rsplit('.').next().and_then(|name| self.0.get(name)).filter(|_| at > 0) {
                Some(meaning) => self.write_out(meaning, depth + 1, out)?,
                None => out.push_str(name),
            }
            if let ("address", Some(after)) = (name, rest.strip_prefix(" payable")) {
                rest = if after.starts_with(is_in_name) { rest } else { after };
            }
            out.push_str(rest);
            check_size(out)?;
        }
        Ok(())
    }

    pub(in crate::config) fn event(&self, declaration: &str) -> Result<Event, String> {
        check_size(declaration)?;
        let mut text = String::new();
        self.write_out(&statements(declaration).join(" "), 0, &mut text)?;
        if text.contains('.') && text.contains('(') {
            return Err("a type such as `Types.Order` needs its `struct` or `enum` line, or writing out: a contract as `address`, and a struct as its fields in ( )".into());
        }
        let event =
            (text.matches('(').count() <= MAX_PARENTHESES).then(|| parse_event(&text)).flatten();
        event.ok_or_else(|| match text.contains('(') {
        true => "expected a declaration such as `event Transfer(address indexed from, address indexed to, uint256 value)`; inside [ ], quote it".into(),
        false => "with no `abi`, write the event out, as in `event Ping(address indexed from)`".into(),
    })
    }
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
