use async_trait::async_trait;
use prism_infra_sns::SnsSink;
use prism_testkit::{Destination, check_sink};
use serde_json::{Value, json};
use tokio::process::Command;

use super::options;
use crate::servers::{Gate, Server, free_port};

const ACCOUNT: &str = "us-east-1:123456789012";

struct Aws {
    url: String,
    queue: Value,
    gate: Gate,
    received: Vec<Value>,
}

/// moto tells services apart by the credential's scope.
fn request(url: &str, service: &str) -> reqwest::RequestBuilder {
    let credential = format!(
        "AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
    );
    reqwest::Client::new().post(url).header("authorization", credential)
}

async fn sqs(url: &str, action: &str, input: Value) -> Value {
    let request = request(url, "sqs")
        .header("x-amz-target", format!("AmazonSQS.{action}"))
        .header("content-type", "application/x-amz-json-1.0");
    let reply = request.body(input.to_string()).send().await.unwrap().error_for_status().unwrap();
    reply.text().await.unwrap().parse().unwrap_or_default()
}

#[async_trait(?Send)]
impl Destination for Aws {
    async fn set_down(&mut self, down: bool) {
        self.gate.shut.send_replace(down);
    }

    async fn received(&mut self) -> Vec<Value> {
        let reply = sqs(
            &self.url,
            "ReceiveMessage",
            json!({ "QueueUrl": self.queue, "MaxNumberOfMessages": 10, "AttributeNames": ["All"] }),
        )
        .await;
        for delivery in reply["Messages"].as_array().into_iter().flatten() {
            let (message, attributes): (Value, _) =
                (delivery["Body"].as_str().unwrap().parse().unwrap(), &delivery["Attributes"]);
            assert_eq!(
                (&attributes["MessageGroupId"], &attributes["MessageDeduplicationId"]),
                (&message["network"], &message["id"])
            );
            sqs(
                &self.url,
                "DeleteMessage",
                json!({ "QueueUrl": self.queue, "ReceiptHandle": delivery["ReceiptHandle"] }),
            )
            .await;
            self.received.push(message);
        }
        self.received.clone()
    }
}

#[tokio::test]
#[ignore = "needs moto_server and stand-in credentials; `cargo xtask test` runs it"]
async fn keeps_the_contract_on_a_fifo_topic() {
    assert_eq!(std::env::var("AWS_EC2_METADATA_DISABLED").as_deref(), Ok("true"));
    let port = free_port();
    let _moto = Server::start(
        Command::new("moto_server").args(["-H", "127.0.0.1", "-p", &port.to_string()]),
        port,
    )
    .await;
    let (url, topic, queue_arn) = (
        format!("http://127.0.0.1:{port}"),
        format!("arn:aws:sns:{ACCOUNT}:t.fifo"),
        format!("arn:aws:sqs:{ACCOUNT}:q.fifo"),
    );
    let queue = sqs(
        &url,
        "CreateQueue",
        json!({ "QueueName": "q.fifo", "Attributes": { "FifoQueue": "true" } }),
    )
    .await["QueueUrl"]
        .clone();
    let enabled = |name| [("Attributes.entry.1.key", name), ("Attributes.entry.1.value", "true")];
    for form in [
        [&[("Action", "CreateTopic"), ("Name", "t.fifo")][..], &enabled("FifoTopic")].concat(),
        [
            &[
                ("Action", "Subscribe"),
                ("TopicArn", &*topic),
                ("Protocol", "sqs"),
                ("Endpoint", &queue_arn),
            ][..],
            &enabled("RawMessageDelivery"),
        ]
        .concat(),
    ] {
        request(&url, "sns").form(&form).send().await.unwrap().error_for_status().unwrap();
    }

    let gate = Gate::to(port).await;
    let sink = SnsSink::new(options(
        json!({ "topic_arn": topic, "endpoint": format!("http://127.0.0.1:{}", gate.port) }),
    ))
    .unwrap();
    check_sink(&sink, &mut Aws { url, queue, gate, received: Vec::new() }).await;
}
