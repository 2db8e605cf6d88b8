//! A [`Sink`] that publishes to an Amazon SNS topic, with credentials from the AWS chain.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::{BehaviorVersion, Region, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_sns::{Client, error::ProvideErrorMetadata, types::MessageAttributeValue};
use prism_domain::{
    Message, SecretUrl,
    ports::{Sink, SinkError},
};
use serde::Deserialize;
use tokio::sync::OnceCell;

const TIMEOUT: Duration = Duration::from_secs(15);

/// The keys of an `sns` stream.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnsOptions {
    topic_arn: String,
    /// In place of the ARN's.
    region: Option<String>,
    /// In place of Amazon's, for LocalStack or a VPC endpoint.
    #[schemars(with = "Option<String>")]
    endpoint: Option<SecretUrl>,
}

/// Publishes one message a call, since SNS may accept the end of a batch and refuse its start.
pub struct SnsSink {
    topic_arn: String,
    region: String,
    endpoint: Option<SecretUrl>,
    client: OnceCell<Client>,
}

impl SnsSink {
    /// Checks the options.
    pub fn new(SnsOptions { topic_arn, region, endpoint }: SnsOptions) -> Result<Self, SinkError> {
        let ["arn", _, "sns", arn_region, _, _] = topic_arn.split(':').collect::<Vec<_>>()[..]
        else {
            return Err(SinkError::new(
                "`topic_arn` must look like arn:aws:sns:REGION:ACCOUNT:TOPIC",
            ));
        };
        let region = region.unwrap_or(arn_region.to_owned());
        Ok(Self { topic_arn, region, endpoint, client: OnceCell::new() })
    }

    async fn connect(&self) -> Client {
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new(self.region.clone()))
            // The relay retries, and reports it.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(TIMEOUT).build());
        if let Some(endpoint) = &self.endpoint {
            loader = loader.endpoint_url(endpoint.expose());
        }
        Client::new(&loader.load().await)
    }
}

#[async_trait]
impl Sink for SnsSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        let client = self.client.get_or_init(|| self.connect()).await;
        for message in messages {
            let mut publish = client.publish().topic_arn(&self.topic_arn).message(&message.body);
            for (name, value) in
                [("type", message.kind.as_str()), ("network", message.network.as_str())]
            {
                let attribute = MessageAttributeValue::builder()
                    .data_type("String")
                    .string_value(value)
                    .build();
                publish = publish.message_attributes(
                    name,
                    attribute.map_err(|error| SinkError::caused_by(&error))?,
                );
            }
            if self.topic_arn.ends_with(".fifo") {
                publish = publish
                    .message_group_id(message.network.as_str())
                    .message_deduplication_id(&message.id);
            }
            publish.send().await.map_err(|error| {
                // Amazon's full message can quote the request, with its session token.
                let cause = error.code().map_or_else(
                    || SinkError::caused_by(&error).to_string(),
                    |code| format!("SNS answered {code}"),
                );
                SinkError::new(
                    self.endpoint
                        .as_ref()
                        .map_or(cause.clone(), |endpoint| endpoint.redact(&cause)),
                )
            })?;
        }
        Ok(())
    }

    /// SNS allows 256 KiB, which the attributes count towards.
    fn max_message_bytes(&self) -> usize {
        255 << 10
    }
}
