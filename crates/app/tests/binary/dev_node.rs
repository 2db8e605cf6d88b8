//! A real development node, and contracts to run on it.

use std::process::Stdio;

use alloy_primitives::{Address, hex, keccak256};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::{TestDatabase, eventually};

pub(crate) const ALICE: &str = "0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266";
pub(crate) const BOB: &str = "0x70997970c51812dc3a010c7d01b50e0d17dc79c8";

/// Code that runs `constructor`, and then deploys `runtime`.
pub(crate) fn deployment(constructor: &str, runtime: &str) -> String {
    let (length, offset) = (runtime.len() / 2, constructor.len() / 2 + 9);
    // CODECOPY the runtime to memory, and RETURN it.
    format!("{constructor}60{length:02x}8060{offset:02x}5f395ff3{runtime}")
}

/// A token with ERC-20's `transfer` and `balanceOf`, whose 1,000 units start with whoever sent the transaction.
pub(crate) fn token() -> String {
    let topic = hex::encode(keccak256("Transfer(address,address,uint256)"));
    let runtime = [
        "36602414605157",       // with one argument, jump to `balanceOf`
        "602435",               // amount = the second argument
        "80335410604d57",       // if balance[caller] < amount, jump to the revert
        "803354033355",         // balance[caller] -= amount
        "80600435540160043555", // balance[to] += amount
        "5f52600435337f",       // emit Transfer(caller, to, amount)
        &topic,
        "60205fa300",
        "5b5f5ffd",               // revert
        "5b600435545f5260205ff3", // return balance[the first argument]
    ];
    deployment("6103e83255", &runtime.concat())
}

pub(crate) fn transfer(token: &str, to: &str, amount: u64) -> Value {
    let data = format!("0xa9059cbb{:x}{amount:064x}", to.parse::<Address>().unwrap().into_word());
    json!({ "from": ALICE, "to": token, "data": data, "gas": "0x100000" })
}

pub(crate) struct DevNode {
    pub address: String,
    _process: Child,
}

impl DevNode {
    pub(crate) async fn anvil() -> Self {
        Self::anvil_as(31337).await
    }

    pub(crate) async fn anvil_as(chain_id: u64) -> Self {
        let mut command = Command::new("anvil");
        command.args(["--chain-id", &chain_id.to_string()]);
        Self::start(command.args(["--host", "127.0.0.1", "--port", "0"]), "Listening on ").await
    }

    /// Runs `command`, which prints its address after `announcement`.
    pub(crate) async fn start(command: &mut Command, announcement: &str) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = loop {
            let line = lines.next_line().await.unwrap().expect("the node ended before it listened");
            if let Some((_, address)) = line.split_once(announcement) {
                break address.split('/').next().unwrap().to_owned();
            }
        };
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        Self { address, _process: process }
    }

    pub(crate) async fn call(&self, method: &str, params: Value) -> Value {
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let request = reqwest::Client::new().post(format!("http://{}", self.address)).json(&call);
        let mut reply: Value = request.send().await.unwrap().json().await.unwrap();
        assert_eq!(reply["error"], Value::Null, "{method}");
        reply["result"].take()
    }

    /// Mines a transaction, and returns its receipt.
    pub(crate) async fn send(&self, transaction: Value) -> Value {
        let hash = self.call("eth_sendTransaction", json!([transaction])).await;
        let mut receipt = Value::Null;
        eventually("the node mined it", async || {
            receipt = self.call("eth_getTransactionReceipt", json!([hash])).await;
            !receipt.is_null()
        })
        .await;
        receipt
    }

    pub(crate) async fn deploy(&self, code: String) -> String {
        let receipt = self.send(json!({ "from": ALICE, "data": format!("0x{code}") })).await;
        receipt["contractAddress"].as_str().unwrap().to_owned()
    }

    pub(crate) async fn await_indexed(&self, db: &TestDatabase) {
        let head = self.call("eth_getBlockByNumber", json!(["latest", false])).await;
        db.await_text(
            "SELECT '0x' || encode(tip_hash, 'hex') FROM networks",
            head["hash"].as_str().unwrap(),
        )
        .await;
    }
}
