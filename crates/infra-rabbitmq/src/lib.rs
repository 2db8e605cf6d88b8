//! A [`Sink`] that publishes persistent messages to RabbitMQ, and waits for each confirmation.

use std::time::Duration;

use async_trait::async_trait;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties,
    options::{BasicPublishOptions, ConfirmSelectOptions},
};
use prism_domain::{
    Message, SecretUrl,
    ports::{Sink, SinkError},
};
use serde::Deserialize;
use tokio::sync::Mutex;

const TIMEOUT: Duration = Duration::from_secs(15);
const PERSISTENT: u8 = 2;

/// The keys of a `rabbitmq` stream.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RabbitmqOptions {
    url: String,
    /// Absent: the default exchange, which routes to the queue named by the routing key.
    exchange: Option<String>,
    /// Absent: `prism`.
    routing_key: Option<String>,
}

/// Publishes one message at a time: a full queue may refuse one and then take the next.
pub struct RabbitmqSink {
    url: SecretUrl,
    exchange: String,
    routing_key: String,
    link: Mutex<Option<(Connection, Channel)>>,
}

impl RabbitmqSink {
    /// Checks the options.
    pub fn new(options: RabbitmqOptions) -> Result<Self, SinkError> {
        let url = options
            .url
            .parse::<SecretUrl>()
            .ok()
            .filter(|url| matches!(url.scheme(), "amqp" | "amqps"));
        let url = url.ok_or_else(|| {
            SinkError::new("`url` must be a URL that starts with amqp:// or amqps://")
        })?;
        let (exchange, routing_key) =
            (options.exchange.unwrap_or_default(), options.routing_key.unwrap_or("prism".into()));
        if exchange.len().max(routing_key.len()) > 255 {
            return Err(SinkError::new("`exchange` and `routing_key` may have 255 bytes each"));
        }
        Ok(Self { url, exchange, routing_key, link: Mutex::default() })
    }

    async fn confirmed(&self, message: &Message) -> lapin::Result<Confirmation> {
        let mut slot = self.link.lock().await;
        // It is put back only after an answer.
        let (connection, channel) = match slot.take() {
            Some(link) => link,
            None => {
                let connection =
                    Connection::connect(self.url.expose(), ConnectionProperties::default()).await?;
                let channel = connection.create_channel().await?;
                channel.confirm_select(ConfirmSelectOptions::default()).await?;
                (connection, channel)
            }
        };
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type("application/json".into())
            .with_message_id(message.id.as_str().into())
            .with_type(message.kind.as_str().into());
        let must_route = BasicPublishOptions { mandatory: true, ..<_>::default() };
        let (exchange, routing_key) =
            (self.exchange.as_str().into(), self.routing_key.as_str().into());
        let confirmation = channel
            .basic_publish(exchange, routing_key, must_route, message.body.as_bytes(), properties)
            .await?
            .await?;
        *slot = Some((connection, channel));
        Ok(confirmation)
    }
}

#[async_trait]
impl Sink for RabbitmqSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        for message in messages {
            let cause = match tokio::time::timeout(TIMEOUT, self.confirmed(message)).await {
                Ok(Ok(Confirmation::Ack(None))) => continue,
                Ok(Ok(Confirmation::Ack(Some(_)))) => format!(
                    "unroutable: no queue is bound for the routing key `{}`",
                    self.routing_key
                ),
                Ok(Ok(_)) => "the broker refused the message; is its queue full?".to_owned(),
                Ok(Err(error)) => self.url.redact(&error.to_string()),
                Err(_) => format!("no confirmation within {TIMEOUT:?}"),
            };
            return Err(SinkError::new(format!("{}: {cause}", self.url)));
        }
        Ok(())
    }

    /// Well within the 16 MiB that RabbitMQ 4 takes by default.
    fn max_message_bytes(&self) -> usize {
        4_000_000
    }
}
