//! The fifth promise: if some requests would yield the data, prism finds them, and spends few.

mod check;
mod job;
mod oversized;

use std::future::ready;

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use job::{Job, blocks, chain, gets_there};
use prism_testkit::Traffic;

use crate::support::provider::{BLOCK_RECEIPTS, LOGS, ONE_RECEIPT, Plan, Refusal};

/// Most of a run is spent waiting on a rate limit, so several go at once.
const AT_ONCE: usize = 4;
const NO_METHOD: Refusal = Refusal::Call(200, -32601, "the method does not exist");

/// Each on a thread of its own, since dropping a test's database blocks until no other is connecting.
async fn all(runs: impl IntoIterator<Item = impl Future<Output = ()> + Send + 'static>) {
    let runtime = tokio::runtime::Handle::current();
    let spawn = |run| {
        let runtime = runtime.clone();
        tokio::task::spawn_blocking(move || runtime.block_on(run))
    };
    let outcomes = stream::iter(runs).map(spawn).buffer_unordered(AT_ONCE);
    assert_eq!(outcomes.filter(|it| ready(it.is_err())).count().await, 0, "runs that failed");
}

#[tokio::test(flavor = "multi_thread")]
async fn any_provider_that_can_yield_the_data_does() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = match number("PRISM_PROVIDER_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("PRISM_PROVIDER_SEEDS").unwrap_or(8),
    };
    let run = |seed| async move {
        let mut rng = Rng::with_seed(seed);
        let listed = Job::Listed(rng.choice([1, 31, 200, 1_200]).unwrap());
        let job =
            rng.choice([Job::WholeBlocks, listed, listed, Job::Anyone, Job::Children]).unwrap();
        let length = if matches!(job, Job::WholeBlocks) { 100 } else { 400 };
        let chain = chain(seed, length);
        // A reorg may bring a block that has too many logs, so there has to be a way to read one.
        let can_yield = |plan: &Plan| {
            job.fewest_calls(plan, &blocks(&chain, 0..=length)).is_some()
                && (plan.logs_in_an_answer.is_none_or(|(most, _)| most >= 20)
                    || Job::WholeBlocks.fewest_calls(plan, &blocks(&chain, 1..=1)).is_some())
        };
        let plan = std::iter::repeat_with(|| Plan::any(&mut rng)).find(can_yield).unwrap();
        gets_there(job, plan, chain, rng.u64(1..=15), &format!("PRISM_PROVIDER_SEED={seed}")).await;
    };
    all(seeds.map(run)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_block_with_more_receipts_than_a_seconds_calls_is_finished() {
    let per_item = (25, Refusal::Call(200, 429, "exceeded its compute units per second capacity"));
    let whole = (15, Refusal::Request(429, -32007, "15/second request limit reached", None));
    let told = (50, Refusal::Request(429, 429, "", Some(3)));
    let run = |rate| async move {
        let mut chain = chain(1, 0);
        chain.traffic = Traffic::Mainnet;
        chain.mine(1);
        chain.traffic = Traffic::Varied;
        chain.mine(3);
        let missing = vec![(BLOCK_RECEIPTS, NO_METHOD)];
        let plan = Plan { calls_a_second: Some(rate), missing, ..Plan::default() };
        gets_there(Job::WholeBlocks, plan, chain, 3, "rate").await;
    };
    all([per_item, whole, told].map(run)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_refusals_of_real_providers_are_got_around() {
    let none = Plan::default;
    let logs = |refusal| Plan { logs_in_an_answer: Some((50, refusal)), ..none() };
    let range = |refusal| Plan { blocks_in_a_range: Some((40, refusal)), ..none() };
    let address = Refusal::Call(200, -32701, "Please specify an address in your request");
    let too_many = Refusal::Call(200, -32602, "too many addresses");
    let bsc = (LOGS, Refusal::Call(200, -32005, "limit exceeded"));
    let no_receipts = vec![(BLOCK_RECEIPTS, NO_METHOD), (ONE_RECEIPT, NO_METHOD)];
    let cases = [
        (Job::Anyone, logs(Refusal::Call(200, -32005, "Too many logs"))),
        (Job::Anyone, logs(Refusal::Call(503, -32016, "eth_getLogs request was canceled"))),
        (Job::Listed(1), range(Refusal::Page(502))),
        (Job::Listed(1), range(Refusal::Request(503, -32000, "", Some(1)))),
        (Job::Listed(1), range(Refusal::Page(504))),
        (Job::Listed(1_200), Plan { demands_an_address: Some(address), ..none() }),
        (Job::Listed(31), Plan { addresses_in_a_filter: Some((30, too_many)), ..none() }),
        (Job::Listed(1), Plan { missing: vec![bsc], ..none() }),
        (Job::Listed(1), Plan { missing: no_receipts, ..none() }),
        (Job::WholeBlocks, Plan { bad_luck: Some((0.15, Refusal::Null)), ..none() }),
    ];
    let run = |(job, plan)| gets_there(job, plan, chain(1, 400), 3, "real");
    all(cases.map(run)).await;
}
