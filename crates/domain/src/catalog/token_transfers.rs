//! `token_transfers`: each movement of an ERC-20, ERC-721 or ERC-1155 token.

use alloy_primitives::{address, b256};

use super::{ColumnType, Emit, Origin, Role, Source, Table, cell::cells, log_place};
use crate::{
    Address, B256, Log, U256,
    word::{WORD, size_at},
};

/// `Transfer(address,address,uint256)`, shared by ERC-20 and ERC-721.
pub const TRANSFER_TOPIC: B256 =
    b256!("ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef");
/// `TransferSingle(address,address,address,uint256,uint256)`.
const SINGLE: B256 = b256!("c3d58168c5ae7397731d063d5bbf3d657854427343f4c083240f7aacaa2d0f62");
/// `TransferBatch(address,address,address,uint256[],uint256[])`.
const BATCH: B256 = b256!("4a39dc06d4c0dbc64b70af90fd698a233a518aa5d07e595d983b8c0526c8f7fb");

/// Under EIP-7708 this address logs a `Transfer` for each movement of ether, which is no token.
pub const SYSTEM_ADDRESS: Address = address!("fffffffffffffffffffffffffffffffffffffffe");

pub(super) fn table() -> Table {
    use ColumnType::{Address, Integer, Numeric, Text};
    let (mut columns, source) = (log_place(), Source::Log(rows));
    columns.extend([
        Integer.named("batch_index").key(),
        Text.named("standard"),
        Address.named("token_address").indexed().role(Role::Token),
        Address.named("from_address").indexed().role(Role::Sender),
        Address.named("to_address").indexed().role(Role::Recipient),
        Numeric.named("token_id").nullable(),
        Numeric.named("amount").role(Role::Amount),
    ]);
    let origin = Origin::BuiltIn { kind: "token_transfer", entry: Some("token_transfers"), source };
    Table { name: "token_transfers".into(), columns, origin }
}

/// A log of any other shape than the standards' is no transfer.
fn rows(log: &Log, emit: Emit) {
    let Log { tx_index, tx_hash, log_index, address: token, .. } = *log;
    if token == SYSTEM_ADDRESS {
        return;
    }
    let mut push = |standard: &'static str, from, to, at: u32, id: Option<U256>, amount: U256| {
        let [from, to] = [from, to].map(Address::from_word);
        emit(&cells![tx_index, tx_hash, log_index, at, standard, token, from, to, id, amount]);
    };
    let data: &[u8] = &log.data;
    match *log.topics {
        [TRANSFER_TOPIC, from, to] if data.len() == WORD => {
            push("erc20", from, to, 0, None, U256::from_be_slice(data));
        }
        [TRANSFER_TOPIC, from, to, id] if data.is_empty() => {
            push("erc721", from, to, 0, Some(id.into()), U256::from(1));
        }
        [SINGLE, _operator, from, to] if data.len() == 2 * WORD => {
            let (id, amount) = data.split_at(WORD);
            let (id, amount) = (U256::from_be_slice(id), U256::from_be_slice(amount));
            push("erc1155", from, to, 0, Some(id), amount);
        }
        [BATCH, _operator, from, to] => {
            let (Some(ids), Some(amounts)) = (array(data, 0), array(data, WORD)) else { return };
            if ids.len() == amounts.len() {
                for (index, (id, amount)) in (0..).zip(ids.zip(amounts)) {
                    push("erc1155", from, to, index, Some(id), amount);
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
    use crate::Cell::{Address, Text};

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
        let log = Log { topics: topics.collect(), data: data.into(), ..Log::default() };
        let mut found = Vec::new();
        rows(&log, &mut |cells| {
            let [.., Text(standard), _, Address(from), Address(to), id, amount] = cells else {
                panic!("{cells:?}")
            };
            let [id, amount] = [id, amount]
                .map(|cell| cell.to_json().as_str().map(|text| text.parse::<u64>().unwrap()));
            found.push(format!("{standard} {}>{} {id:?}:{}", from[19], to[19], amount.unwrap()));
        });
        found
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
