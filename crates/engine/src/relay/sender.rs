//! Handing messages to a sink, and finding out which one it refuses.

use std::{collections::HashSet, sync::Arc};

use prism_domain::{
    Message,
    ports::{Sink, SinkError},
};

/// A sink did not take what it was given.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{error}")]
pub struct Undelivered {
    error: SinkError,
    /// `None` if it was given several.
    pub(super) message: Option<Box<Message>>,
}

pub(super) struct Sender {
    pub sink: Arc<dyn Sink>,
    /// The ids of messages that are left out.
    pub skipped: HashSet<String>,
    /// Whether the sink refused the last batch that it was given.
    pub was_refused: bool,
    /// Accepted parts of what the cursor has not passed, so that a retry needn't start over.
    accepted: HashSet<String>,
    /// How many of the next messages go alone, since a batch of them failed.
    suspects: usize,
}

impl Sender {
    pub(super) fn new(sink: Arc<dyn Sink>) -> Self {
        Self {
            sink,
            skipped: HashSet::new(),
            was_refused: false,
            accepted: HashSet::new(),
            suspects: 0,
        }
    }

    pub(super) fn forget_accepted(&mut self) {
        self.accepted.clear();
    }

    pub(super) async fn send(&mut self, mut messages: Vec<Message>) -> Result<(), Undelivered> {
        messages.retain(|message| !self.skipped.contains(&message.id));
        let known = messages.iter().take_while(|it| self.accepted.contains(&it.id)).count();
        let mut left = &messages[known..];
        while !left.is_empty() {
            let most = if self.suspects > 0 { 1 } else { self.sink.max_batch().max(1) };
            let batch;
            (batch, left) = left.split_at(most.min(left.len()));
            let outcome = self.sink.publish(batch).await;
            self.was_refused = outcome.is_err();
            if let Err(error) = outcome {
                self.suspects = self.suspects.max(batch.len());
                let message = if let [only] = batch { Some(only.clone().into()) } else { None };
                return Err(Undelivered { error, message });
            }
            self.suspects = self.suspects.saturating_sub(1);
            self.accepted.extend(batch.iter().map(|message| message.id.clone()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use async_trait::async_trait;
    use prism_domain::MessageKind;

    use super::*;

    /// Refuses any batch with message 2, and keeps the ids of each that it is given.
    #[derive(Default)]
    struct Picky(Mutex<Vec<String>>);

    #[async_trait]
    impl Sink for Picky {
        async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
            let ids: String = messages.iter().map(|message| message.id.as_str()).collect();
            self.0.lock().unwrap().push(ids.clone());
            if ids.contains('2') { Err(SinkError::new("no")) } else { Ok(()) }
        }

        fn max_message_bytes(&self) -> usize {
            1000
        }

        fn max_batch(&self) -> usize {
            4
        }
    }

    #[tokio::test]
    async fn finds_the_refused_message_of_a_batch_and_then_batches_again() {
        let message =
            |id: u8| Message::new(id.to_string(), MessageKind::Events, "a".parse().unwrap(), "");
        let (sink, messages) = (Arc::new(Picky::default()), Vec::from_iter((0..9).map(message)));
        let mut sender = Sender::new(sink.clone());
        for refused in [None, Some(message(2)), Some(message(2))] {
            let failure = sender.send(messages.clone()).await.unwrap_err();
            assert_eq!(failure.message.map(|message| *message), refused);
        }
        sender.skipped.insert("2".into());
        sender.send(messages).await.unwrap();
        assert_eq!(*sink.0.lock().unwrap(), ["0123", "0", "1", "2", "2", "3", "4", "5678"]);
    }
}
