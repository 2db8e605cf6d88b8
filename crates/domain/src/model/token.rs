use super::Bytes;
use crate::word::{WORD, size_at};

/// Anyone can deploy a token, and give it a name of any length.
const LONGEST_TEXT: usize = 256;

/// What a token says of itself. What it doesn't answer is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Token {
    /// As in `USD Coin`.
    pub name: Option<String>,
    /// As in `USDC`.
    pub symbol: Option<String>,
    /// How many digits of an amount follow the point.
    pub decimals: Option<u8>,
}

impl Token {
    /// Those of `name()`, `symbol()` and `decimals()`.
    pub const SELECTORS: [[u8; 4]; 3] =
        [[0x06, 0xfd, 0xde, 0x03], [0x95, 0xd8, 0x9b, 0x41], [0x31, 0x3c, 0xe5, 0x67]];

    /// From what those calls returned.
    pub fn from_answers([name, symbol, decimals]: [Option<Bytes>; 3]) -> Self {
        let [name, symbol] = [name, symbol].map(|answer| text(&answer?));
        Self { name, symbol, decimals: decimals.and_then(|it| size_at(&it, 0)?.try_into().ok()) }
    }
}

/// An ABI-encoded `string` or, from an old token, a `bytes32`.
fn text(answer: &[u8]) -> Option<String> {
    // A string begins with its offset, and so with zeros.
    let bytes = if *answer.first()? != 0 {
        answer.get(..WORD)?
    } else {
        let offset = size_at(answer, 0)?;
        let length = size_at(answer, offset)?;
        answer.get(offset + WORD..)?.get(..length)?
    };
    let text = String::from_utf8_lossy(bytes);
    let shown = text.trim_end_matches('\0').chars().take(LONGEST_TEXT);
    let shown = shown.map(|it| if is_control(it) { char::REPLACEMENT_CHARACTER } else { it });
    Some(shown.collect::<String>()).filter(|text| !text.is_empty())
}

/// Whether it could steer a terminal, or turn the text around it backwards.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use alloy_dyn_abi::DynSolValue;
    use alloy_primitives::{B256, U256, keccak256};

    use super::*;

    fn string(bytes: &[u8]) -> Vec<u8> {
        DynSolValue::Bytes(bytes.into()).abi_encode()
    }

    fn number(number: u64) -> Vec<u8> {
        U256::from(number).to_be_bytes_vec()
    }

    #[test]
    fn asks_the_standard_functions() {
        for (selector, name) in Token::SELECTORS.iter().zip(["name()", "symbol()", "decimals()"]) {
            assert_eq!(selector[..], keccak256(name)[..4]);
        }
    }

    #[test]
    fn any_answer_gives_plain_text_or_none() {
        let long = "x".repeat(256);
        for (answer, expected) in [
            (string("Tether ₮".as_bytes()), Some("Tether ₮")),
            (B256::right_padding_from(b"MKR").to_vec(), Some("MKR")),
            (string(b"a\0b\x1b\xff\0\0"), Some("a\u{fffd}b\u{fffd}\u{fffd}")),
            (string("\u{202e}CDSU".as_bytes()), Some("\u{fffd}CDSU")),
            (string(b"<b>'"), Some("<b>'")),
            (string(&[b'x'; 1 << 20]), Some(&*long)),
            (string(b""), None),
            (Vec::new(), None),
            (number(0), None),
            (number(1), None),
            ([number(32), number(u64::MAX)].concat(), None),
            ([number(u64::MAX), number(1)].concat(), None),
        ] {
            assert_eq!(text(&answer).as_deref(), expected);
        }
    }

    #[test]
    fn decimals_are_a_byte() {
        let decimals = |it: Vec<u8>| Token::from_answers([None, None, Some(it.into())]).decimals;
        let answers = [number(0), number(255), number(256), vec![6], vec![0xff; 32]];
        assert_eq!(answers.map(decimals), [Some(0), Some(255), None, None, None]);
    }
}
