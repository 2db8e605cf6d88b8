//! What the simulated contracts do within a transaction, and how `callTracer` shows it.

use prism_domain::{Address, Bytes, U256};
use serde_json::{Value, json};

use super::{SimBlock, SimEvent, SimTx, Traffic};

/// Ether that a transaction's recipient sends on.
pub(crate) struct Payout {
    pub to: Address,
    pub value: U256,
    /// Whether a call around it reverts.
    pub is_undone: bool,
}

impl SimTx {
    /// The account whose code it runs.
    pub(crate) fn callee(&self) -> Address {
        self.to.unwrap_or_else(|| self.from.create(self.nonce))
    }

    /// The last byte of its input decides.
    pub(crate) fn payout(&self) -> Option<Payout> {
        let byte = u64::from(*self.input.last().filter(|byte| **byte % 3 > 0)?);
        let (to, value) = (Traffic::account(byte % 40), U256::from(byte));
        Some(Payout { to, value, is_undone: byte % 3 == 2 })
    }
}

impl SimBlock {
    pub(crate) fn trace_json(&self) -> &str {
        self.trace_json.get_or_init(|| {
            let items = self.transactions.iter().zip(&self.tx_hashes);
            let items = items.map(|(tx, hash)| json!({ "txHash": hash, "result": root(tx) }));
            Value::from_iter(items).to_string()
        })
    }
}

fn frame(
    kind: &str,
    from: Address,
    to: Address,
    value: U256,
    input: &Bytes,
    calls: Vec<Value>,
) -> Value {
    let mut frame = json!({
        "type": kind, "from": from, "to": to, "value": value, "input": input,
        "gas": "0x7a120", "gasUsed": "0x5208",
    });
    if !calls.is_empty() {
        frame["calls"] = calls.into();
    }
    frame
}

fn reverted(mut frame: Value) -> Value {
    frame["error"] = "execution reverted".into();
    frame
}

/// Through a proxy that first asks a registry, which makes a trace as large as a real one.
fn emission(caller: Address, event: &SimEvent) -> Value {
    let (emitter, code, input) = (event.log().address, Traffic::FACTORY, Bytes::from([1; 100]));
    let call = |kind, from, to, calls| frame(kind, from, to, U256::ZERO, &input, calls);
    let inner = ["STATICCALL", "DELEGATECALL"].map(|kind| call(kind, emitter, code, Vec::new()));
    call("CALL", caller, emitter, inner.into())
}

fn root(tx: &SimTx) -> Value {
    let (callee, none) = (tx.callee(), Bytes::new());
    let mut calls = Vec::from_iter(tx.events.iter().map(|event| emission(callee, event)));
    calls.extend(tx.payout().map(|Payout { to, value, is_undone }| {
        let payment = frame("CALL", callee, to, value, &none, Vec::new());
        let library =
            frame("DELEGATECALL", callee, Traffic::FACTORY, tx.value, &none, vec![payment]);
        if is_undone { reverted(library) } else { library }
    }));
    let kind = if tx.to.is_some() { "CALL" } else { "CREATE" };
    let root = frame(kind, tx.from, callee, tx.value, &tx.input, calls);
    if tx.failed { reverted(root) } else { root }
}
