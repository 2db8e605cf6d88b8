//! Reading a log by its event's types. Anyone can emit any log, so none of it is trusted.

use alloy_dyn_abi::{DynSolType, DynSolValue};

use super::EventDefinition;
use crate::{
    B256, Cell, Log, U256,
    word::{WORD, size_at},
};

/// Offsets can point many values at the same bytes. Honest data reads each word once.
const MAX_READS_PER_WORD: usize = 4;

pub(super) struct Decoded {
    pub values: Vec<Cell>,
    /// Whether text may differ from the log's bytes.
    pub cleaned: bool,
}

impl EventDefinition {
    /// The values in `log`, which names this event unless that is anonymous, or why it doesn't fit.
    pub(super) fn decode(&self, log: &Log) -> Result<Decoded, String> {
        let (selectors, topic_count) = (usize::from(self.selector.is_some()), self.topic_count());
        if log.topics.len() != topic_count {
            return Err(format!(
                "it has {} topics, and {} has {topic_count}",
                log.topics.len(),
                self.name()
            ));
        }
        let (data, mut budget) = (&log.data[..], MAX_READS_PER_WORD * (log.data.len() / WORD + 1));
        let types = self.body.as_tuple().unwrap_or_default();
        if !is_dynamic(&self.body) && data.len() != head_size(&self.body) {
            return Err(format!(
                "it has {} bytes of data, and {} has {}",
                data.len(),
                self.name(),
                head_size(&self.body)
            ));
        }
        walk_sequence(types.iter(), data, &mut budget)
            .ok_or("an offset or a length in its data is out of bounds")?;
        let body = self.body.abi_decode_sequence(data).map_err(|error| error.to_string())?;
        let mut body =
            if let DynSolValue::Tuple(values) = body { values } else { Vec::new() }.into_iter();

        let (mut topics, mut cleaned) = (log.topics.iter().skip(selectors), false);
        let values = self.parameters.iter().map(|parameter| {
            let mut value = match parameter.indexed {
                false => body.next()?,
                true if parameter.is_hashed() => DynSolValue::FixedBytes(*topics.next()?, WORD),
                true => self.topic_as(&parameter.kind, topics.next()?)?,
            };
            clear_padding(&mut value);
            Some(Cell::decoded(value, &parameter.spelled, &parameter.components, &mut cleaned))
        });
        Ok(Decoded {
            values: values.collect::<Option<_>>().ok_or("a topic is not of its type")?,
            cleaned,
        })
    }

    pub(super) fn topic_count(&self) -> usize {
        usize::from(self.selector.is_some())
            + self.parameters.iter().filter(|it| it.indexed).count()
    }

    /// Whether it is anonymous, and one of its logs may have this first topic.
    pub(super) fn may_begin_with(&self, topic: &B256) -> bool {
        let first = self.parameters.iter().find(|it| it.indexed && self.selector.is_none());
        first.is_some_and(|it| it.is_hashed() || self.topic_as(&it.kind, topic).is_some())
    }

    /// Only its shape tells an anonymous event from others, so there the padding has to be clean.
    fn topic_as(&self, kind: &DynSolType, topic: &B256) -> Option<DynSolValue> {
        let mut value = kind.abi_decode(topic.as_slice()).ok()?;
        clear_padding(&mut value);
        (self.selector.is_some() || value.abi_encode() == topic.as_slice()).then_some(value)
    }
}

/// Old compilers log junk above a small integer's bits. The contract ignores it, and the decoder
/// does so only for the other types.
fn clear_padding(value: &mut DynSolValue) {
    let padding = |bits: usize| 8 * WORD - bits;
    match value {
        DynSolValue::Uint(number, bits) => *number &= U256::MAX >> padding(*bits),
        DynSolValue::Int(number, bits) => *number = (*number << padding(*bits)).asr(padding(*bits)),
        DynSolValue::FixedBytes(word, size) => word[*size..].fill(0),
        DynSolValue::Array(items) | DynSolValue::FixedArray(items) | DynSolValue::Tuple(items) => {
            items.iter_mut().for_each(clear_padding)
        }
        _ => {}
    }
}

fn is_dynamic(kind: &DynSolType) -> bool {
    match kind {
        DynSolType::Bytes | DynSolType::String | DynSolType::Array(_) => true,
        DynSolType::FixedArray(item, _) => is_dynamic(item),
        DynSolType::Tuple(items) => items.iter().any(is_dynamic),
        _ => false,
    }
}

/// The bytes that a value takes in the head of its sequence.
fn head_size(kind: &DynSolType) -> usize {
    if is_dynamic(kind) { WORD } else { WORD * kind.minimum_words() }
}

/// Visits what the decoder would, spending `budget` on each word, without allocating.
fn walk_sequence<'a>(
    kinds: impl Iterator<Item = &'a DynSolType>,
    data: &[u8],
    budget: &mut usize,
) -> Option<()> {
    let mut at = 0;
    for kind in kinds {
        let size = head_size(kind);
        *budget = budget.checked_sub(size / WORD)?;
        data.get(at..at + size)?;
        if is_dynamic(kind) {
            let tail = data.get(size_at(data, at)?..)?;
            match kind {
                DynSolType::Array(item) => walk_sequence(
                    std::iter::repeat_n(&**item, size_at(tail, 0)?),
                    &tail[WORD..],
                    budget,
                )?,
                DynSolType::FixedArray(item, length) => {
                    walk_sequence(std::iter::repeat_n(&**item, *length), tail, budget)?
                }
                DynSolType::Tuple(items) => walk_sequence(items.iter(), tail, budget)?,
                _ => *budget = budget.checked_sub(size_at(tail, 0)? / WORD)?,
            }
        }
        at += size;
    }
    Some(())
}
