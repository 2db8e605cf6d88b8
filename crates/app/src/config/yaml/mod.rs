//! YAML as a tree of text that remembers its lines.
//!
//! No scalar has a type until its key gives it one. So `0x00…01` stays an address, `"5"` is a
//! number, and one value stands for a list of one.

mod deserializer;
mod variables;

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
};

use granit_parser::{Event, Parser, ScalarStyle};
pub(crate) use variables::Variables;

/// More than the addresses that fit in a file. A value takes far more memory than its text.
const MAX_VALUES: usize = 1_000_000;
/// Limits that count what aliases expand to.
const MAX_DEPTH: usize = 32;
const MAX_WEIGHT: usize = 64 << 20;

/// A mistake in the config. It never repeats a value, which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Mistake {
    pub line: Option<usize>,
    /// The path to the value, as in `networks[0].rpc`.
    pub key: String,
    pub message: String,
}

impl Mistake {
    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), key: String::new(), message: message.into() }
    }

    /// Moves it under `step`, a key or an `[index]` whose value is on `line`.
    pub(super) fn within(mut self, step: &str, line: usize) -> Self {
        // A URL or a header can end up as a key, for want of a space.
        let step = if step.contains([':', '/', '=']) { "…" } else { step };
        let dot = if self.key.is_empty() || self.key.starts_with('[') { "" } else { "." };
        self.key = format!("{step}{dot}{}", self.key);
        self.line.get_or_insert(line);
        self
    }
}

/// What tells a part of the config from another, whatever its layout and comments.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Digest(u64);

#[derive(Clone)]
pub(crate) struct Node {
    line: usize,
    value: Value,
    /// About how many bytes it takes, and how deeply it nests.
    weight: usize,
    depth: usize,
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

#[derive(Clone, Hash)]
enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub(crate) fn parse(source: &str, variables: &Variables) -> Result<Self, Mistake> {
        refuse_no_break_spaces(source)?;
        let (masked, references) = variables::mask(source);
        let mut events = Parser::new_from_str(&masked).map(|event| match event {
            Ok((event, span)) => Ok((event, span.start.line())),
            Err(error) => Err(Mistake::at(error.marker().line(), error.info())),
        });
        let expand = |text: &str| references.expand(text, variables);
        let mut builder = Builder {
            events: &mut events,
            expand: &expand,
            anchors: HashMap::new(),
            values: 0,
            weight: 0,
        };
        let root = builder.node(0)?;
        match builder.node(0)? {
            Some(second) if !matches!(second.value, Value::Null) => Err(Mistake::at(
                second.line,
                "a second YAML document starts here; remove the `---` before it",
            )),
            _ => Ok(root.unwrap_or(Self::new(1, Value::Null))),
        }
    }

    fn new(line: usize, value: Value) -> Self {
        let children: Vec<_> = match &value {
            Value::List(items) => items.iter().map(|item| (item.weight, item.depth)).collect(),
            Value::Map(entries) => {
                entries.iter().map(|(key, node)| (key.len() + node.weight, node.depth)).collect()
            }
            Value::Text(text) => vec![(text.len(), 0)],
            Value::Null => Vec::new(),
        };
        let weight = size_of::<Self>() + children.iter().map(|child| child.0).sum::<usize>();
        Self {
            line,
            value,
            weight,
            depth: 1 + children.iter().map(|child| child.1).max().unwrap_or(0),
        }
    }

    pub(super) fn digest(&self) -> Digest {
        Digest(BuildHasherDefault::<DefaultHasher>::default().hash_one(self))
    }

    pub(super) fn line(&self) -> usize {
        self.line
    }

    /// The entries of the list under `key`.
    pub(super) fn list(&self, key: &str) -> &[Self] {
        let Value::Map(entries) = &self.value else { return &[] };
        match entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1) {
            None | Some(Self { value: Value::Null, .. }) => &[],
            Some(Self { value: Value::List(items), .. }) => items,
            Some(single) => std::slice::from_ref(single),
        }
    }

    /// This mapping, less `keys`.
    pub(super) fn without(&self, keys: &[&str]) -> Self {
        let Value::Map(entries) = &self.value else { return self.clone() };
        Self::new(
            self.line,
            Value::Map(
                entries.iter().filter(|entry| !keys.contains(&&*entry.0)).cloned().collect(),
            ),
        )
    }

    /// A mistake in the value at `key`, a path as in [`Mistake::key`], or else near it.
    pub(crate) fn mistake(&self, key: &str, message: impl Into<String>) -> Mistake {
        let mut node = self;
        for step in key.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let child = match &node.value {
                Value::List(items) => step.parse().ok().and_then(|index: usize| items.get(index)),
                Value::Map(entries) => {
                    entries.iter().find(|entry| entry.0 == step).map(|entry| &entry.1)
                }
                _ => None,
            };
            node = child.unwrap_or(node);
        }
        Mistake { line: Some(node.line), key: key.to_owned(), message: message.into() }
    }
}

/// Web pages put them in copied text. They look like spaces, but YAML reads them as letters.
fn refuse_no_break_spaces(source: &str) -> Result<(), Mistake> {
    let is_bare = |line: &str| line.split(['#', '"', '\'']).take(1).any(|it| it.contains('\u{a0}'));
    match source.lines().position(is_bare) {
        Some(at) => Err(Mistake::at(at + 1, "this line has a no-break space; retype its spaces")),
        None => Ok(()),
    }
}

struct Builder<'a, 'source> {
    /// Each with its line.
    events: &'a mut dyn Iterator<Item = Result<(Event<'source>, usize), Mistake>>,
    expand: &'a dyn Fn(&str) -> Result<String, String>,
    anchors: HashMap<usize, Node>,
    /// How many values have been read, keys and collections among them.
    values: usize,
    /// The weight of the copies that anchors and aliases have made.
    weight: usize,
}

impl Builder<'_, '_> {
    /// The next node; `None` at the end of the enclosing collection.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Mistake> {
        while let Some((event, line)) = self.events.next().transpose()? {
            let too_deep =
                || Mistake::at(line, format!("nested more than {MAX_DEPTH} levels deep"));
            if depth > MAX_DEPTH {
                return Err(too_deep());
            }
            let (value, anchor) = match event {
                Event::Scalar { value, style, anchor_id, .. } => {
                    (self.scalar(&value, style, line)?, anchor_id)
                }
                Event::SequenceStart { anchor_id, .. } => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    (Value::List(items.collect::<Result<_, _>>()?), anchor_id)
                }
                Event::MappingStart { anchor_id, .. } => (self.mapping(depth + 1)?, anchor_id),
                Event::Alias { anchor_id, .. } => {
                    let node = self.anchors.get(&anchor_id).cloned();
                    let node = node.ok_or_else(|| {
                        Mistake::at(line, "an alias can't stand inside its own anchor")
                    })?;
                    self.charge(&node, line)?;
                    return if depth + node.depth > MAX_DEPTH {
                        Err(too_deep())
                    } else {
                        Ok(Some(node))
                    };
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
            self.count_value(line)?;
            let node = Node::new(line, value);
            if anchor != 0 {
                self.charge(&node, line)?;
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn count_value(&mut self, line: usize) -> Result<(), Mistake> {
        self.values += 1;
        match self.values > MAX_VALUES {
            true => Err(Mistake::at(
                line,
                format!(
                    "the config has more than {MAX_VALUES} values; keep a stream's addresses in a watchlist"
                ),
            )),
            false => Ok(()),
        }
    }

    fn charge(&mut self, copy: &Node, line: usize) -> Result<(), Mistake> {
        self.weight += copy.weight;
        match self.weight > MAX_WEIGHT {
            true => Err(Mistake::at(
                line,
                format!("aliases expand to more than {} MiB", MAX_WEIGHT >> 20),
            )),
            false => Ok(()),
        }
    }

    fn scalar(&self, text: &str, style: ScalarStyle, line: usize) -> Result<Value, Mistake> {
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Mistake::at(line, "this line is not UTF-8; save the file as UTF-8"));
        }
        if matches!(style, ScalarStyle::Plain { .. })
            && matches!(text, "" | "~" | "null" | "Null" | "NULL")
        {
            return Ok(Value::Null);
        }
        (self.expand)(text).map(Value::Text).map_err(|message| Mistake::at(line, message))
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, Mistake> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
        while let (Some(key), Some(mut node)) = self.pair(depth)? {
            let Value::Text(name) = key.value else {
                return Err(Mistake::at(key.line, "a key must be plain text"));
            };
            if name == "<<" {
                merged.extend(if let Value::List(maps) = node.value { maps } else { vec![node] });
            } else if let Some(first) = seen.insert(name.clone(), key.line) {
                return Err(Mistake::at(
                    key.line,
                    format!("`{name}` is already set on line {first}"),
                ));
            } else {
                node.line = key.line;
                entries.push((name, node));
            }
        }
        for map in merged {
            let Value::Map(defaults) = map.value else {
                return Err(Mistake::at(map.line, "`<<` merges only mappings"));
            };
            entries.extend(
                defaults
                    .into_iter()
                    .filter(|(name, node)| seen.insert(name.clone(), node.line).is_none()),
            );
        }
        Ok(Value::Map(entries))
    }

    fn pair(&mut self, depth: usize) -> Result<(Option<Node>, Option<Node>), Mistake> {
        let key = self.node(depth)?;
        let value = if key.is_some() { self.node(depth)? } else { None };
        Ok((key, value))
    }
}
