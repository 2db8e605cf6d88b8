//! The example of a front end, from an origin of its own.

use std::fs;

use alloy_primitives::{Address, I256, U256, keccak256};
use axum::{Router, response::Html};
use prism_testkit::{SimChain, SimEvent, SimTx, Traffic};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    browser::Browser,
    project::{Project, node},
    support::{TestDatabase, manual::ROOT},
};

const POOL: Address = Address::repeat_byte(0x90);

/// A block in which `buyer` takes `amount` of the token out of the pool, at a price of `root`².
fn swap(chain: &mut SimChain, buyer: u8, amount: u64, root: u64) {
    let (to, amount) = (Address::repeat_byte(buyer), U256::from(amount));
    let signature = keccak256("Swap(address,address,int256,int256,uint160,uint128,int24)");
    let words =
        [(-I256::from_raw(amount)).into_raw(), amount, U256::from(root) << 96, amount, U256::ZERO];
    let events = vec![
        SimEvent::Erc20 { token: Traffic::token(0), from: POOL, to, amount },
        SimEvent::Other {
            address: POOL,
            topics: vec![signature, to.into_word(), to.into_word()],
            data: words.iter().flat_map(U256::to_be_bytes::<32>).collect(),
        },
    ];
    chain.mine_block(vec![SimTx { from: to, to: Some(POOL), events, ..SimTx::default() }]);
}

#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn it_runs_on_prism_alone_through_a_reorg() {
    let read = |file| fs::read_to_string(format!("{ROOT}/docs/examples/dashboard/{file}")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let page = Router::new().fallback(Html(read("index.html")));
    tokio::spawn(axum::serve(listener, page).into_future());
    let (db, node) = (TestDatabase::new().await, node(0).await);
    node.update(|chain| (1..=30).for_each(|at| swap(chain, 1, 10, 5 + at % 7)));
    let mut project = Project::new(&db);
    let config = read("prism.yaml").replace("api:", "api:\n  token: a+b/c");
    project.write("prism.yaml", config.replace("index: []", "index: []\n    poll_interval_ms: 20"));
    let variables = [
        ("PAGE_ORIGIN", origin.clone()),
        ("RPC_URL", node.url()),
        ("START_BLOCK", "0".into()),
        ("TOKEN_ADDRESS", Traffic::token(0).to_string()),
        ("POOL_ADDRESS", POOL.to_string()),
    ];
    project.environment.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    let prism = project.start("run");
    let browser =
        Browser::open(&format!("{origin}/?prism={}&access_token=a%2Bb/c", prism.api_url().await))
            .await;

    let address = |byte| format!("{:#x}", Address::repeat_byte(byte));
    let shows = async |holders: &[(u8, &str)],
                       (block, buyer, amount): (&str, u8, &str),
                       close: u64| {
        let cells = "(it) => [...it.cells].map((cell) => cell.textContent)";
        let holders =
            json!(Vec::from_iter(holders.iter().map(|(it, sum)| json!([address(*it), sum]))));
        let swap = json!([[block, address(buyer), format!("-{amount}"), amount]]);
        for (rows, expected) in [("#holders tr", holders), ("#swaps tr:first-child", swap)] {
            let shown =
                format!("JSON.stringify([...document.querySelectorAll('{rows}')].map({cells}))");
            browser.await_true(&format!("{shown} === '{expected}'")).await;
        }
        browser
            .await_true(&format!(
                "document.querySelector('#candles g')?.dataset.close === '{close}'"
            ))
            .await;
    };
    shows(&[(1, "300")], ("30", 1, "10"), 49).await;
    node.update(|chain| swap(chain, 2, 900, 12));
    shows(&[(2, "900"), (1, "300")], ("31", 2, "900"), 144).await;
    browser.photograph("dashboard").await;
    // The new branch has no event, so only the reorg's message can tell the page.
    node.update(|chain| {
        chain.traffic = Traffic::Empty;
        chain.reorg(2, 3);
    });
    shows(&[(1, "290")], ("29", 1, "10"), 36).await;
    node.update(|chain| swap(chain, 3, 5, 3));
    shows(&[(1, "290"), (3, "5")], ("33", 3, "5"), 9).await;
}
