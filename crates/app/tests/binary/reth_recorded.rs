//! The frames of a real reth node, from the folder `reth` beside `PRISM_RECORDED_CHAINS`.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use flate2::read::GzDecoder;
use futures_util::{SinkExt, StreamExt};
use prism_domain::ports::{Signal, SignalSource};
use prism_infra_reth::RethSignals;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::{WebSocketStream, accept_async, tungstenite::Message};

use crate::{
    project::{Project, node},
    support::{DEFAULT_TABLES, PATIENCE, TestDatabase},
};

/// A server that answers as the node did.
struct Recording {
    listener: TcpListener,
    reply: Value,
    notifications: Vec<String>,
}

impl Recording {
    async fn load() -> Self {
        let chains = std::env::var("PRISM_RECORDED_CHAINS")
            .expect("PRISM_RECORDED_CHAINS names the folder of cases");
        let path = Path::new(&chains).with_file_name("reth/notifications.jsonl.gz");
        let file = File::open(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let mut frames = BufReader::new(GzDecoder::new(file)).lines().map(Result::unwrap);
        Self {
            listener: TcpListener::bind("127.0.0.1:0").await.unwrap(),
            reply: frames.next().unwrap().parse().unwrap(),
            notifications: frames.collect(),
        }
    }

    fn url(&self) -> String {
        format!("ws://{}", self.listener.local_addr().unwrap())
    }

    async fn subscriber(&self) -> WebSocketStream<TcpStream> {
        let client = tokio::time::timeout(PATIENCE, self.listener.accept()).await.unwrap();
        let mut socket = accept_async(client.unwrap().0).await.unwrap();
        let call = socket.next().await.unwrap().unwrap();
        let call: Value = call.to_text().unwrap().parse().unwrap();
        assert_eq!(call["method"], "reth_subscribeChainNotifications");
        let mut reply = self.reply.clone();
        reply["id"] = call["id"].clone();
        socket.send(Message::text(reply.to_string())).await.unwrap();
        socket
    }
}

#[tokio::test]
#[ignore = "needs PRISM_RECORDED_CHAINS; `cargo xtask test` runs it"]
async fn each_commit_is_a_new_head_and_each_reorg_names_its_first_orphan() {
    let recording = Recording::load().await;
    let replay = async {
        let mut socket = recording.subscriber().await;
        for frame in &recording.notifications {
            socket.send(Message::text(frame)).await.unwrap();
        }
        socket.close(None).await.unwrap();
    };
    let (source, (sender, heard)) =
        (RethSignals::new(recording.url().parse().unwrap()), std::sync::mpsc::channel());
    let emit = |signal| sender.send(signal).unwrap();
    tokio::join!(source.listen(&emit), replay);

    let reorg = |first_orphaned| vec![Signal::RethReorg { first_orphaned }];
    let commits = |count| vec![Signal::NewHead; count];
    let expected = [commits(3), reorg(3), commits(5), reorg(6), commits(3)].concat();
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), expected);
}

/// The simulated chain takes the shape that each frame describes, and prism never polls.
#[tokio::test]
#[ignore = "needs PRISM_RECORDED_CHAINS; `cargo xtask test` runs it"]
async fn the_frames_alone_lead_prism_through_both_reorgs() {
    let (db, node, recording) = (TestDatabase::new().await, node(0).await, Recording::load().await);
    let settings = format!("poll_interval_ms: 3600000, reth: '{}'", recording.url());
    let project = Project::following(&db, &node, &settings, "");
    let _prism = project.start("run");
    let mut socket = recording.subscriber().await;
    db.await_head(&node.chain()).await;
    for frame in &recording.notifications {
        let result = frame.parse::<Value>().unwrap()["params"]["result"].take();
        let change = result.get("Reorg").unwrap_or(&result["Commit"]);
        let length =
            |side: &str| change[side]["blocks"].as_object().map_or(0, |it| it.len() as u64);
        node.update(|chain| chain.reorg(length("old"), length("new")));
        socket.send(Message::text(frame)).await.unwrap();
        db.await_head(&node.chain()).await;
    }
    assert_eq!(db.reorgs().await, "reth:2+1 reth:5+3");
    db.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
}
