use std::time::Duration;

use async_trait::async_trait;
use prism_domain::ports::Sink;
use prism_infra_kafka::KafkaSink;
use prism_testkit::{Destination, check_sink};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    mocking::MockCluster,
    producer::DefaultProducerContext,
    types::{RDKafkaApiKey, RDKafkaRespErr},
};
use serde_json::{Value, json};

use super::{one_message, options};

const BROKERS: i32 = 3;
const PARTITIONS: i32 = 4;

struct Cluster {
    consumer: BaseConsumer,
    cluster: MockCluster<'static, DefaultProducerContext>,
    received: Vec<Value>,
}

#[async_trait(?Send)]
impl Destination for Cluster {
    async fn set_down(&mut self, down: bool) {
        for broker in 1..=BROKERS {
            if down { self.cluster.broker_down(broker) } else { self.cluster.broker_up(broker) }
                .unwrap();
        }
    }

    async fn received(&mut self) -> Vec<Value> {
        while let Some(record) = self.consumer.poll(Duration::from_millis(50)) {
            // The consumer also reports the outage.
            let Ok(record) = record else { continue };
            assert_eq!(record.key(), Some(&b"test"[..]));
            self.received.push(serde_json::from_slice(record.payload().unwrap()).unwrap());
        }
        self.received.clone()
    }
}

#[tokio::test]
async fn keeps_the_contract_through_broker_failures() {
    let cluster = MockCluster::new(BROKERS).unwrap();
    cluster.create_topic("prism", PARTITIONS, BROKERS).unwrap();
    let retriable = [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
    ];
    cluster.request_errors(RDKafkaApiKey::Produce, &retriable);
    let brokers = cluster.bootstrap_servers();
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &brokers)
        .set("group.id", "test")
        .create()
        .unwrap();
    let mut partitions = TopicPartitionList::new();
    (0..PARTITIONS).for_each(|partition| {
        partitions.add_partition_offset("prism", partition, Offset::Beginning).unwrap()
    });
    consumer.assign(&partitions).unwrap();

    let sink = KafkaSink::new(options(
        json!({ "brokers": [brokers], "options": { "message.timeout.ms": "5000" } }),
    ))
    .unwrap();
    check_sink(&sink, &mut Cluster { consumer, cluster, received: Vec::new() }).await;
}

#[tokio::test]
async fn options_reach_the_client_but_weaken_no_guarantee() {
    let cluster = MockCluster::new(1).unwrap();
    let with = |properties: Value| {
        KafkaSink::new(options(
            json!({ "brokers": [cluster.bootstrap_servers()], "options": properties }),
        ))
    };
    assert!(with(json!({ "acks": "1" })).err().unwrap().to_string().contains("can't change acks"));
    assert_eq!(
        with(json!({ "sasl.pasword": "SECRET" })).err().unwrap().to_string(),
        "librdkafka has no option sasl.pasword, or not with that value"
    );
    assert_eq!(with(json!({ "message.max.bytes": "51000" })).unwrap().max_message_bytes(), 50_000);

    // The mock cluster speaks neither, so this shows only that TLS and SCRAM are built in and tried.
    let secured = json!({ "security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "u", "sasl.password": "SECRET", "message.timeout.ms": "1500" });
    let error = with(secured).unwrap().publish(&one_message()).await.unwrap_err().to_string();
    assert!(error.contains("timed out") && !error.contains("SECRET"), "{error}");
}
