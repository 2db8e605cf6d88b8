use std::path::Path;

use async_trait::async_trait;
use lapin::{
    Channel, Connection,
    options::{BasicGetOptions, QueueDeclareOptions},
};
use prism_domain::ports::Sink;
use prism_infra_rabbitmq::RabbitmqSink;
use prism_testkit::{Destination, check_sink};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{one_message, options};
use crate::servers::{Gate, Server, free_port};

struct Queue(Channel, Gate, Vec<Value>);

#[async_trait(?Send)]
impl Destination for Queue {
    async fn set_down(&mut self, down: bool) {
        self.1.shut.send_replace(down);
    }

    async fn received(&mut self) -> Vec<Value> {
        while let Some(message) =
            self.0.basic_get("prism".into(), BasicGetOptions { no_ack: true }).await.unwrap()
        {
            assert_eq!(*message.properties.delivery_mode(), Some(2), "it is persistent");
            self.2.push(serde_json::from_slice(&message.data).unwrap());
        }
        self.2.clone()
    }
}

/// A broker, and Erlang's name server, with every port on loopback and every file in `home`.
async fn broker(port: u16, home: &Path) -> [Server; 2] {
    let names = free_port();
    let epmd = Server::start(
        Command::new("epmd").args(["-address", "127.0.0.1", "-port", &names.to_string()]),
        names,
    )
    .await;
    // Debian's wrapper on the PATH insists on the system's account and folders.
    let unwrapped = Path::new("/usr/lib/rabbitmq/bin/rabbitmq-server");
    let mut command =
        Command::new(if unwrapped.exists() { unwrapped } else { Path::new("rabbitmq-server") });
    command
        .current_dir(home)
        .env("HOME", home)
        .env("ERL_EPMD_PORT", names.to_string())
        .env("ERL_EPMD_ADDRESS", "127.0.0.1");
    for name in ["MNESIA_BASE", "LOG_BASE", "ENABLED_PLUGINS_FILE", "CONFIG_FILE"] {
        command.env(format!("RABBITMQ_{name}"), home.join(name));
    }
    command.env("RABBITMQ_NODENAME", "test@localhost").env("RABBITMQ_NODE_IP_ADDRESS", "127.0.0.1");
    command
        .env("RABBITMQ_NODE_PORT", port.to_string())
        .env("RABBITMQ_DIST_PORT", free_port().to_string());
    command
        .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1}");
    [Server::start(&mut command, port).await, epmd]
}

#[tokio::test]
#[ignore = "needs rabbitmq-server; `cargo xtask test` runs it"]
async fn keeps_the_contract_and_fails_when_unroutable() {
    let (port, home) = (free_port(), tempfile::tempdir().unwrap());
    let _broker = broker(port, home.path()).await;
    let (gate, url) =
        (Gate::to(port).await, |port| format!("amqp://guest:guest@127.0.0.1:{port}/%2f"));
    let sink = RabbitmqSink::new(options(json!({ "url": url(gate.port) }))).unwrap();
    let error = sink.publish(&one_message()).await.unwrap_err().to_string();
    assert!(error.contains("unroutable"), "{error}");

    let connection = Connection::connect(&url(port), <_>::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    channel
        .queue_declare(
            "prism".into(),
            QueueDeclareOptions { durable: true, ..<_>::default() },
            <_>::default(),
        )
        .await
        .unwrap();
    check_sink(&sink, &mut Queue(channel, gate, Vec::new())).await;
}
