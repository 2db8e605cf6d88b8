//! A [`Sink`] that produces to a Kafka topic. The network is the key, so it keeps to one partition.

mod trust;

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use async_trait::async_trait;
use prism_domain::{
    Message, Secret,
    ports::{Sink, SinkError},
};
use rdkafka::{
    ClientConfig, ClientContext,
    error::KafkaError,
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use serde::Deserialize;

/// What no option may weaken. Without the last, a message could arrive though one before it failed.
const GUARANTEES: [(&str, &str); 3] =
    [("enable.idempotence", "true"), ("acks", "all"), ("enable.gapless.guarantee", "true")];

/// Room for a record's key, headers and framing within `message.max.bytes`.
const RECORD_OVERHEAD: usize = 1_000;

/// The keys of a `kafka` stream.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaOptions {
    /// Each as host:port.
    brokers: Vec<String>,
    /// Absent: `prism`.
    topic: Option<String>,
    /// librdkafka's properties, among them those for TLS and SASL.
    #[serde(default)]
    options: BTreeMap<String, String>,
}

/// An idempotent producer that waits for every in-sync replica.
pub struct KafkaSink {
    config: ClientConfig,
    topic: String,
    max_bytes: usize,
    secrets: Vec<Secret>,
    /// One for each network, so that one network's failure doesn't purge another's messages.
    producers: Mutex<BTreeMap<prism_domain::Name, Connection>>,
}

#[derive(Clone)]
struct Connection(FutureProducer<LastError>, LastError);

/// A delivery only ever says "timed out". The cause, such as a refused password, comes here.
#[derive(Clone, Default)]
struct LastError(std::sync::Arc<Mutex<Option<String>>>);

impl ClientContext for LastError {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none()
            || error.rdkafka_error_code() != Some(rdkafka::types::RDKafkaErrorCode::AllBrokersDown)
        {
            *last = Some(reason.to_owned());
        }
    }
}

impl KafkaSink {
    /// Checks the options.
    pub fn new(KafkaOptions { brokers, topic, options }: KafkaOptions) -> Result<Self, SinkError> {
        if brokers.is_empty() {
            return Err(SinkError::new("`brokers` needs at least one host:port"));
        }
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", brokers.join(","))
            .set("client.id", "prism")
            .set("message.timeout.ms", "15000");
        config.extend(GUARANTEES.map(|(key, value)| (key.to_owned(), value.to_owned())));
        for (key, value) in &options {
            let same = |fixed: &str| fixed == value || (fixed, value.as_str()) == ("all", "-1");
            let alias = if key == "request.required.acks" { "acks" } else { key };
            if GUARANTEES.iter().any(|(fixed_key, fixed)| *fixed_key == alias && !same(fixed)) {
                return Err(SinkError::new(format!(
                    "`options` can't change {key}: delivery depends on it"
                )));
            }
            config.set(key, value);
        }
        trust::default_to_system_cas(&mut config);
        let native = config.create_native_config().map_err(|error| match error {
            // The library's own message would repeat the value.
            KafkaError::ClientConfig(_, _, key, _) => {
                SinkError::new(format!("librdkafka has no option {key}, or not with that value"))
            }
            other => SinkError::new(other.to_string()),
        })?;
        let limit = native
            .get("message.max.bytes")
            .ok()
            .and_then(|text| text.trim_end_matches('\0').parse().ok());
        let is_secret = |key: &str| {
            ["password", "secret", "key.pem", "jaas", "oauthbearer"]
                .iter()
                .any(|word| key.contains(word))
        };
        Ok(Self {
            config,
            topic: topic.unwrap_or("prism".into()),
            max_bytes: limit.unwrap_or(1_000_000usize).saturating_sub(RECORD_OVERHEAD),
            secrets: options
                .into_iter()
                .filter(|(key, _)| is_secret(key))
                .map(|(_, value)| Secret::new(value))
                .collect(),
            producers: Mutex::default(),
        })
    }

    async fn produce(
        &self,
        producer: &FutureProducer<LastError>,
        messages: &[Message],
    ) -> Result<(), KafkaError> {
        let mut deliveries = Vec::new();
        for message in messages {
            let headers = OwnedHeaders::new()
                .insert(Header { key: "id", value: Some(&message.id) })
                .insert(Header { key: "type", value: Some(message.kind.as_str()) });
            let record = FutureRecord::to(&self.topic)
                .key(message.network.as_str())
                .payload(&message.body)
                .headers(headers);
            deliveries.push(producer.send_result(record).map_err(|(error, _)| error)?);
        }
        for delivery in deliveries {
            delivery.await.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)?;
        }
        Ok(())
    }

    fn failure(&self, cause: String) -> SinkError {
        SinkError::new(self.secrets.iter().fold(cause, |text, secret| secret.redact(&text)))
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        let Some(network) = messages.first().map(|message| &message.network) else { return Ok(()) };
        let producers = || self.producers.lock().unwrap_or_else(PoisonError::into_inner);
        // It is put back only after success. Dropping it purges whatever it still holds.
        let kept = producers().remove(network);
        let Connection(producer, last_error) = match kept {
            Some(connection) => connection,
            None => {
                let context = LastError::default();
                Connection(
                    self.config
                        .create_with_context(context.clone())
                        .map_err(|error| self.failure(error.to_string()))?,
                    context,
                )
            }
        };
        if let Err(error) = self.produce(&producer, messages).await {
            let cause = last_error.0.lock().unwrap_or_else(PoisonError::into_inner).take();
            return Err(self.failure(
                cause.map_or(error.to_string(), |cause| format!("{error}, after: {cause}")),
            ));
        }
        producers().insert(network.clone(), Connection(producer, last_error));
        Ok(())
    }

    fn max_message_bytes(&self) -> usize {
        self.max_bytes
    }

    fn max_batch(&self) -> usize {
        256
    }
}
