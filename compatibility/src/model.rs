//! The domain's values. A type that can't grow is built and taken apart field by field.

use prism_domain::{
    Address, B256, Block, BlockHash, BlockNumber, BlockRef, BlockRows, Bytes, ChainId, Epoch,
    FinalityTag, Header, InvalidName, InvalidUrl, Log, LogFilter, Message, MessageKind, Name,
    Position, Reorg, ReorgNotice, ReorgSource, RollbackCause, Secret, SecretUrl, Transaction,
    TxHash, U256,
};
use serde_json::{Value, json};

pub(crate) fn check() {
    blocks();
    reorgs();
    messages();
    secrets();
}

fn blocks() {
    let (number, hash, parent_hash): (BlockNumber, BlockHash, B256) =
        (7u64, B256::repeat_byte(7), B256::repeat_byte(6));
    let mut header = Header::new(number, hash, parent_hash);
    assert_eq!((header.number, header.hash, header.parent_hash), (number, hash, parent_hash));
    (header.timestamp, header.miner, header.gas_used) =
        (Some(1u64), Some(Address::ZERO), Some(2u64));
    (header.gas_limit, header.base_fee_per_gas) = (Some(U256::MAX), Some(U256::ONE));
    header.transaction_count = 1u32;
    let parent = BlockRef { number: 6, hash: parent_hash };
    assert_eq!((header.id(), header.parent()), (BlockRef { number, hash }, Some(parent)));
    assert!(header.extends(parent));

    let tx_hash: TxHash = B256::repeat_byte(1);
    let mut tx = Transaction::new(0u32, tx_hash);
    assert_eq!((tx.index, tx.hash), (0u32, tx_hash));
    [tx.from, tx.to, tx.contract_address] = [Some(Address::ZERO); 3];
    [tx.value, tx.nonce, tx.gas_limit, tx.effective_gas_price] = [Some(U256::ONE); 4];
    (tx.tx_type, tx.input) = (Some(2u32), Some(Bytes::new()));
    (tx.gas_used, tx.success) = (Some(2u64), Some(true));

    let log = Log {
        tx_index: 0u32,
        tx_hash,
        log_index: 0u64,
        address: Address::ZERO,
        topics: vec![hash],
        data: Bytes::new(),
    };
    let mut filter = LogFilter::any_emitter(vec![hash]);
    assert!(filter.matches(&log) && filter.topics == vec![hash]);
    filter.addresses = Some(vec![Address::repeat_byte(1)]);
    assert!(!filter.matches(&log));

    let Block { header, transactions, logs, .. } = Block::new(header, vec![tx], vec![log]);
    let mut rows = BlockRows::new(header.clone());
    (rows.transactions, rows.logs) = (transactions, logs);
    assert_eq!(rows.header, header);

    let mut position = Position::default();
    (position.start_block, position.epoch) = (3u64, Epoch(1u64));
    assert_eq!(position.next_block(), 3);
    (position.tip, position.head, position.finalized) = (Some(parent), Some(9u64), Some(4u64));
    assert_eq!(position.next_block(), 7);
    let tags = [FinalityTag::Finalized, FinalityTag::Safe];
    assert_eq!(tags.map(FinalityTag::as_str), ["finalized", "safe"]);
}

fn reorgs() {
    let all: &[ReorgSource] = ReorgSource::ALL;
    for (source, name) in [
        (ReorgSource::ParentHash, "parent_hash"),
        (ReorgSource::RemovedLog, "removed_log"),
        (ReorgSource::Reth, "reth"),
        (ReorgSource::Startup, "startup"),
        (ReorgSource::Manual, "manual"),
    ] {
        assert!(all.contains(&source) && source.as_str() == name && source.to_string() == name);
    }
    let tip = BlockRef { number: 9, hash: B256::ZERO };
    for cause in [RollbackCause::Detected { source: ReorgSource::Reth, tip }, RollbackCause::Manual]
    {
        let source = match cause {
            RollbackCause::Detected { source, tip: BlockRef { number: _, hash: _ } } => source,
            RollbackCause::Manual => ReorgSource::Manual,
        };
        assert_eq!(cause.source(), source);
    }

    let mut reorg = Reorg::new(Epoch(1), 7, ReorgSource::Reth);
    (reorg.orphaned_blocks, reorg.invalidated_tx_hashes) = (vec![tip], vec![TxHash::ZERO]);
    reorg.deleted_rows = 1u64;
    assert_eq!((reorg.epoch, reorg.fork_block, reorg.depth()), (Epoch(1), 7u64, 2u64));
    let ReorgNotice { network, chain_id: ChainId(chain_id), reorg, message, .. } =
        ReorgNotice::new("test".parse().unwrap(), ChainId(5), reorg);
    assert_eq!((network.as_str(), chain_id, reorg.source), ("test", 5u64, ReorgSource::Reth));
    assert_eq!(String::as_str(&message).parse::<Value>().unwrap()["fork_block"], 7);
}

fn messages() {
    let Err(InvalidName) = "-".parse::<Name>() else { panic!("`-` is no name") };
    let kinds = [MessageKind::Events, MessageKind::Reorg, MessageKind::Finalized];
    assert_eq!(kinds.map(MessageKind::as_str), ["events", "reorg", "finalized"]);
    let name: Name = "test".parse().unwrap();
    let Message { id, kind, network, body, .. } =
        Message::new("1", kinds[0], name.clone(), String::from("{}"));
    assert_eq!((id, kind, network, body), (String::from("1"), kinds[0], name, String::from("{}")));
}

fn secrets() {
    let secret = Secret::new("hunter2");
    assert_eq!((secret.expose(), secret.redact("is hunter2")), ("hunter2", "is ***".to_owned()));
    assert_eq!(serde_json::from_value::<Secret>(json!("hunter2")).unwrap(), secret);

    let text = "https://me:hunter2@example.com/key1";
    let url: SecretUrl = text.parse().unwrap();
    assert_eq!((url.expose(), url.scheme()), (text, "https"));
    assert_eq!(url.credentials(), Some(("me".to_owned(), secret)));
    assert_eq!([url.to_string(), url.redact("key1")], ["https://example.com", "***"]);
    let _: InvalidUrl = "no scheme".parse::<SecretUrl>().unwrap_err();
}
