//! A [`Sink`] that writes each message to a TCP socket as a line, and waits for `ok` and a line
//! break in return.

use std::{io, time::Duration};

use async_trait::async_trait;
use prism_domain::{
    Message,
    ports::{Sink, SinkError},
};
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Mutex,
    time::timeout,
};

const DEADLINE: Duration = Duration::from_secs(15);

/// The keys of a `tcp` stream.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TcpOptions {
    host: String,
    port: u16,
}

/// Sends one message at a time.
pub struct TcpSink {
    options: TcpOptions,
    connection: Mutex<Option<TcpStream>>,
}

impl TcpSink {
    /// It connects when it first has something to send, so prism starts while the far end is down.
    pub fn new(options: TcpOptions) -> Self {
        Self { options, connection: Mutex::default() }
    }

    async fn send(&self, messages: &[Message]) -> io::Result<()> {
        let mut slot = self.connection.lock().await;
        // It is put back only after success, so a failed or dropped call leaves no half exchange.
        let mut connection = match slot.take() {
            Some(connection) => connection,
            None => TcpStream::connect((self.options.host.as_str(), self.options.port)).await?,
        };
        for message in messages {
            let mut reply = [0; 3];
            connection.write_all(format!("{}\n", message.body).as_bytes()).await?;
            connection.read_exact(&mut reply).await?;
            if reply != *b"ok\n" {
                return Err(io::Error::other("the reply was not `ok`"));
            }
        }
        *slot = Some(connection);
        Ok(())
    }
}

#[async_trait]
impl Sink for TcpSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        let TcpOptions { host, port } = &self.options;
        let outcome = timeout(DEADLINE, self.send(messages)).await;
        let outcome = outcome.unwrap_or_else(|elapsed| Err(elapsed.into()));
        outcome.map_err(|error| SinkError::new(format!("{host}:{port}: {error}")))
    }

    fn max_message_bytes(&self) -> usize {
        100_000
    }
}
