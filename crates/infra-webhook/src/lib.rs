//! A [`Sink`] that posts each message to a URL, signed as [Standard Webhooks] describes.
//!
//! [Standard Webhooks]: https://www.standardwebhooks.com

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use prism_domain::{
    Message, Secret, SecretUrl,
    ports::{Sink, SinkError},
};
use reqwest::{
    Client,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;

/// The keys of a `webhook` stream.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookOptions {
    /// The URL to post to.
    endpoint: String,
    /// Base64, after an optional `whsec_`. Calls are signed with it.
    #[serde(default, deserialize_with = "present")]
    secret: Option<String>,
    /// Sent with every call.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// The deadline of a call. Absent: 15000.
    timeout_ms: Option<NonZeroU32>,
    /// A larger message is split. Absent: 1000000.
    max_message_bytes: Option<usize>,
}

/// A variable that is set and empty must not turn signing off.
fn present<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    String::deserialize(input).map(Some)
}

/// Within the 1 MiB that nginx, like many others, accepts by default.
const USUAL_MESSAGE_BYTES: usize = 1_000_000;
/// Room for the largest event, once its unbounded field is left out.
const LEAST_MESSAGE_BYTES: usize = 4_096;

/// Posts messages one at a time. Any 2xx status is an acknowledgement.
pub struct WebhookSink {
    client: Client,
    endpoint: SecretUrl,
    signer: Option<Hmac<sha2::Sha256>>,
    header_values: Vec<Secret>,
    max_message_bytes: usize,
}

impl WebhookSink {
    /// Checks the options.
    pub fn new(options: WebhookOptions) -> Result<Self, SinkError> {
        let endpoint = options
            .endpoint
            .parse::<SecretUrl>()
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.ok_or_else(|| {
            SinkError::new("`endpoint` must be a URL that starts with http:// or https://")
        })?;
        let max_message_bytes = options.max_message_bytes.unwrap_or(USUAL_MESSAGE_BYTES);
        if max_message_bytes < LEAST_MESSAGE_BYTES {
            return Err(SinkError::new(format!(
                "`max_message_bytes` must be at least {LEAST_MESSAGE_BYTES}"
            )));
        }
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &options.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or_else(|| {
                SinkError::new("one of `headers` has a character that HTTP doesn't allow")
            })?;
            headers.insert(name, value);
        }
        let mut builder = Client::builder()
            .user_agent(concat!("prism/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .timeout(Duration::from_millis(
                options.timeout_ms.map_or(15_000, NonZeroU32::get).into(),
            ))
            .redirect(reqwest::redirect::Policy::none());
        if endpoint.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        Ok(Self {
            client: builder.build().map_err(|error| SinkError::caused_by(&error))?,
            endpoint,
            max_message_bytes,
            signer: options.secret.as_deref().map(signer).transpose()?,
            header_values: options.headers.into_values().map(Secret::new).collect(),
        })
    }

    async fn post(&self, message: &Message) -> Result<(), SinkError> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut request = self
            .client
            .post(self.endpoint.expose())
            .header("webhook-id", &message.id)
            .header("webhook-timestamp", now);
        if let Some(signer) = &self.signer {
            let signed = signer
                .clone()
                .chain_update(format!("{}.{now}.", message.id))
                .chain_update(&message.body);
            request = request.header(
                "webhook-signature",
                format!("v1,{}", BASE64_STANDARD.encode(signed.finalize().into_bytes())),
            );
        }
        let response = request.body(message.body.clone()).send().await;
        let mut response = response.map_err(|error| SinkError::caused_by(&error.without_url()))?;
        match response.status() {
            status if status.is_success() => {
                // Reading a short reply to its end lets the connection be used again.
                let _ = response.chunk().await;
                Ok(())
            }
            status if status.is_redirection() => Err(SinkError::new(format!(
                "HTTP {status}; redirects are not followed, so give the final URL"
            ))),
            status if status == 413 => {
                Err(SinkError::new(format!("HTTP {status}; lower `max_message_bytes`")))
            }
            status => Err(SinkError::new(format!("HTTP {status}"))),
        }
    }
}

/// The standard's libraries take the key as base64, with or without the prefix.
fn signer(secret: &str) -> Result<Hmac<sha2::Sha256>, SinkError> {
    let key = BASE64_STANDARD
        .decode(secret.strip_prefix("whsec_").unwrap_or(secret))
        .ok()
        .filter(|key| !key.is_empty());
    let advice = "`secret` must be base64, after an optional `whsec_`; make one with `echo whsec_$(openssl rand -base64 32)`";
    key.and_then(|key| Hmac::new_from_slice(&key).ok()).ok_or_else(|| SinkError::new(advice))
}

#[async_trait]
impl Sink for WebhookSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        for message in messages {
            self.post(message).await.map_err(|cause| {
                let cause = self
                    .header_values
                    .iter()
                    .fold(self.endpoint.redact(&cause.to_string()), |text, value| {
                        value.redact(&text)
                    });
                SinkError::new(format!("{}: {cause}", self.endpoint))
            })?;
        }
        Ok(())
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }
}
