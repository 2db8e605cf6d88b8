//! The bloom of a block's logs. It takes a thousand hashes, so they are computed several at once.

use alloy_primitives::{Bloom, map::HashSet};
use keccak::{Backend, BackendClosure, Keccak, ParState1600, State1600};
use prism_domain::{Address, B256};

/// Each log is its emitter's address and its topics.
pub(super) fn bloom<'a>(logs: impl Iterator<Item = (&'a Address, &'a [B256])>) -> Bloom {
    // Busy tokens repeat their address and first topic, and a look-up is cheaper than a hash.
    let mut distinct: HashSet<&[u8]> = HashSet::default();
    distinct.reserve(logs.size_hint().0 * 3);
    distinct.extend(logs.flat_map(|(address, topics)| {
        topics.iter().map(B256::as_slice).chain([address.as_slice()])
    }));
    let mut bloom = Bloom::ZERO;
    Keccak::new()
        .with_backend(Accrue { inputs: distinct.into_iter().collect(), bloom: &mut bloom });
    bloom
}

struct Accrue<'a> {
    inputs: Vec<&'a [u8]>,
    bloom: &'a mut Bloom,
}

impl BackendClosure for Accrue<'_> {
    fn call_once<B: Backend>(self) {
        let (permute, mut states) = (B::get_par_f1600(), ParState1600::<B>::default());
        for inputs in self.inputs.chunks(states.len()) {
            states.iter_mut().zip(inputs).for_each(|(state, input)| *state = absorbed(input));
            permute(&mut states);
            for state in &states[..inputs.len()] {
                // A bloom reads only the first six bytes of a hash.
                self.bloom.m3_2048_hashed(&B256::right_padding_from(&state[0].to_le_bytes()));
            }
        }
    }
}

/// Keccak-256's state for an address or a topic, either of which fits one block with its padding.
fn absorbed(input: &[u8]) -> State1600 {
    let (mut bytes, mut state) = ([0; 40], State1600::default());
    bytes[..input.len()].copy_from_slice(input);
    bytes[input.len()] = 0x01;
    for (lane, word) in state.iter_mut().zip(bytes.as_chunks().0) {
        *lane = u64::from_le_bytes(*word);
    }
    state[16] = 1 << 63;
    state
}

#[cfg(test)]
mod tests {
    use alloy_primitives::{Log, logs_bloom};

    use super::*;

    #[test]
    fn equals_alloys_for_any_number_of_logs() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = || B256::from([0; 32].map(|_: u8| rng.u8(..)));
        for count in 0..20 {
            let log = |at| {
                let topics = (0..at % 5).map(|_| word()).collect();
                Log::new_unchecked(Address::from_word(word()), topics, <_>::default())
            };
            let logs: Vec<_> = (0..count).map(log).collect();
            let ours = bloom(logs.iter().map(|log| (&log.address, log.topics())));
            assert_eq!(ours, logs_bloom(&logs), "{count} logs");
        }
    }
}
