use async_trait::async_trait;
use prism_domain::ports::Sink;
use prism_infra_webhook::WebhookSink;
use prism_testkit::{Destination, check_sink};
use serde_json::{Value, json};

use super::{one_message, options};
use crate::servers::{Answer, Receiver, SECRET};

#[async_trait(?Send)]
impl Destination for Receiver {
    async fn set_down(&mut self, down: bool) {
        self.inbox().answer = if down { Answer::Refuse(503) } else { Answer::Accept };
    }

    async fn received(&mut self) -> Vec<Value> {
        self.inbox().consumer.received.clone()
    }
}

#[tokio::test]
async fn keeps_the_contract() {
    let mut receiver = Receiver::start().await;
    let sink = WebhookSink::new(options(
        json!({ "endpoint": receiver.url, "secret": SECRET, "headers": { "x-team": "a" } }),
    ))
    .unwrap();
    check_sink(&sink, &mut receiver).await;
    assert_eq!(receiver.inbox().last_headers["x-team"], "a");
}

#[tokio::test]
async fn a_redirect_a_timeout_and_a_wrong_secret_are_failures() {
    let receiver = Receiver::start().await;
    for (answer, secret, reason) in [
        (Answer::Refuse(307), SECRET, "redirects are not followed"),
        (Answer::AcceptAndHang, SECRET, "timed out"),
        (Answer::Accept, "b3RoZXI=", "HTTP 401"),
    ] {
        receiver.inbox().answer = answer;
        let sink = WebhookSink::new(options(
            json!({ "endpoint": format!("{}?key=SECRETKEY", receiver.url), "secret": secret, "timeout_ms": 1000 }),
        ));
        let error = sink.unwrap().publish(&one_message()).await.unwrap_err().to_string();
        assert!(error.contains(reason) && !error.contains("SECRETKEY"), "{error}");
    }
    assert_eq!(receiver.inbox().requests, 3);
}
