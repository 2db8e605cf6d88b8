//! A [`Sink`] that appends to a Redis stream.

use std::time::Duration;

use async_trait::async_trait;
use prism_domain::{
    Message, SecretUrl,
    ports::{Sink, SinkError},
};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, RedisResult, aio::MultiplexedConnection,
};
use serde::Deserialize;
use tokio::sync::Mutex;

const TIMEOUT: Duration = Duration::from_secs(15);

/// The keys of a `redis` stream.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("patternProperties" = { "^key$": true }))]
pub struct RedisOptions {
    url: String,
    /// The stream's key. Absent: `prism`.
    #[serde(alias = "key")]
    stream: Option<String>,
}

/// Appends each batch in one `MULTI`, so that it arrives whole or not at all.
pub struct RedisSink {
    url: SecretUrl,
    client: Client,
    key: String,
    connection: Mutex<Option<MultiplexedConnection>>,
}

impl RedisSink {
    /// Checks the options.
    pub fn new(options: RedisOptions) -> Result<Self, SinkError> {
        let parsed = options.url.parse().ok().zip(Client::open(options.url).ok());
        let (url, client) = parsed.ok_or_else(|| {
            SinkError::new("`url` must be a URL that starts with redis:// or rediss://")
        })?;
        Ok(Self {
            url,
            client,
            key: options.stream.unwrap_or("prism".into()),
            connection: Mutex::default(),
        })
    }

    async fn append(&self, messages: &[Message]) -> RedisResult<()> {
        let mut slot = self.connection.lock().await;
        let deadlines = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        // It is put back only after success.
        let mut connection = match slot.take() {
            Some(connection) => connection,
            None => {
                if let ConnectionAddr::TcpTls { .. } = self.client.get_connection_info().addr() {
                    prism_tls::ensure_provider();
                }
                self.client.get_multiplexed_async_connection_with_config(&deadlines).await?
            }
        };
        let mut batch = redis::pipe();
        for message in messages {
            let fields = [
                ("id", &*message.id),
                ("type", message.kind.as_str()),
                ("network", message.network.as_str()),
                ("message", &message.body),
            ];
            batch.cmd("XADD").arg(&self.key).arg("*").arg(&fields);
        }
        batch.atomic().query_async::<Vec<String>>(&mut connection).await?;
        *slot = Some(connection);
        Ok(())
    }
}

#[async_trait]
impl Sink for RedisSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        self.append(messages).await.map_err(|error| {
            SinkError::new(format!("{}: {}", self.url, self.url.redact(&error.to_string())))
        })
    }

    /// Redis allows far more, but it serves no one else while it copies a value.
    fn max_message_bytes(&self) -> usize {
        1_000_000
    }

    fn max_batch(&self) -> usize {
        64
    }
}
