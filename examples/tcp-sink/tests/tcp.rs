//! The sink against the contract suite, and the binary against a chain that reorgs.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use prism_testkit::{Consumer, Destination, SimChain, SimNode, Tables, check_sink};
use serde_json::{Value, json};
use tcp_sink::TcpSink;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    process::Command,
};

#[derive(Default)]
struct State {
    consumer: Consumer,
    down: bool,
}

#[derive(Clone)]
struct Server {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Server {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let shared = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(shared.clone().serve(socket));
            }
        });
        server
    }

    async fn serve(self, socket: TcpStream) {
        let mut lines = BufReader::new(socket).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            match &mut *self.state.lock().unwrap() {
                State { down: true, .. } => return,
                State { consumer, .. } => consumer.receive(&line),
            }
            lines.get_mut().write_all(b"ok\n").await.unwrap();
        }
    }
}

#[async_trait(?Send)]
impl Destination for Server {
    async fn set_down(&mut self, down: bool) {
        self.state.lock().unwrap().down = down;
    }

    async fn received(&mut self) -> Vec<Value> {
        self.state.lock().unwrap().consumer.received.clone()
    }
}

#[tokio::test]
async fn the_sink_keeps_the_contract() {
    let mut server = Server::start().await;
    let options = serde_json::from_value(json!({ "host": "127.0.0.1", "port": server.port }));
    check_sink(&TcpSink::new(options.unwrap()), &mut server).await;
}

#[tokio::test]
async fn the_binary_delivers_a_chain_and_its_reorg() {
    let (server, node) = (Server::start().await, SimNode::start(SimChain::new(1)).await.unwrap());
    // Under root, the private PostgreSQL runs as another account.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir();
    let folder = folder.unwrap();
    let run_to_the_head = async || {
        let (rpc, end, port) = (node.url(), node.chain().head().number, server.port);
        let config = format!(
            "networks: {{ name: test, rpc: {rpc}, start_block: 0, end_block: {end} }}\n\
             streams: {{ type: tcp, host: 127.0.0.1, port: {port}, include: token_transfers }}"
        );
        fs::write(folder.path().join("prism.yaml"), config).unwrap();
        let mut prism = Command::new(env!("CARGO_BIN_EXE_prism-with-tcp"));
        prism.arg("run").current_dir(&folder).env_remove("DATABASE_URL");
        let output = prism.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };

    node.update(|chain| chain.mine(20));
    assert_eq!(run_to_the_head().await, "");
    node.update(|chain| chain.reorg(4, 9));
    assert_eq!(run_to_the_head().await, "test forked after block 16\n");

    let expected = Tables::expected(node.chain().blocks()).only(&["token_transfers"]);
    assert_eq!(server.state.lock().unwrap().consumer.tables().difference_from(&expected), None);
}
