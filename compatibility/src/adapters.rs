//! The adapter crates, used without the builder.

use std::{num::NonZeroU32, path::Path, time::Duration};

use prism_domain::{
    Secret, SecretUrl,
    ports::{Signal, SignalSource, Sink, SinkError},
};
use prism_infra_csv::CsvSink;
use prism_infra_kafka::KafkaSink;
use prism_infra_rabbitmq::RabbitmqSink;
use prism_infra_redis::RedisSink;
use prism_infra_reth::RethSignals;
use prism_infra_rpc::{EndpointConfig, Integrity, RpcConfig, RpcConfigError, RpcSource, WsSignals};
use prism_infra_sns::SnsSink;
use prism_infra_webhook::WebhookSink;
use prism_testkit::{SimChain, SimNode, check_source};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) async fn check() {
    let node = SimNode::start(SimChain::new(1)).await.unwrap();
    node.update(|chain| chain.mine_block(vec![crate::testkit::busy_transaction()]));
    source(&node).await;
    let url: SecretUrl = node.ws_url().parse().unwrap();
    signals(&node, &WsSignals::new(url.clone())).await;
    signals(&node, &RethSignals::new(url)).await;
    sinks();
}

async fn source(node: &SimNode) {
    let url: SecretUrl = node.url().parse().unwrap();
    let mut endpoint = EndpointConfig::from(url.clone());
    assert_eq!(endpoint.url, url);
    endpoint.headers = vec![(String::from("x-key"), Secret::new("hunter2"))];
    let mut config = RpcConfig::new(vec![endpoint]);
    (config.network, config.timeout) = (String::from("test"), Duration::from_secs(30));
    config.max_requests_per_second = NonZeroU32::new(10_000);
    for integrity in [Integrity::Standard, Integrity::Proof, Integrity::Lenient] {
        config.integrity = Some(integrity);
        check_source(|| RpcSource::new(&config).unwrap()).await;
    }
    assert_eq!(node.last_header("x-key").as_deref(), Some("hunter2"));

    config.endpoints[0].headers[0].0 = "no name".into();
    assert!(matches!(RpcSource::new(&config), Err(RpcConfigError::Header(it)) if it == "no name"));
    config.endpoints.clear();
    assert!(matches!(RpcSource::new(&config), Err(RpcConfigError::NoEndpoint)));
    let _ = RpcConfigError::Client(String::new());
}

async fn signals(node: &SimNode, source: &dyn SignalSource) {
    assert_eq!(source.label(), node.ws_url());
    let (sender, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let emit = |signal| sender.send(signal).unwrap();
    let mine = async {
        let mut block_time = tokio::time::interval(Duration::from_millis(20));
        loop {
            block_time.tick().await;
            node.update(|chain| chain.mine(1));
        }
    };
    tokio::select! {
        error = source.listen(&emit) => panic!("{error}"),
        () = mine => {}
        signal = heard.recv() => assert_eq!(signal, Some(Signal::NewHead)),
    }
}

/// None of them connects before its first message.
fn sinks() {
    fn make<Options: DeserializeOwned, S: Sink>(
        new: fn(Options) -> Result<S, SinkError>,
        keys: Value,
    ) {
        let sink = new(serde_json::from_value(keys).unwrap()).unwrap();
        assert!(sink.max_message_bytes() > 0 && sink.max_batch() > 0);
    }
    make(|options| Ok(CsvSink::new(options, Path::new("."))), json!({ "path": "out" }));
    make(
        KafkaSink::new,
        json!({ "brokers": ["broker.invalid:9092"], "topic": "t", "options": { "linger.ms": "1" } }),
    );
    make(
        RabbitmqSink::new,
        json!({ "url": "amqp://broker.invalid", "exchange": "e", "routing_key": "k" }),
    );
    make(RedisSink::new, json!({ "url": "redis://broker.invalid", "stream": "s" }));
    make(
        SnsSink::new,
        json!({
            "topic_arn": "arn:aws:sns:us-east-1:1:t", "region": "us-east-2",
            "endpoint": "http://broker.invalid",
        }),
    );
    make(
        WebhookSink::new,
        json!({
            "endpoint": "http://hook.invalid", "secret": "whsec_c2VjcmV0", "headers": { "a": "b" },
            "timeout_ms": 1000, "max_message_bytes": 10_000,
        }),
    );
}
