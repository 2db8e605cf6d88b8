//! A real S3 server, which comes and goes.

use std::{collections::BTreeMap, path::Path};

use prism_testkit::SimTx;
use serde_json::{Value, json};
use tokio::process::Command;

use super::node;
use crate::{
    project::Project,
    servers::{Gate, Server, free_port},
    support::{TestDatabase, eventually, lake::files},
};

const KEY: &str = "AKIAPRISMTEST";
const SECRET: &str = "a-secret-that-no-log-has";

struct SeaweedFs {
    s3_port: u16,
    /// The URL of the bucket `chain`, on the server's own file interface.
    bucket: String,
    _server: Server,
}

impl SeaweedFs {
    async fn start(folder: &Path) -> Self {
        let keys = json!([{ "accessKey": KEY, "secretKey": SECRET }]);
        let identity = json!({ "name": "prism", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"] });
        std::fs::write(folder.join("s3.json"), json!({ "identities": [identity] }).to_string())
            .unwrap();
        let mut command = Command::new("weed");
        command.current_dir(folder).args([
            "server",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
        ]);
        command.args([
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
        ]);
        command.args([
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-master.electionTimeout=1s",
        ]);
        let [_, _, filer, s3_port] = ["master", "volume", "filer", "s3"].map(|part| {
            let port = free_port();
            command.args([
                format!("-{part}.port={port}"),
                format!("-{part}.port.grpc={}", free_port()),
            ]);
            port
        });
        let (_server, bucket) = (
            Server::start(&mut command, s3_port).await,
            format!("http://127.0.0.1:{filer}/buckets/chain"),
        );
        eventually("the bucket was made", async || {
            let made = reqwest::Client::new().post(format!("{bucket}/")).send().await;
            made.is_ok_and(|it| it.status().is_success())
        })
        .await;
        Self { s3_port, bucket, _server }
    }

    async fn files(&self, prefix: &str) -> BTreeMap<String, Vec<u8>> {
        let (client, mut found, mut paths) =
            (reqwest::Client::new(), BTreeMap::new(), vec![String::new()]);
        while let Some(path) = paths.pop() {
            let request = client.get(format!("{}/{prefix}{path}", self.bucket));
            let body = request
                .header("accept", "application/json")
                .send()
                .await
                .unwrap()
                .bytes()
                .await
                .unwrap();
            if path.ends_with(".parquet") {
                found.insert(path[1..].to_owned(), body.to_vec());
                continue;
            }
            let listing: Value = serde_json::from_slice(&body).unwrap();
            let entries = listing["Entries"].as_array().into_iter().flatten();
            paths.extend(entries.map(|it| {
                format!("{path}/{}", it["FullPath"].as_str().unwrap().rsplit('/').next().unwrap())
            }));
        }
        found
    }
}

#[tokio::test]
#[ignore = "needs SeaweedFS; `cargo xtask test` runs it"]
async fn a_bucket_gets_a_folders_files_through_an_outage() {
    let (folder, db, node) =
        (tempfile::tempdir().unwrap(), TestDatabase::new().await, node(30, 25).await);
    let server = SeaweedFs::start(folder.path()).await;
    let gate = Gate::to(server.s3_port).await;
    let export = "exports: { name: lake, url: 's3://chain/running', blocks_per_file: 10 }";
    let project = Project::following(&db, &node, "", export);
    let write_keys = |secret: &str| {
        let endpoint = format!("AWS_ENDPOINT_URL=http://127.0.0.1:{}", gate.port);
        project.write(
            ".env",
            format!("{endpoint}\nAWS_ACCESS_KEY_ID={KEY}\nAWS_SECRET_ACCESS_KEY={secret}"),
        );
    };
    write_keys("a-wrong-secret");
    let refused = project.run("check", 1).await.stdout();
    assert!(
        refused.contains("FAILED  lake: s3://chain/running") && refused.contains("403"),
        "{refused}"
    );
    write_keys(SECRET);
    let mut prism = project.start("run");
    db.await_head(&node.chain()).await;
    project.await_status("/exports/0/next_block", "20").await;

    gate.shut.send_replace(true);
    node.update(|chain| {
        // Their file is too large for one part.
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..5 {
            let mut large =
                chain.blocks().iter().flat_map(|it| &it.transactions).next().cloned().unwrap();
            large.input = std::iter::repeat_with(|| rng.u8(..)).take(2 << 20).collect();
            chain.mine_block(Vec::<SimTx>::from([large]));
        }
        chain.mine(20);
        chain.finalized = Some(50);
    });
    let mut shard =
        project.start("export --from 0 --to 49 --out s3://chain/direct --blocks-per-file 10");
    shard.await_log("waiting: s3://chain/direct").await;
    db.await_head(&node.chain()).await;
    let status = project.await_status("/exports/0/error", "s3://chain/running").await;
    assert_eq!(status["exports"][0]["lag"], 30);
    let held = project.run("prune --network test --before 30 --yes", 1).await;
    held.assert_logged("export `lake` has yet to write block 20");

    gate.shut.send_replace(false);
    let status = project.await_status("/exports/0/next_block", "50").await;
    assert_eq!(status["exports"][0]["error"], Value::Null);
    shard.exits_with(0).await;
    project.run("export --from 0 --to 49 --out local --blocks-per-file 10", 0).await;
    let local = files(&project.path().join("local"));
    assert!(local["transactions/chain_id=31337/30-39.parquet"].len() > 8 << 20);
    assert!(server.files("running").await == local && server.files("direct").await == local);
    project.run("verify --export lake", 0).await;

    node.update(|chain| chain.finalized = Some(25));
    project.run("rollback --network test --to 25 --yes", 0).await;
    project.await_status("/exports/0/next_block", "20").await;
    assert_eq!(server.files("running").await.len(), 10);
    prism.stop().await;
    assert!(
        [prism.log(), shard.log(), refused]
            .iter()
            .all(|it| !it.contains(SECRET) && !it.contains(KEY))
    );
}
