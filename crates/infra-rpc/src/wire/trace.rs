//! The two formats of a block's trace, reduced to one: each transaction's frames, in the order of
//! execution.

use std::fmt;

use prism_domain::{Address, B256, U256};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::scalar::{Quantity, Scalar, maybe_hex};

/// The EVM allows 1,024 calls below the root, and one more can be tried.
const DEEPEST: usize = 1_100;
/// More than the largest reply has room for, unless they are made up.
const MOST_FRAMES: usize = 1_000_000;
const STACK_RESERVE: usize = 64 << 10;
const STACK_STEP: usize = 1 << 20;
const LONGEST_ERROR: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameKind {
    Call,
    /// `DELEGATECALL` or `CALLCODE`, which shows a value that stays where it is.
    Borrow,
    Create,
    Selfdestruct,
    /// Only `trace_block` has these, and they belong to no transaction.
    Reward,
    Unknown,
}

impl<'de> Deserialize<'de> for FrameKind {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        const WORDS: [(&str, FrameKind); 10] = [
            ("call", FrameKind::Call),
            ("staticcall", FrameKind::Call),
            ("delegatecall", FrameKind::Borrow),
            ("callcode", FrameKind::Borrow),
            ("create", FrameKind::Create),
            ("create2", FrameKind::Create),
            ("selfdestruct", FrameKind::Selfdestruct),
            ("suicide", FrameKind::Selfdestruct),
            ("reward", FrameKind::Reward),
            // Arbitrum's own payments had this type until 2024.
            ("invalid", FrameKind::Call),
        ];
        input.deserialize_any(Scalar(|text| {
            let known = WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            known.map_or(Self::Unknown, |(_, kind)| *kind)
        }))
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Frame {
    /// The root's is 0.
    pub depth: usize,
    pub kind: Option<FrameKind>,
    pub from: Option<Address>,
    pub to: Option<Address>,
    pub value: U256,
    /// Nodes mark only the frame that failed, and none below it.
    pub has_failed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct TxTrace {
    pub hash: Option<B256>,
    /// The root comes first. There are none if the node did not trace it.
    pub frames: Vec<Frame>,
    /// Why it did not, in the node's own words.
    pub error: Option<String>,
}

#[derive(Deserialize)]
struct MaybeAddress(#[serde(deserialize_with = "maybe_hex")] Option<Address>);

/// An `error` is text or an object, and its wording differs by client.
fn is_error(error: &RawValue) -> bool {
    !matches!(error.get(), "null" | r#""""#)
}

fn failed<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    <&RawValue>::deserialize(input).map(is_error)
}

/// The answer of `callTracer`.
pub(crate) struct CallTraces(pub Vec<TxTrace>);

impl<'de> Deserialize<'de> for CallTraces {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for CallTraces {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of traces")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let (mut trace, mut room) = (TxTrace::default(), MOST_FRAMES);
        loop {
            let item = Node { trace: &mut trace, room: &mut room, depth: 0, nesting: 0 };
            match items.next_element_seed(item)? {
                Some(()) => self.0.push(std::mem::take(&mut trace)),
                None => return Ok(self),
            }
        }
    }
}

/// For one transaction, `callTracer` answers with the root alone.
impl<'de> Deserialize<'de> for TxTrace {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let (mut trace, mut room) = (Self::default(), MOST_FRAMES);
        Node { trace: &mut trace, room: &mut room, depth: 0, nesting: 0 }.deserialize(input)?;
        Ok(trace)
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Key {
    Type,
    From,
    To,
    Value,
    Error,
    Calls,
    Result,
    TxHash,
    #[serde(other)]
    Other,
}

/// Reads a frame, a list of frames, or the item around a root, into one flat list. A tree that deep
/// would overflow the stack when it is dropped.
struct Node<'a> {
    trace: &'a mut TxTrace,
    /// How many more frames the block may have.
    room: &'a mut usize,
    depth: usize,
    /// The levels of JSON around it.
    nesting: usize,
}

impl Node<'_> {
    fn inner(&mut self, depth: usize) -> Node<'_> {
        Node { trace: self.trace, room: self.room, depth, nesting: self.nesting + 1 }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        if self.nesting > 2 * DEEPEST {
            return Err(D::Error::custom(format!("calls nest over {DEEPEST} deep")));
        }
        stacker::maybe_grow(STACK_RESERVE, STACK_STEP, || input.deserialize_any(self))
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a call frame")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.take_room()
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut calls: A) -> Result<(), A::Error> {
        while calls.next_element_seed(self.inner(self.depth))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        let (at, mut frame) = (self.trace.frames.len(), Frame::default());
        // Its `calls` may come before its other fields.
        self.trace.frames.push(frame);
        let (is_item, mut error) = (self.nesting == 0, None);
        while let Some(key) = fields.next_key()? {
            match key {
                Key::Type => frame.kind = Some(fields.next_value()?),
                Key::From => frame.from = fields.next_value::<MaybeAddress>()?.0,
                Key::To => frame.to = fields.next_value::<MaybeAddress>()?.0,
                Key::Value => frame.value = amount(fields.next_value()?),
                Key::Error => {
                    error = Some(fields.next_value()?).filter(|it: &&RawValue| is_error(it))
                }
                Key::Calls => fields.next_value_seed(self.inner(self.depth + 1))?,
                Key::Result if is_item => fields.next_value_seed(self.inner(0))?,
                Key::TxHash if is_item => self.trace.hash = fields.next_value()?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        // Some nodes give the root itself, with no item around it.
        if is_item && frame.kind.is_none() {
            self.trace.frames.remove(at);
            if let Some(error) = error {
                self.trace.frames.clear();
                self.trace.error = Some(error.get().chars().take(LONGEST_ERROR).collect());
            }
        } else {
            self.trace.frames[at] =
                Frame { depth: self.depth, has_failed: error.is_some(), ..frame };
        }
        self.take_room()
    }
}

impl Node<'_> {
    fn take_room<E: Error>(self) -> Result<(), E> {
        let too_many = || E::custom(format!("a trace of over {MOST_FRAMES} frames"));
        self.room.checked_sub(1).map(|left| *self.room = left).ok_or_else(too_many)
    }
}

fn amount(quantity: Option<Quantity<U256>>) -> U256 {
    quantity.map_or(U256::ZERO, |quantity| quantity.0)
}

/// An item of `trace_block`'s answer.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FlatItem {
    #[serde(rename = "type")]
    kind: FrameKind,
    action: Action,
    result: Option<Outcome>,
    #[serde(default, deserialize_with = "failed")]
    error: bool,
    trace_address: Vec<u32>,
    transaction_position: Option<Quantity<u64>>,
    transaction_hash: Option<B256>,
    pub block_hash: Option<B256>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    call_type: Option<FrameKind>,
    #[serde(default, alias = "address", deserialize_with = "maybe_hex")]
    from: Option<Address>,
    #[serde(default, alias = "refundAddress", deserialize_with = "maybe_hex")]
    to: Option<Address>,
    #[serde(alias = "balance")]
    value: Option<Quantity<U256>>,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(default, deserialize_with = "maybe_hex")]
    address: Option<Address>,
}

impl FlatItem {
    fn frame(&self) -> Frame {
        let Action { call_type, from, to, value } = self.action;
        let (kind, to) = match self.kind {
            FrameKind::Call => (call_type.unwrap_or(FrameKind::Unknown), to),
            FrameKind::Create => (self.kind, self.result.as_ref().and_then(|it| it.address)),
            kind => (kind, to),
        };
        let (depth, kind, value) = (self.trace_address.len(), Some(kind), amount(value));
        Frame { depth, kind, from, to, value, has_failed: self.error }
    }

    /// Whether it can come right after `earlier`, with no ancestor left out.
    fn follows(&self, earlier: &Self) -> bool {
        let (own, theirs) = (&self.trace_address, &earlier.trace_address);
        let parent = own.split_last().map(|(_, parent)| parent);
        self.transaction_hash == earlier.transaction_hash
            && own != theirs
            && parent.is_some_and(|parent| theirs.starts_with(parent))
    }

    /// The transactions' traces. One whose items make no tree counts as untraced.
    pub(crate) fn group(mut items: Vec<Self>) -> Vec<TxTrace> {
        let position = |item: &Self| item.transaction_position.map(|position| position.0);
        items.retain(|item| item.kind != FrameKind::Reward);
        items.sort_by(|a, b| (position(a), &a.trace_address).cmp(&(position(b), &b.trace_address)));
        let trace = |items: &[Self]| {
            let is_tree = items[0].trace_address.is_empty()
                && items.windows(2).all(|pair| pair[1].follows(&pair[0]));
            TxTrace {
                hash: items[0].transaction_hash,
                frames: items.iter().filter(|_| is_tree).map(Self::frame).collect(),
                error: (!is_tree).then(|| "a frame is missing or doubled".to_owned()),
            }
        };
        items.chunk_by(|a, b| position(a) == position(b)).map(trace).collect()
    }
}
