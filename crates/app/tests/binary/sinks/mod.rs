//! The testkit's contract suite, against each sink's real destination.

#[cfg(feature = "csv")]
mod csv_files;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
#[cfg(feature = "redis")]
mod redis_streams;
#[cfg(feature = "sns")]
mod sns;
#[cfg(feature = "webhook")]
mod webhook;

use prism_domain::{Message, MessageKind};

fn options<T: serde::de::DeserializeOwned>(keys: serde_json::Value) -> T {
    serde_json::from_value(keys).unwrap()
}

fn one_message() -> [Message; 1] {
    [Message::new("1", MessageKind::Finalized, "test".parse().unwrap(), "{}")]
}
