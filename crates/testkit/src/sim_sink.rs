//! A destination that misbehaves.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use fastrand::Rng;
use prism_domain::{
    BlockRef, Message,
    ports::{Sink, SinkError},
};

use crate::Consumer;

/// A [`Sink`] that feeds a [`Consumer`]. Clones share it.
#[derive(Clone)]
pub struct SimSink {
    state: Arc<Mutex<State>>,
    max_message_bytes: usize,
    max_batch: usize,
}

#[derive(Default)]
struct State {
    consumer: Consumer,
    faults: Option<Rng>,
    /// Requests that timed out, and may yet arrive.
    in_flight: Vec<Message>,
    reordering: Option<Rng>,
    /// Messages that a broker has accepted, and has yet to deliver.
    queued: Vec<Message>,
}

impl State {
    fn accept(&mut self, message: &Message) {
        let Some(rng) = &mut self.reordering else { return self.consumer.receive(&message.body) };
        self.queued.push(message.clone());
        // The longer the queue, the more of it goes out, so it stays around a dozen long.
        while rng.usize(..24) < self.queued.len() {
            let at = rng.usize(..self.queued.len());
            self.consumer.receive(&self.queued[at].body);
            // Otherwise it will come again.
            if rng.u8(..5) > 0 {
                self.queued.swap_remove(at);
            }
        }
    }
}

impl SimSink {
    /// A reliable sink with these limits.
    pub fn new(max_message_bytes: usize, max_batch: usize) -> Self {
        Self { state: Arc::default(), max_message_bytes, max_batch }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From now on it refuses some messages, loses acknowledgements, and lets requests land late.
    pub fn misbehave(&self, seed: u64) {
        self.lock().faults = Some(Rng::with_seed(seed));
    }

    /// From now on it is a broker that delivers what it has accepted in any order, and some of it
    /// twice.
    #[doc(hidden)]
    pub fn reorder(&self, seed: u64) {
        self.lock().reordering = Some(Rng::with_seed(seed));
    }

    /// Tells the consumer that its stream has `delivery: finalized`.
    #[doc(hidden)]
    pub fn take_events_as_final(&self) {
        self.lock().consumer.all_final = true;
    }

    /// What the consumer holds as final right now. Messages that are on their way stay there.
    #[doc(hidden)]
    pub fn final_blocks(&self) -> Vec<BlockRef> {
        self.lock().consumer.final_blocks()
    }

    /// Makes it reliable again.
    pub fn behave(&self) {
        self.lock().faults = None;
    }

    /// The consumer, once every late request has landed.
    pub fn consumer(&self) -> Consumer {
        let State { consumer, in_flight, queued, .. } = &mut *self.lock();
        in_flight
            .drain(..)
            .chain(queued.drain(..).rev())
            .for_each(|message| consumer.receive(&message.body));
        consumer.clone()
    }
}

#[async_trait]
impl Sink for SimSink {
    async fn publish(&self, messages: &[Message]) -> Result<(), SinkError> {
        let state = &mut *self.lock();
        assert!(messages.len() <= self.max_batch, "the batch is too long");
        for message in messages {
            assert!(message.body.len() <= self.max_message_bytes, "the message is too large");
            let roll = state.faults.as_mut().map(|rng| rng.u8(..16));
            match roll {
                Some(0) => return Err(SinkError::new("refused")),
                Some(1) => state.in_flight.push(message.clone()),
                Some(2) => state.in_flight.pop().into_iter().for_each(|late| state.accept(&late)),
                _ => {}
            }
            if roll != Some(1) {
                state.accept(message);
            }
            if matches!(roll, Some(1 | 3)) {
                return Err(SinkError::new("timed out"));
            }
        }
        Ok(())
    }

    fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn max_batch(&self) -> usize {
        self.max_batch
    }
}
