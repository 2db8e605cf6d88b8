//! One HTTP exchange, bounded in time and size, with errors that hold no secret.

use std::{
    error::Error,
    sync::Mutex,
    time::{Duration, SystemTime},
};

use reqwest::{
    Client,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
};
use tokio::time::{Instant, timeout};

use super::{
    abridge::Abridger,
    budget::{BUDGET, Share},
    failure::{Failure, Kind},
};
use crate::{EndpointConfig, RpcConfigError, lock};

/// A reply of unknown length is gathered in pieces. One growing buffer would leave its smaller
/// copies behind, outside the budget.
const PIECE_BYTES: usize = 1 << 20;
const LONGEST_DEADLINE: Duration = Duration::from_secs(120);
const LONGEST_MESSAGE: usize = 300;

/// How much a call may take and return.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Weight {
    /// A header or less.
    Light = 0,
    /// Transactions, receipts, logs or a batch.
    Heavy = 1,
    /// The logs of several blocks, which are better split than held at once.
    LogRange = 2,
    /// A trace, which counts without the data of its calls.
    Trace = 3,
}

impl Weight {
    fn max_mebibytes(self) -> usize {
        match self {
            Self::Light | Self::LogRange => 16,
            Self::Heavy | Self::Trace => 128,
        }
    }
}

pub(super) struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
    _share: Share<'static>,
}

pub(super) struct Transport {
    config: EndpointConfig,
    client: Client,
    /// These two have a deadline for each [`Weight`].
    shortest: [Duration; 4],
    deadlines: Mutex<[Duration; 4]>,
}

impl Transport {
    pub(super) fn new(config: EndpointConfig, deadline: Duration) -> Result<Self, RpcConfigError> {
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &config.headers {
            let parsed =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.expose()).ok());
            let (name, mut value) = parsed.ok_or_else(|| RpcConfigError::Header(name.clone()))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let mut builder = Client::builder()
            .user_agent(concat!("prism/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            // A redirect would carry the headers, and their keys, to another host.
            .redirect(reqwest::redirect::Policy::none());
        if config.url.scheme() == "http" {
            // A machine that only talks to a local node may have no CA certificates to load.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| RpcConfigError::Client(root_cause(&error)))?;
        let shortest = [deadline, deadline * 2, deadline * 4, deadline * 4];
        Ok(Self { config, client, shortest, deadlines: Mutex::new(shortest) })
    }

    /// A short deadline leaves a frozen endpoint quickly; stretching it lets a slow one through.
    pub(super) async fn post(&self, body: Vec<u8>, weight: Weight) -> Result<Response, Failure> {
        let (class, started) = (weight as usize, Instant::now());
        let deadline = lock(&self.deadlines)[class];
        let Ok(outcome) = timeout(deadline, self.exchange(body, weight)).await else {
            lock(&self.deadlines)[class] = (deadline * 2).min(LONGEST_DEADLINE).max(deadline);
            return Err(Failure::new(Kind::TimedOut, format!("no answer within {deadline:.1?}")));
        };
        if started.elapsed() < deadline / 4 {
            lock(&self.deadlines)[class] = deadline.mul_f64(0.9).max(self.shortest[class]);
        }
        outcome
    }

    async fn exchange(&self, body: Vec<u8>, weight: Weight) -> Result<Response, Failure> {
        let broken = |error: reqwest::Error| {
            Failure::new(Kind::Broken, self.printable(&root_cause(&error.without_url())))
        };
        let limit = weight.max_mebibytes() << 20;
        let oversized = || {
            Failure::new(
                Kind::Oversized,
                format!("the reply is over {} MiB", weight.max_mebibytes()),
            )
        };

        let request = self.client.post(self.config.url.expose()).body(body);
        let mut response = request.send().await.map_err(broken)?;
        let mut abridger = matches!(weight, Weight::Trace).then(Abridger::default);
        let announced =
            response.content_length().filter(|_| abridger.is_none()).unwrap_or_default();
        if announced > limit as u64 {
            return Err(oversized());
        }
        let (mut body, mut share) = (Vec::with_capacity(announced as usize), BUDGET.share());
        let (mut earlier_pieces, mut length) = (Vec::new(), 0);
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            let chunk = abridger.as_mut().map_or(&*chunk, |abridger| abridger.abridge(&chunk));
            length += chunk.len();
            if length > limit {
                return Err(oversized());
            }
            share.grow_to(length).await;
            if body.len() + chunk.len() > PIECE_BYTES.max(announced as usize) {
                earlier_pieces.push(std::mem::replace(&mut body, Vec::with_capacity(PIECE_BYTES)));
            }
            body.extend_from_slice(chunk);
        }
        if !earlier_pieces.is_empty() {
            earlier_pieces.push(body);
            body = earlier_pieces.concat();
        }
        let retry_after = response.headers().get(RETRY_AFTER).and_then(wait_hint);
        Ok(Response { status: response.status().as_u16(), retry_after, body, _share: share })
    }

    /// Makes foreign text fit for a log line: no secret, no control character, and short.
    pub(super) fn printable(&self, text: &str) -> String {
        let text = self.config.url.redact(text);
        let text = self.config.headers.iter().fold(text, |text, (_, value)| value.redact(&text));
        text.chars().take(LONGEST_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}

fn wait_hint(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
