//! Replies that would fill the memory.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::job::Job;
use crate::{
    project::{Project, node},
    support::{DEFAULT_TABLES, TestDatabase},
};

#[tokio::test(flavor = "multi_thread")]
async fn huge_replies_to_all_requests_share_one_budget() {
    let (db, node) = (TestDatabase::new().await, node(40).await);
    let (is_mad, honest) = (Arc::new(AtomicBool::new(true)), node.url());
    let client = reqwest::Client::builder().tls_certs_only([]).build().unwrap();
    let (mad, megabyte) = (is_mad.clone(), Bytes::from(vec![b' '; 1_000_000]));
    let answer = async move |Json(call): Json<Value>| {
        if call["params"][1] == true && mad.load(Relaxed) {
            // With no length announced, as when a reply is compressed.
            let parts = std::iter::repeat_n(megabyte, 200).map(Ok::<_, axum::Error>);
            return Body::from_stream(futures_util::stream::iter(parts));
        }
        client.post(honest).json(&call).send().await.unwrap().bytes().await.unwrap().into()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (project, url) = (Project::new(&db), format!("http://{}", listener.local_addr().unwrap()));
    let server = axum::serve(listener, Router::new().fallback(answer)).into_future();
    let _server = AbortOnDropHandle::new(tokio::spawn(server));

    project.write("prism.yaml", Job::WholeBlocks.config(&url, "request_timeout_ms: 20000"));
    let prism = project.start("run");
    prism.await_log("the reply is over 128 MiB").await;
    is_mad.store(false, Relaxed);
    db.await_head(&node.chain()).await;
    db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
    println!("{} kB at most", prism.peak_kilobytes());
    assert!(prism.peak_kilobytes() < 512_000, "{} kB", prism.peak_kilobytes());
}
