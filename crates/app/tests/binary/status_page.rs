//! The status page and its two neighbours, in a browser.

use std::time::Duration;

use nix::sys::signal::Signal;
use prism_testkit::{Effect, Fault, SimChain, SimNode, Tables};
use serde_json::Value;

use crate::{
    browser::Browser,
    project::{Project, node},
    served::{CONTRACT, Served, TOKEN},
    servers::free_port,
    support::TestDatabase,
};

const NINE_DIGITS: u64 = 412_345_600;

async fn open(served: &Served) -> Browser {
    let browser = Browser::open(&served.url).await;
    browser.submit("#login", TOKEN).await;
    browser.await_text(".state", "following").await;
    browser
}

async fn long_chain(length: u64) -> SimNode {
    let mut chain = SimChain::starting_at(1, NINE_DIGITS);
    chain.mine(length);
    SimNode::start(chain).await.unwrap()
}

#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn it_shows_reorgs_as_they_happen_and_leads_to_the_older_ones() {
    let start = format!("start_block: {NINE_DIGITS}");
    let served = Served::on(long_chain(40).await, &start, CONTRACT).await;
    let browser = open(&served).await;
    browser.await_text(".reorgs", "None so far").await;
    served.node.update(|chain| chain.reorg(3, 4));
    browser.await_true("document.querySelectorAll('.orphan').length === 3").await;
    browser.await_text(".reorgs", "3 blocks after 412,345,637").await;
    browser.await_text(".finality", "412,345,629").await;
    assert_eq!(browser.run("return document.querySelector('.older').hidden").await, true);

    for _ in 0..7 {
        served.node.update(|chain| chain.reorg(1, 1));
        served.await_head().await;
    }
    browser.await_text(".older", "older reorgs").await;
    browser.submit(".lookup", "412,345,638").await;
    browser.await_text(".found", "Block 412,345,638 has").await;
    browser.photograph("status").await;
    browser.click(".older").await;
    browser.await_true("document.querySelectorAll('.reorgs li').length === 8 && document.querySelector('.older').hidden").await;

    served.node.inject(Fault::always(Effect::error(-1, "<img id=planted src=x>")));
    browser.await_text(".reason", "<img id=planted").await;
    assert_eq!(browser.run("return document.querySelector('#planted')").await, Value::Null);
}

#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn it_says_that_it_is_out_of_date_while_prism_is_frozen_or_dead_and_recovers() {
    let mut served = Served::start(5, "").await;
    let listen = format!("api: {{ listen: '127.0.0.1:{}',", free_port());
    served.reconfigure("api: {", &listen).await;
    served.url = format!("http://{}", listen.split('\'').nth(1).unwrap());
    let browser = open(&served).await;
    let is_out_of_date = async || {
        browser.await_text("#connection", "out of date").await;
        browser.await_text(".state", "unknown").await;
    };
    let has_recovered = async || {
        browser.await_text(".state", "following").await;
        browser.await_true("!document.querySelector('#connection').checkVisibility()").await;
    };
    served.prism.signal(Signal::SIGSTOP);
    is_out_of_date().await;
    browser.photograph("out-of-date").await;
    served.prism.signal(Signal::SIGCONT);
    has_recovered().await;
    served.prism.kill().await;
    is_out_of_date().await;
    served.prism = served.project.start("run");
    has_recovered().await;
}

#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn it_warns_of_a_head_that_stands_still_with_its_age() {
    // The simulated chain's blocks are from January 2026.
    let served = Served::start(20, "").await;
    let browser = open(&served).await;
    browser.await_text(".standstill", "stands still at 20").await;
    browser.await_text(".standstill", "days old").await;
    browser.await_true("document.querySelector('.state').matches('.warn')").await;
    served.node.update(|chain| chain.mine(1));
    browser.await_true("document.querySelector('.state.good') !== null && document.querySelector('.standstill').hidden").await;
    browser.run("views.get('test').headMovedAt -= 600000").await;
    browser.await_text(".standstill", "stands still at 21").await;
}

#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn it_looks_up_hashes_addresses_and_blocks_and_keeps_the_result_true() {
    let served = Served::start(30, CONTRACT).await;
    let (browser, chain) = (open(&served).await, served.node.chain());
    let tables = Tables::expected(chain.blocks());
    let transfer = tables.rows("token_transfers").filter(|row| row["standard"] == "erc20");
    let transfer = transfer.max_by_key(|row| row["block_number"].parse::<u64>().unwrap()).unwrap();
    for (text, title) in [
        (transfer["to_address"].to_uppercase(), "events/Coin/Transfer by to"),
        (transfer["block_number"].clone(), "token-transfers"),
    ] {
        browser.submit(".lookup", "nonsense").await;
        browser.await_text(".found", "Give a transaction's hash").await;
        browser.submit(".lookup", &text).await;
        browser.await_text(".found", title).await;
        browser.await_text(".found", &transfer["tx_hash"]).await;
    }

    browser.submit(".lookup", &transfer["tx_hash"]).await;
    browser.await_text(".found", &format!("Succeeded in block {}", transfer["block_number"])).await;
    browser.run("getSelection().selectAllChildren(document.querySelector('.found'))").await;
    served.node.update(|chain| chain.reorg(8, 9));
    browser.await_text(".found", "epoch 1 removed this transaction").await;
}

#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn selected_text_stays_selected_while_the_rest_goes_on() {
    let served = Served::start(30, "").await;
    let browser = open(&served).await;
    for (at, selector) in
        [".figures dd", ".coverage li", ".endpoints li", ".chain-id"].iter().enumerate()
    {
        let select = format!(
            "getSelection().selectAllChildren(document.querySelector('{selector}')); return `${{getSelection()}}`"
        );
        let selected = browser.run(&select).await;
        assert_ne!(selected, "");
        served.node.update(|chain| chain.mine(1));
        browser.await_text(".finality", &format!("up to {}", 19 + at)).await;
        assert_eq!(browser.run("return `${getSelection()}`").await, selected);
    }
    browser.await_text(".figures dd", "34").await;
}

#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn a_token_in_any_letters_is_right_or_wrong_and_opens_the_documentation_and_the_explorer() {
    let served = Served::start(5, CONTRACT).await;
    served.reconfigure(TOKEN, "ключ-é").await;
    let browser = Browser::open(&served.url).await;
    browser.submit("#login", "пароль").await;
    browser.await_text("#connection", "wrong token").await;
    browser.submit("#login", "ключ-é").await;
    browser.await_text(".state", "following").await;

    browser.click("a[href=docs]").await;
    browser.await_text("#routes", "/api/v1/{network}/events/Coin/Transfer").await;
    browser.click("details:nth-child(7) summary").await;
    browser.photograph("docs").await;
    browser.click("a[href=graphql]").await;
    browser.await_text("#tables", "coinTransfer").await;
    browser.click("#tables button").await;
    browser.await_text("#answer", &served.node.chain().head().hash.to_string()).await;
    browser.photograph("explorer").await;
    browser.submit("#request", "{ nothing }").await;
    browser.await_text("#answer", "does not have a field `nothing`").await;
}

#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn a_backfill_makes_progress_towards_its_end_block() {
    let (db, node) = (TestDatabase::new().await, node(3_000).await);
    node.inject(Fault::on("eth_getBlockReceipts", Effect::Delay(Duration::from_millis(200))));
    let is_late = |params: &Value| params[0] == "0x384";
    node.inject(Fault::on("eth_getBlockByNumber", Effect::Hang).when(is_late));
    let project = Project::following(&db, &node, "end_block: 1000", "");
    let prism = project.start("run");
    let browser = Browser::open(&prism.api_url().await).await;
    browser.await_text(".backfill span", "to go to 1,000").await;
    assert_eq!(browser.run("return document.querySelector('progress').max").await, 1_000);
}

#[cfg(feature = "csv")]
#[tokio::test]
#[ignore = "needs Chromium and its driver; `cargo xtask test` runs it"]
async fn a_stream_that_has_left_the_config_is_marked_and_has_no_lag() {
    let stream = "streams: { name: deposits, type: csv, path: out }";
    let mut served = Served::start(5, stream).await;
    let browser = open(&served).await;
    browser.await_text(".streams", "0 blocks behind").await;
    served.reconfigure(stream, "").await;
    served.node.update(|chain| chain.mine(3));
    served.await_head().await;
    browser.await_text(".streams", "removed from the config").await;
    assert_eq!(served.metric("stream_lag_blocks").await, 0.0);
    served.prism.stop().await;
    let status = served.project.run("status", 0).await.stdout();
    assert!(status.contains("(instant): sent up to 5, removed from the config\n"), "{status}");
}
