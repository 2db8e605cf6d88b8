//! The suite against a right sink, and against sinks with one flaw each.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::future::join_all;

use super::*;

const LATENCY: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
struct Broker {
    down: Arc<AtomicBool>,
    received: Arc<Mutex<Vec<Value>>>,
}

impl Broker {
    fn ping(&self) -> Outcome {
        if self.down.load(Relaxed) { Err(SinkError::new("it is down")) } else { Ok(()) }
    }

    fn store(&self, message: &Message) -> Outcome {
        self.ping().map(|()| self.received.lock().unwrap().push(parse(message)))
    }

    async fn send(&self, message: &Message) -> Outcome {
        sleep(LATENCY).await;
        self.store(message)
    }

    async fn send_all(&self, messages: &[Message]) -> Outcome {
        for message in messages {
            self.send(message).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Destination for Broker {
    async fn set_down(&mut self, down: bool) {
        self.down.store(down, Relaxed);
    }

    async fn received(&mut self) -> Vec<Value> {
        self.received.lock().unwrap().clone()
    }
}

#[derive(Clone, Copy)]
enum Flaw {
    None,
    /// Returns the outcome of the call before.
    AcknowledgesOneCallEarly,
    /// Checks that the broker is up, and leaves the writing to a task.
    AcknowledgesBeforeWriting,
    /// Takes longer batches than it has room for.
    DropsTheEndOfAFullBatch,
    /// Returns the outcome of a batch's last message.
    DropsAFailedMessage,
    /// Goes on with a batch, and reports the failure at its end.
    ReordersAfterAFailure,
    /// Sends a batch's messages all at once, so that small ones overtake.
    ReordersBySize,
    /// Takes a dropped call's messages for sent.
    SkipsWhatWasCancelled,
    /// Takes a dropped call's reply for the next call's.
    ReadsACancelledReply,
    FailsOnceCancelled,
    HangsOnceCancelled,
}

struct TestSink {
    flaw: Flaw,
    max_batch: usize,
    broker: Broker,
    in_a_call: AtomicBool,
    /// Those that have not been read yet, oldest first.
    replies: Mutex<Vec<Outcome>>,
}

#[async_trait]
impl Sink for TestSink {
    async fn publish(&self, messages: &[Message]) -> Outcome {
        let was_cancelled = self.in_a_call.swap(true, Relaxed);
        let broker = &self.broker;
        let outcome = match self.flaw {
            Flaw::AcknowledgesOneCallEarly | Flaw::ReadsACancelledReply => {
                let reply = messages.iter().try_for_each(|message| broker.store(message));
                self.replies.lock().unwrap().push(reply);
                sleep(LATENCY).await;
                self.replies.lock().unwrap().remove(0)
            }
            Flaw::AcknowledgesBeforeWriting => broker.ping().map(|()| {
                let (broker, messages) = (broker.clone(), messages.to_vec());
                tokio::spawn(async move { messages.iter().try_for_each(|it| broker.store(it)) });
            }),
            Flaw::DropsTheEndOfAFullBatch => {
                broker.send_all(&messages[..messages.len().min(self.max_batch - 1)]).await
            }
            Flaw::DropsAFailedMessage | Flaw::ReordersAfterAFailure => {
                let mut outcome = Ok(());
                for message in messages {
                    let latest = broker.send(message).await;
                    let forgets = matches!(self.flaw, Flaw::DropsAFailedMessage);
                    outcome = if forgets { latest } else { outcome.and(latest) };
                }
                outcome
            }
            Flaw::ReordersBySize => {
                let send = async |message: &Message| {
                    sleep(LATENCY * (message.body.len() / 1_000) as u32).await;
                    broker.store(message)
                };
                join_all(messages.iter().map(send)).await.into_iter().collect()
            }
            Flaw::SkipsWhatWasCancelled if was_cancelled => Ok(()),
            Flaw::FailsOnceCancelled if was_cancelled => return Err(SinkError::new("it is busy")),
            Flaw::HangsOnceCancelled if was_cancelled => std::future::pending().await,
            _ => broker.send_all(messages).await,
        };
        self.in_a_call.store(false, Relaxed);
        outcome
    }

    fn max_message_bytes(&self) -> usize {
        20_000
    }

    fn max_batch(&self) -> usize {
        self.max_batch
    }
}

async fn check(flaw: Flaw, max_batch: usize) {
    let mut broker = Broker::default();
    let replies = Vec::from_iter(matches!(flaw, Flaw::AcknowledgesOneCallEarly).then_some(Ok(())));
    let (in_a_call, replies) = (AtomicBool::new(false), replies.into());
    check_sink(
        &TestSink { flaw, max_batch, broker: broker.clone(), in_a_call, replies },
        &mut broker,
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_right_sink_passes() {
    for max_batch in [1, 2, 64, usize::MAX] {
        check(Flaw::None, max_batch).await;
    }
}

macro_rules! catches {
    ($($name:ident: $flaw:ident, $max_batch:literal, $complaint:literal;)*) => {$(
        #[tokio::test(start_paused = true)]
        #[should_panic(expected = $complaint)]
        async fn $name() {
            check(Flaw::$flaw, $max_batch).await;
        }
    )*};
}

catches! {
    acknowledging_one_call_early: AcknowledgesOneCallEarly, 1, "acknowledged during one";
    acknowledging_before_writing: AcknowledgesBeforeWriting, 1, "in order around an outage";
    dropping_the_end_of_a_full_batch: DropsTheEndOfAFullBatch, 64, "at a healthy destination";
    dropping_a_failed_message: DropsAFailedMessage, 64, "when an outage ended during a call";
    reordering_after_a_failure: ReordersAfterAFailure, 64, "when an outage ended during a call";
    reordering_by_size: ReordersBySize, 64, "in order when split";
    skipping_what_was_cancelled: SkipsWhatWasCancelled, 1, "in order after a dropped call";
    reading_a_cancelled_reply: ReadsACancelledReply, 1, "acknowledged during one";
    failing_once_cancelled: FailsOnceCancelled, 1, "did not recover after a dropped call";
    hanging_once_cancelled: HangsOnceCancelled, 1, "a call has a deadline";
}
