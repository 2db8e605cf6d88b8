//! Random contracts on a real node, whose own balances say what `native_transfers` has to hold.

use std::collections::BTreeSet;

use alloy_primitives::{I256, U256};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    dev_node::{ALICE, DevNode, deployment},
    project::{Prism, Project, node},
    support::{
        TestDatabase,
        provider::{Plan, Provider, Refusal},
    },
};

pub(crate) const TRACE_METHODS: [&str; 2] = ["debug_traceBlockByHash", "trace_block"];
const CONTRACTS: usize = 20;
const GAS: &str = "0x400000";

/// What the rows and the fees say that each address has gained.
const GAINS: &str = "SELECT json_object_agg('0x' || encode(address, 'hex'), gain::text) FROM (
    SELECT address, sum(gain) AS gain FROM (
        SELECT to_address, value FROM native_transfers
        UNION ALL SELECT from_address, -value FROM native_transfers
        UNION ALL SELECT from_address, -gas_used * effective_gas_price FROM transactions
        UNION ALL SELECT miner, t.gas_used * (effective_gas_price - base_fee_per_gas)
                  FROM transactions t JOIN blocks USING (block_number)
    ) changes (address, gain) GROUP BY address) sums";

pub(crate) struct Playground {
    node: DevNode,
    db: TestDatabase,
    project: Project,
    rng: Rng,
    /// Without `0x`. The first few have no code, and one of those is a precompile.
    accounts: Vec<String>,
    _provider: Provider,
    _prism: Prism,
}

impl Playground {
    /// prism follows `node` without the `missing` methods.
    pub(crate) async fn new(node: DevNode, missing: &[&'static str], seed: u64) -> Self {
        let refusal = Refusal::Call(200, -32601, "Method not found");
        let plan =
            Plan { missing: missing.iter().map(|it| (*it, refusal)).collect(), ..Plan::default() };
        let provider = Provider::start(format!("http://{}", node.address), plan, 0).await;
        let db = TestDatabase::new().await;
        let project = Project::new(&db);
        let settings = "start_block: 0, poll_interval_ms: 20, finality: 50, index: [transactions, native_transfers]";
        project.write(
            "prism.yaml",
            format!("networks: {{ name: a, rpc: {}, {settings} }}", provider.url),
        );
        let accounts = vec!["a1".repeat(20), "b2".repeat(20), format!("{:040x}", 4)];
        let (_prism, rng) = (project.start("run"), Rng::with_seed(seed));
        let mut playground = Self { node, db, project, rng, accounts, _provider: provider, _prism };
        for _ in 0..CONTRACTS {
            playground.deploy().await;
        }
        playground
    }

    fn account(&mut self) -> String {
        self.rng.choice(&self.accounts).unwrap().clone()
    }

    /// Code that may move ether, and leaves the stack as it was.
    fn action(&mut self) -> String {
        let (to, value, heir) = (self.account(), self.rng.u8(..4), &self.accounts[0]);
        match self.rng.u8(..10) {
            // CALL, CALLCODE and DELEGATECALL, with a quarter of the gas.
            0..5 => format!("5f5f5f5f60{value:02x}73{to}5a60021cf150"),
            5 => format!("5f5f5f5f60{value:02x}73{to}5a60021cf250"),
            6 | 7 => format!("5f5f5f5f73{to}5a60021cf450"),
            _ => {
                let constructors = ["00".into(), "5f5ffd".into(), format!("73{heir}ff")];
                let code: String = self.rng.choice(constructors).unwrap();
                // CREATE, or CREATE2 with the gas as its salt.
                let (salt, create) = if self.rng.bool() { ("", "f0") } else { ("5a", "f5") };
                let length = code.len() / 2;
                format!(
                    "{:02x}{code}5f52{salt}60{length:02x}60{:02x}60{value:02x}{create}50",
                    0x5f + length,
                    32 - length
                )
            }
        }
    }

    async fn deploy(&mut self) {
        let actions: String = (0..self.rng.u8(1..4)).map(|_| self.action()).collect();
        let end = match self.rng.u8(..10) {
            0 => "5f5ffd".into(),
            1 => "fe".into(),
            2 => format!("73{}ff", self.account()),
            // It leaves its balance to itself, which revm misreports.
            3 => "30ff".into(),
            _ => "00".into(),
        };
        let code = format!("0x{}", deployment("", &(actions + &end)));
        let receipt = self
            .node
            .send(json!({ "from": ALICE, "data": code, "value": "0x20", "gas": GAS }))
            .await;
        self.accounts.push(receipt["contractAddress"].as_str().unwrap()[2..].to_owned());
    }

    fn transaction(&mut self) -> Value {
        let (to, value) = (format!("0x{}", self.account()), format!("{:#x}", self.rng.u8(..3) * 9));
        json!({ "from": ALICE, "to": to, "value": value, "gas": GAS })
    }

    async fn play(&mut self, transactions: usize) {
        for _ in 0..transactions {
            let transaction = self.transaction();
            self.node.send(transaction).await;
        }
        self.node.await_indexed(&self.db).await;
    }

    pub(crate) async fn play_through_a_revert(&mut self) {
        self.play(30).await;
        let snapshot = self.node.call("evm_snapshot", json!([])).await;
        self.play(8).await;
        self.node.call("evm_revert", json!([snapshot])).await;
        self.play(12).await;
        assert_eq!(self.db.text("SELECT sum(depth) FROM reorgs").await, "8");
    }

    /// Returns the causes that the rows have.
    pub(crate) async fn assert_balances(&self) -> String {
        let gains: Value = self.db.text(GAINS).await.parse().unwrap();
        let known = self.accounts.iter().map(|account| format!("0x{account}"));
        for account in BTreeSet::from_iter(known.chain(gains.as_object().unwrap().keys().cloned()))
        {
            let balance = async |block| {
                let balance = self.node.call("eth_getBalance", json!([account, block])).await;
                I256::from_raw(balance.as_str().unwrap().parse::<U256>().unwrap())
            };
            let gain = balance("latest").await - balance("0x0").await;
            assert_eq!(gains[&account].as_str().unwrap_or("0"), gain.to_string(), "{account}");
        }
        self.project.run("verify", 0).await;
        self.db.text("SELECT string_agg(DISTINCT cause, ' ') FROM native_transfers").await
    }
}

#[tokio::test]
#[ignore = "needs anvil; `cargo xtask test` runs it"]
async fn on_anvil_every_balance_adds_up_in_both_formats_and_through_reorgs() {
    let seeds = std::env::var("PRISM_BALANCE_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    let mut causes = BTreeSet::new();
    for seed in 0..seeds {
        let mut rows = BTreeSet::new();
        for missing in TRACE_METHODS {
            eprintln!("seed {seed}, without {missing}");
            let mut playground = Playground::new(DevNode::anvil().await, &[missing], seed).await;
            playground.play_through_a_revert().await;
            let replacements = [0, 0, 0, 2].map(|block| json!([playground.transaction(), block]));
            playground.node.call("anvil_reorg", json!([3, replacements])).await;
            playground.play(2).await;
            causes.extend(playground.assert_balances().await.split(' ').map(str::to_owned));
            let all = "SELECT string_agg((block_number, tx_index, transfer_index, cause, from_address, to_address, value)::text, ''
                       ORDER BY block_number, tx_index, transfer_index) FROM native_transfers";
            rows.insert(playground.db.text(all).await);
        }
        assert_eq!(rows.len(), 1, "the formats give different rows");
    }
    assert_eq!(Vec::from_iter(causes), ["call", "create", "selfdestruct", "transaction"]);
}

#[tokio::test]
async fn check_names_both_methods_where_there_are_no_traces_and_warns_of_what_they_miss() {
    let (db, node) = (TestDatabase::new().await, node(5).await);
    let project = Project::following(&db, &node, "index: [native_transfers]", "");
    let said = project.run("check", 1).await.stdout();
    assert!(TRACE_METHODS.iter().all(|method| said.contains(method)), "{said}");

    node.update(|chain| (chain.chain_id, chain.has_traces) = (42220, true));
    let warning = "`native_transfers` misses transfers through the CELO token";
    assert!(project.run("check", 0).await.stdout().contains(warning));
    let prism = project.start("run");
    prism.await_log(warning).await;
    db.await_head(&node.chain()).await;
    db.execute("DELETE FROM native_transfers WHERE cause = 'transaction'").await;
    assert!(project.run("verify", 1).await.stdout().contains("differs in native_transfers"));
}
