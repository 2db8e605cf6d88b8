use prism_testkit::{Effect, Fault};
use serde_json::json;

use super::{EVERY_TABLE, contents, contracts, difference, expected, node, project};
use crate::{
    project::Project,
    support::{
        eventually,
        lake::{files, ranges},
    },
};

#[tokio::test]
async fn shards_that_are_killed_at_random_give_the_files_of_one_clean_run() {
    const SHARDS: usize = 3;
    let (node, mut rng) = (node(130, 125).await, fastrand::Rng::with_seed(19));
    let project = project(&node, EVERY_TABLE, &contracts());
    let export = |out: &str| format!("export --from 0 --to 119 --blocks-per-file 4 --out {out}");
    project.run(&export("clean"), 0).await;
    assert_eq!(difference(&project, "clean", &expected(&node.chain(), 119)), None);
    let (clean, sharded) =
        (files(&project.path().join("clean")), || files(&project.path().join("sharded")));

    let start = |shard| project.start(&format!("{} --shard {shard}/{SHARDS}", export("sharded")));
    let (mut shards, mut kills) = (Vec::from_iter((0..SHARDS).map(start)), 0);
    while sharded().len() < clean.len() / 2 {
        let (victim, goal) = (rng.usize(..SHARDS), sharded().len() + rng.usize(1..8));
        eventually("more files appeared", async || sharded().len() >= goal.min(clean.len())).await;
        shards[victim].kill().await;
        let visible = sharded().into_iter().filter(|(path, _)| !path.contains("/."));
        visible.for_each(|(path, bytes)| assert!(clean[&path] == bytes, "{path} is not whole"));
        (shards[victim], kills) = (start(victim), kills + 1);
    }
    for shard in &mut shards {
        shard.exits_with(0).await;
    }
    assert!(kills > 0 && sharded().keys().eq(clean.keys()), "{:?}", sharded().keys());
    assert!(sharded() == clean);

    let before = node.requests();
    let again = project.run(&export("sharded"), 0).await.stdout();
    assert_eq!(
        again,
        format!("blocks 0 to 119: files written: 0, already there: {}\n", clean.len())
    );
    assert!(node.requests() - before <= 4);
}

#[tokio::test]
async fn only_whole_files_of_final_blocks_are_written() {
    let (node, project) = (node(60, 44).await, Project::without_database());
    let export = async |flags: &str, code| {
        project.run(&format!("export --rpc {} --out lake {flags}", node.url()), code).await
    };
    export("--from 5 --to 40", 2).await.assert_logged("give --from 0 --to 999");
    let partly = export("--from 5 --to 59 --blocks-per-file 10", 1).await;
    partly.assert_logged("blocks 5 to 9 fill no file of 10");
    partly.assert_logged(
        "the last final block is 44, so the files of 10 blocks from block 40 on have to wait",
    );
    let lake = contents(&project, "lake");
    assert_eq!(lake.ranges.len(), 5);
    assert!(lake.ranges.values().all(|it| *it == ranges(10, 39, 10)));

    export("--from 0 --blocks-per-file 20", 1).await.assert_logged("set the blocks per file to 10");
    project.write("lake/blocks/chain_id=31337/10-19 copy.parquet", "");
    export("--from 0 --blocks-per-file 10", 1).await.assert_logged("10-19 copy.parquet is no file");
    export("--from 0 --blocks-per-file 10 --shard 2/2", 2).await.assert_logged("I below N");
    project.write(
        "prism.yaml",
        format!("networks: {{ name: a, rpc: {} }}\n{}", node.url(), contracts()),
    );
    export("--from 10 --blocks-per-file 10", 1).await.assert_logged("`Pool` has a factory");
    let elsewhere = format!("export --rpc {} --from 0 --out s3://key:hunter2@bucket", node.url());
    assert!(!project.run(&elsewhere, 2).await.log().contains("hunter2"));
}

#[tokio::test]
async fn a_backend_on_a_dead_branch_or_a_tag_that_lies_gets_nothing_into_a_file() {
    for (settings, calls) in [(EVERY_TABLE, 150), ("index: []", 10)] {
        let node = node(49, 0).await;
        let dead = node.chain();
        node.update(|chain| {
            chain.reorg(25, 40);
            chain.finalized = Some(55);
        });
        let far = Effect::edit(|block| block["number"] = json!(1_000_000));
        node.inject(Fault::on("eth_getBlockByNumber", far).with_param("finalized").times(1));
        // It has every block that is asked for, but none of the headers that vouch for them.
        let is_for_rows = |params: &serde_json::Value| params[1] != false;
        node.inject(Fault::always(Effect::Backend(dead)).when(is_for_rows).times(calls));
        let project = project(&node, settings, &contracts());
        let export = project.run("export --from 0 --out lake --blocks-per-file 10", 0).await;
        export.assert_logged("waiting: ");

        let mut rows = expected(&node.chain(), 49);
        rows.0.retain(|table, _| settings == EVERY_TABLE || table.starts_with("events."));
        assert_eq!(difference(&project, "lake", &rows), None, "{settings}");
    }
}
