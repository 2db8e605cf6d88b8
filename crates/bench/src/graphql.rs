//! How quickly GraphQL answers an indexed page with a relation.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    Error, Result,
    api::{REQUESTS, sample, serve},
    derived::BALANCES,
    rig::{Rig, quantile},
};

/// These requests open the pool's connections, and are not counted.
const WARM_UP: usize = 20;
const TRANSFER: &str = "nodes { blockNumber amount finalized transaction { fromAddress } } pageInfo { hasNextPage endCursor }";

pub(crate) async fn measure(rig: &mut Rig, blocks: u64) -> Result {
    rig.reset().await?;
    rig.index(blocks, "", BALANCES).await?;
    let (_prism, url) = serve(rig, "read_tokens: false", BALANCES).await?;
    rig.query("prism", "ANALYZE").await?;
    let tokens = sample(rig, "token_address", "token_transfers").await?;
    let holders = sample(rig, "to_address", "token_transfers").await?;
    let transfers = |filter: &str| format!("tokenTransfers(where: {filter}) {{ {TRANSFER} }}");
    let top_holders = "balances(where: { tokenAddress: { eq: $it } }, orderBy: [{ balance: DESC }]) { nodes { holder balance token { symbol } } }";
    let client = reqwest::Client::new();
    for (what, field, values) in [
        ("a token's transfers", transfers("{ tokenAddress: { eq: $it } }"), &tokens),
        (
            "an address's transfers, either way",
            transfers("{ or: [{ fromAddress: { eq: $it } }, { toAddress: { eq: $it } }] }"),
            &holders,
        ),
        ("a token's top holders", top_holders.to_owned(), &tokens),
    ] {
        let (query, mut times) = (format!("query($it: String!) {{ page: {field} }}"), Vec::new());
        for value in values.iter().cycle().take(WARM_UP + REQUESTS) {
            let body = json!({ "query": query, "variables": { "it": value } });
            let (request, started) =
                (client.post(format!("{url}/graphql")).json(&body), Instant::now());
            let bytes = request.send().await?.bytes().await?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
            let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            if !answer["data"]["page"]["nodes"].is_array() {
                return Err(Error::Failed(format!("{what}: {answer}")));
            }
        }
        let [p50, p99] = [0.5, 0.99].map(|at| quantile(times[WARM_UP..].to_vec(), at));
        println!("GraphQL, {what}, 100 rows with a relation: p50 {p50:.1} ms, p99 {p99:.1} ms");
    }
    Ok(())
}
