//! Leaving the data of calls out of a trace, as it arrives.
//!
//! A trace repeats each call's input, so a cheap transaction can make it gigabytes long.

/// More than a hash or a quantity has.
const MOST_DIGITS: usize = 66;

/// Cuts each run of hex digits short. JSON stays JSON.
#[derive(Default)]
pub(super) struct Abridger {
    /// How many digits the text so far ends with.
    run: usize,
    kept: Vec<u8>,
}

impl Abridger {
    pub(super) fn abridge(&mut self, chunk: &[u8]) -> &[u8] {
        self.kept.resize(chunk.len(), 0);
        let (mut run, mut length) = (self.run, 0);
        // With no branch, since hex digits are a coin toss.
        for byte in chunk {
            run = (run + 1) * usize::from(byte.is_ascii_hexdigit());
            self.kept[length] = *byte;
            length += usize::from(run <= MOST_DIGITS);
        }
        self.run = run;
        &self.kept[..length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_a_hash_and_cuts_an_input_wherever_the_chunks_end() {
        let text = |digits| {
            format!(
                r#"{{"txHash":"0x{}","input":"0x{}","é":1}}"#,
                "a".repeat(64),
                "B".repeat(digits)
            )
        };
        for size in [1, 7, 100, 10_000] {
            let (mut abridger, mut kept) = (Abridger::default(), Vec::new());
            text(1000)
                .as_bytes()
                .chunks(size)
                .for_each(|chunk| kept.extend(abridger.abridge(chunk)));
            assert_eq!(String::from_utf8(kept).unwrap(), text(MOST_DIGITS));
        }
    }
}
