//! The simulated chain, node and consumer.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use prism_domain::{
    Address, B256, Bytes, Message, MessageKind, U256,
    ports::{ChainSource, Sink},
};
use prism_testkit::{
    BatchRefusal, Branch, Consumer, Effect, Fault, Row, SimBlock, SimChain, SimEvent, SimNode,
    SimSink, SimTx, Tables, Traffic,
};
use serde_json::{Value, json};

use crate::ports::OwnSource;

/// It has an event of each kind, three of which are token transfers.
pub(crate) fn busy_transaction() -> SimTx {
    let (token, from, to) = (Traffic::token(0), Traffic::account(0), Traffic::account(1));
    SimTx {
        from,
        to: Some(to),
        value: U256::ONE,
        nonce: 0u64,
        input: Bytes::new(),
        failed: false,
        events: vec![
            SimEvent::Erc20 { token, from, to, amount: U256::ONE },
            SimEvent::Erc721 { token, from, to, id: U256::ONE },
            SimEvent::Erc1155 { token, from, to, items: vec![(U256::ONE, U256::ONE)] },
            SimEvent::Created { factory: Traffic::FACTORY, child: token },
            SimEvent::Other { address: token, topics: vec![B256::ZERO], data: Bytes::new() },
        ],
    }
}

pub(crate) async fn check() {
    chain();
    node().await;
    consumer().await;
}

fn chain() {
    let tx = busy_transaction();
    assert!(tx.gas_used() < SimTx::GAS_LIMIT && Option::<Address>::is_none(&tx.created()));
    assert_eq!(tx.events[0].log().address, Traffic::token(0));
    let _: [u64; 3] = [SimBlock::GAS_LIMIT, SimBlock::BASE_FEE, SimBlock::GAS_PRICE];

    let mut chain = SimChain::starting_at(1, 10);
    (chain.chain_id, chain.finalized) = (5u64, Some(10u64));
    for traffic in [Traffic::Mainnet, Traffic::Varied, Traffic::Empty] {
        chain.traffic = traffic;
        chain.mine(1);
    }
    chain.mine_block(vec![tx.clone()]);
    let SimBlock { number, hash, parent_hash, timestamp, miner, tx_hashes, transactions, .. } =
        &**chain.head();
    let _: (&B256, &u64, &Address, &Vec<B256>) = (hash, timestamp, miner, tx_hashes);
    assert_eq!((*number, *parent_hash), (14u64, chain.block(13).unwrap().hash));
    assert_eq!(transactions, &vec![tx]);

    let orphans: Branch = chain.reorg(1, 2);
    let displaced: Vec<Arc<SimBlock>> = chain.restore(orphans).unwrap();
    assert_eq!((displaced.len(), chain.blocks().len()), (2, 5));

    let expected = Tables::expected(&chain.fork(1)).only(&["token_transfers"]);
    let mut copy = Tables(BTreeMap::<String, BTreeSet<BTreeMap<String, String>>>::new());
    assert!(copy.difference_from(&expected).is_some());
    expected
        .rows("token_transfers")
        .for_each(|row: &Row| copy.insert("token_transfers", row.clone()));
    assert_eq!(copy.difference_from(&expected), None::<String>);
    assert_eq!(copy.0["token_transfers"].len(), 3);

    let block = json!({ "number": "0x3", "hash": B256::repeat_byte(3), "parentHash": B256::ZERO });
    assert_eq!(SimChain::recorded(1, [(block, json!([]))]).head().number, 3);
}

async fn node() {
    let started: std::io::Result<SimNode> = SimNode::start(SimChain::new(1)).await;
    let node = started.unwrap();
    let snapshot: Arc<SimChain> = node.chain();
    for effect in [
        Effect::Http(503u16, Some(1u64), String::new()),
        Effect::Hang,
        Effect::Delay(Duration::ZERO),
        Effect::BatchLimit(1usize, BatchRefusal::BareError),
        Effect::BatchLimit(1, BatchRefusal::OneElement),
        Effect::BatchLimit(1, BatchRefusal::PerItem),
        Effect::Error(-1i64, String::new()),
        Effect::error(-1, ""),
        Effect::Result(Value::Null),
        Effect::Edit(Arc::new(|result: &mut Value| *result = Value::Null)),
        Effect::edit(|result| *result = Value::Null),
        Effect::Backend(snapshot),
    ] {
        node.inject(Fault::always(effect).with_param("0x1").when(Value::is_array).times(1u32));
    }
    assert_eq!(node.faults_left(), 12usize);
    node.heal();

    node.inject(Fault::on("eth_chainId", Effect::Result(json!("0x5"))));
    assert_eq!(OwnSource::of(&node).identify(None).await.unwrap().0, 5);
    let calls: Vec<Value> = node.calls("eth_chainId");
    assert!((1..=node.requests()).contains(&calls.len()));
    assert_eq!(node.last_header("content-type"), Some("application/json".to_owned()));
    node.mute_sockets();
    node.close_sockets();
    assert_eq!(node.subscriptions(), 0usize);
}

async fn consumer() {
    let body = r#"{"type":"finalized","id":"1"}"#;
    let sink = SimSink::new(1_000usize, 2usize);
    sink.misbehave(1u64);
    sink.behave();
    let message = Message::new("1", MessageKind::Finalized, "test".parse().unwrap(), body);
    sink.publish(&[message]).await.unwrap();
    let mut consumer: Consumer = sink.consumer();
    consumer.receive(body);
    let finalized: Vec<&Value> = consumer.of_type("finalized");
    assert_eq!((finalized.len(), consumer.received.len()), (2, 2));
    assert_eq!(consumer.tables(), Tables::default());
}
