//! The JSON-RPC envelope.

use std::{fmt, marker::PhantomData};

use alloy_json_rpc::Id;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

/// An error object larger than this is not parsed.
const LARGEST_ERROR: usize = 64 << 10;

/// One call's answer.
#[derive(Debug, Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
pub(crate) struct Reply<T> {
    pub id: Option<Id>,
    /// Absent, null or a value.
    #[serde(default = "Option::default", deserialize_with = "present")]
    pub result: Option<Option<T>>,
    pub error: Option<RpcError>,
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// A server's error, whether it is an object or bare text.
#[derive(Debug, Clone, Default)]
pub(crate) struct RpcError {
    pub code: Option<i64>,
    pub message: String,
    /// Infura's wait hint.
    pub backoff_seconds: Option<f64>,
}

impl<'de> Deserialize<'de> for RpcError {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(input)?.get();
        if raw.len() > LARGEST_ERROR {
            return Err(D::Error::custom("an error object over 64 KiB"));
        }
        let error: Value = serde_json::from_str(raw).map_err(D::Error::custom)?;
        let texts = [&error, &error["message"], &error["data"]].map(Value::as_str);
        Ok(Self {
            code: error["code"].as_i64(),
            message: texts.into_iter().flatten().collect::<Vec<_>>().join(": "),
            backoff_seconds: error["data"]["rate"]["backoff_seconds"].as_f64(),
        })
    }
}

/// The replies to `calls` calls: an array or, as some servers refuse a batch, one bare reply.
pub(crate) fn decode_batch<T: DeserializeOwned>(
    body: &[u8],
    calls: usize,
) -> serde_json::Result<Vec<Reply<T>>> {
    // One pass over the whole body is far quicker than the parser's check of each string.
    let body = str::from_utf8(body).map_err(serde_json::Error::custom)?;
    let mut input = serde_json::Deserializer::from_str(body);
    // Only a trace is read by recursion, and that has a limit of its own.
    input.disable_recursion_limit();
    if body.trim_start().starts_with('[') {
        input.deserialize_seq(AtMost(calls, PhantomData))
    } else {
        let reply = Reply::deserialize(&mut input)?;
        input.end().map(|()| vec![reply])
    }
}

/// An array with a bound on its length, since three bytes of `{},` would cost a whole [`Reply`].
struct AtMost<T>(usize, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for AtMost<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {} replies", self.0)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut replies = Vec::new();
        while let Some(reply) = items.next_element()? {
            if replies.len() == self.0 {
                return Err(A::Error::invalid_length(self.0 + 1, &self));
            }
            replies.push(reply);
        }
        Ok(replies)
    }
}
