use std::collections::HashMap;

use async_trait::async_trait;
use prism_infra_redis::RedisSink;
use prism_testkit::{Destination, check_sink};
use serde_json::{Value, json};
use tokio::process::Command;

use super::options;
use crate::servers::{Gate, Server, free_port};

struct Redis(redis::Client, Gate);

#[async_trait(?Send)]
impl Destination for Redis {
    async fn set_down(&mut self, down: bool) {
        self.1.shut.send_replace(down);
    }

    async fn received(&mut self) -> Vec<Value> {
        let entries: Vec<(String, HashMap<String, String>)> =
            redis::cmd("XRANGE").arg(&["prism", "-", "+"]).query(&mut self.0).unwrap();
        entries.iter().map(|(_, fields)| fields["message"].parse().unwrap()).collect()
    }
}

#[tokio::test]
#[ignore = "needs redis-server; `cargo xtask test` runs it"]
async fn keeps_the_contract() {
    let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
    let arguments =
        ["--bind", "127.0.0.1", "--port", &port.to_string(), "--requirepass", "hunter2"];
    let _redis =
        Server::start(Command::new("redis-server").args(arguments).current_dir(&folder), port)
            .await;
    let (gate, url) = (Gate::to(port).await, |port| format!("redis://:hunter2@127.0.0.1:{port}"));
    let sink = RedisSink::new(options(json!({ "url": url(gate.port) }))).unwrap();
    check_sink(&sink, &mut Redis(redis::Client::open(url(port)).unwrap(), gate)).await;
}
