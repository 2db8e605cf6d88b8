//! HTTPS and WSS to a node.

use super::{HOST, MISNAMED, UNTRUSTED, front::Front, impostors, system_authority};
use crate::{
    project::{Project, node},
    support::{DEFAULT_TABLES, TestDatabase, eventually},
};

#[tokio::test]
async fn https_brings_the_blocks_and_wss_the_news_of_them() {
    for socket in ["ws", "reth"] {
        let (db, node) = (TestDatabase::new().await, node(5).await);
        let mut project = Project::new(&db);
        let identity = system_authority(&mut project).certify(HOST);
        let https = Front::start(&identity, Some(&node.url())).await;
        let wss = Front::start(&identity, Some(&node.ws_url())).await;
        project.write(
            "prism.yaml",
            format!(
                "networks: {{ name: test, start_block: 0, poll_interval_ms: 3600000, \
                 rpc: 'https://{}', {socket}: 'wss://{}' }}",
                https.address, wss.address
            ),
        );
        let _prism = project.start("run");
        eventually("prism subscribed", async || node.subscriptions() > 0).await;
        db.await_head(&node.chain()).await;
        node.update(|chain| chain.reorg(1, 2));
        db.await_head(&node.chain()).await;
        db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
    }
}

#[tokio::test]
async fn an_impostor_is_sent_nothing_and_the_log_says_why() {
    let (db, node) = (TestDatabase::new().await, node(1).await);
    let mut project = Project::new(&db);
    let impostors = impostors(&system_authority(&mut project));
    for (identity, reason) in impostors.iter().zip([UNTRUSTED, MISNAMED]) {
        let front = Front::start(identity, None).await;
        for urls in [
            format!("rpc: 'https://{}'", front.address),
            format!("rpc: '{}', ws: 'wss://{}'", node.url(), front.address),
        ] {
            project.write("prism.yaml", format!("networks: {{ name: test, {urls} }}"));
            let mut prism = project.start("run");
            prism.await_log(reason).await;
            prism.stop().await;
        }
        assert!(!front.was_trusted());
    }
}
