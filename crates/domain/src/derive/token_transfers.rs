use alloy_primitives::{address, b256};

use crate::{
    Address, B256, Log, TokenStandard, TokenTransfer, U256,
    word::{WORD, size_at},
};

/// `Transfer(address,address,uint256)`, shared by ERC-20 and ERC-721.
const TRANSFER: B256 = b256!("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");
/// `TransferSingle(address,address,address,uint256,uint256)`.
const SINGLE: B256 = b256!("c3d58168c5ae7397731d063d5bbf3d657854427343f4c083240f7aacaa2d0f62");
/// `TransferBatch(address,address,address,uint256[],uint256[])`.
const BATCH: B256 = b256!("4a39dc06d4c0dbc64b70af90fd698a233a518aa5d07e595d983b8c0526c8f7fb");

/// Under EIP-7708 this address logs a `Transfer` for each movement of ether, which is no token.
const SYSTEM: Address = address!("fffffffffffffffffffffffffffffffffffffffe");

/// Appends the transfers that `log` announces. A log of any other shape adds nothing.
pub(super) fn decode(log: &Log, transfers: &mut Vec<TokenTransfer>) {
    if log.address == SYSTEM {
        return;
    }
    let mut push = |standard, from: B256, to: B256, batch_index, token_id, amount| {
        transfers.push(TokenTransfer {
            tx_index: log.tx_index,
            tx_hash: log.tx_hash,
            log_index: log.log_index,
            batch_index,
            standard,
            token: log.address,
            from: Address::from_word(from),
            to: Address::from_word(to),
            token_id,
            amount,
        });
    };
    let data: &[u8] = &log.data;
    match *log.topics {
        [TRANSFER, from, to] if data.len() == WORD => {
            push(TokenStandard::Erc20, from, to, 0, None, U256::from_be_slice(data));
        }
        [TRANSFER, from, to, id] if data.is_empty() => {
            push(TokenStandard::Erc721, from, to, 0, Some(id.into()), U256::from(1));
        }
        [SINGLE, _operator, from, to] if data.len() == 2 * WORD => {
            let (id, amount) = data.split_at(WORD);
            let (id, amount) = (U256::from_be_slice(id), U256::from_be_slice(amount));
            push(TokenStandard::Erc1155, from, to, 0, Some(id), amount);
        }
        [BATCH, _operator, from, to] => {
            let (Some(ids), Some(amounts)) = (array(data, 0), array(data, WORD)) else { return };
            if ids.len() == amounts.len() {
                for (index, (id, amount)) in (0..).zip(ids.zip(amounts)) {
                    push(TokenStandard::Erc1155, from, to, index, Some(id), amount);
                }
            }
        }
        _ => {}
    }
}

/// The ABI-encoded `uint256[]` whose offset stands at `head`, if it lies within `data`.
fn array(data: &[u8], head: usize) -> Option<impl ExactSizeIterator<Item = U256>> {
    let offset = size_at(data, head)?;
    let bytes = size_at(data, offset)?.checked_mul(WORD)?;
    let items = data.get(offset + WORD..)?.get(..bytes)?;
    Some(items.chunks_exact(WORD).map(U256::from_be_slice))
}

#[cfg(test)]
mod tests {
    use alloy_primitives::keccak256;

    use super::*;

    const ERC20: &str = "Transfer(address,address,uint256)";
    const ONE_ID: &str = "TransferSingle(address,address,address,uint256,uint256)";
    const MANY_IDS: &str = "TransferBatch(address,address,address,uint256[],uint256[])";

    fn words(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| U256::from(*word).to_be_bytes::<32>()).collect()
    }

    /// Each transfer as `standard from>to id:amount`; the topics after the first are 1, 2, 3.
    fn transfers(signature: &str, topics: u8, data: Vec<u8>) -> Vec<String> {
        let topics =
            [keccak256(signature)].into_iter().chain((1..topics).map(B256::with_last_byte));
        let mut found = Vec::new();
        decode(&Log { topics: topics.collect(), data: data.into(), ..Log::default() }, &mut found);
        let describe = |t: &TokenTransfer| {
            format!(
                "{} {}>{} {:?}:{}",
                t.standard.as_str(),
                t.from[19],
                t.to[19],
                t.token_id,
                t.amount
            )
        };
        found.iter().map(describe).collect()
    }

    #[test]
    fn tells_the_standards_apart_by_shape() {
        assert_eq!(transfers(ERC20, 3, words(&[25])), ["erc20 1>2 None:25"]);
        assert_eq!(transfers(ERC20, 4, vec![]), ["erc721 1>2 Some(3):1"]);
        assert_eq!(transfers(ONE_ID, 4, words(&[7, 8])), ["erc1155 2>3 Some(7):8"]);
        assert_eq!(
            transfers(MANY_IDS, 4, words(&[64, 160, 2, 7, 8, 2, 70, 80])),
            ["erc1155 2>3 Some(7):70", "erc1155 2>3 Some(8):80"]
        );
    }

    #[test]
    fn a_malformed_log_is_no_transfer() {
        let mut huge_length = words(&[64, 64, 0]);
        huge_length[64] = 0x80;
        for (signature, topics, data) in [
            (ERC20, 1, words(&[1, 2, 3])),
            (ERC20, 3, vec![0; 31]),
            (ERC20, 4, words(&[1])),
            (ONE_ID, 4, words(&[7])),
            (MANY_IDS, 4, words(&[64, 160, 2, 7, 8, 1, 70])),
            (MANY_IDS, 4, words(&[u64::MAX, 64, 0])),
            (MANY_IDS, 4, words(&[64, 64, u64::MAX])),
            (MANY_IDS, 4, huge_length),
        ] {
            assert_eq!(transfers(signature, topics, data), [""; 0], "{signature}");
        }
    }
}
