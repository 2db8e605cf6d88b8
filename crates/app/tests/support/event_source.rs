//! A client of server-sent events, as the HTML standard has it.

use prism_testkit::Consumer;
use reqwest::{Client, Response};

/// It outlives its connections.
pub(crate) struct EventSource {
    pub consumer: Consumer,
    pub last_id: Option<String>,
    client: Client,
    response: Option<Response>,
    unread: Vec<u8>,
}

impl EventSource {
    pub(crate) fn new() -> Self {
        let client = Client::builder().tls_certs_only([]).build().unwrap();
        let (consumer, last_id, response, unread) = <_>::default();
        Self { consumer, last_id, client, response, unread }
    }

    /// Drops any earlier connection, and gives the new one's status.
    pub(crate) async fn connect(&mut self, url: &str) -> Option<u16> {
        (self.response, self.unread) = <_>::default();
        let mut request = self.client.get(url);
        if let Some(id) = &self.last_id {
            request = request.header("Last-Event-ID", id);
        }
        let response = request.send().await.ok()?;
        let status = response.status().as_u16();
        self.response = Some(response).filter(|_| status == 200);
        Some(status)
    }

    /// Takes one event, which may have no data. `None` once the connection has ended.
    pub(crate) async fn next(&mut self) -> Option<()> {
        let end = loop {
            match self.unread.windows(2).position(|pair| pair == b"\n\n") {
                Some(at) => break at + 2,
                None => self.unread.extend(self.response.as_mut()?.chunk().await.ok()??),
            }
        };
        for line in String::from_utf8(self.unread.drain(..end).collect()).unwrap().lines() {
            match line.split_once(": ") {
                Some(("id", id)) => self.last_id = Some(id.to_owned()),
                Some(("data", message)) => self.consumer.receive(message),
                _ => {}
            }
        }
        Some(())
    }
}
