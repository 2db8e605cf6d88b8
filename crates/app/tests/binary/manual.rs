//! The commands in the README and the manual work.

use std::{fs, os::unix::fs::symlink, path::Path};

use prism_testkit::{SimChain, SimNode};
use serde_json::Value;
use tokio::process::Command;

use crate::{
    project::Project,
    support::{
        DEFAULT_TABLES, TestDatabase,
        manual::{ROOT, commands},
    },
};

/// What `line` prints in a shell that has this prism on its PATH.
async fn shell(line: &str, folder: &Path, environment: &[(&str, &str)]) -> String {
    let bin = Path::new(env!("CARGO_BIN_EXE_prism")).parent().unwrap().display();
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", line])
        .current_dir(folder)
        .envs(environment.iter().copied());
    let output = bash
        .env("PATH", format!("{bin}:{}", std::env::var("PATH").unwrap()))
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Cargo's are how these tests are built and run, and `cargo xtask installs` tries the installs.
/// The guide's consumer has a test among those of streams. Docker's commands need an engine.
#[test]
fn no_command_is_of_a_kind_that_nothing_tries() {
    let known = [
        "prism ",
        "source <(prism ",
        "helm ",
        "pg_",
        "cargo ",
        "PRISM_SIM_",
        "PRISM_PROVIDER_",
        "PRISM_BALANCE_",
        "docker ",
        "export ",
        "python3 docs/examples/deposits.py ",
    ];
    for line in commands("") {
        assert!(known.iter().any(|start| line.starts_with(start)), "{line}");
    }
}

#[cfg(feature = "csv")]
#[tokio::test]
async fn every_prism_command_succeeds() {
    let (db, mut chain) = (TestDatabase::new().await, SimChain::starting_at(1, 18_999_990));
    (chain.chain_id, _) = (1, chain.mine(20));
    let (node, project) = (SimNode::start(chain).await.unwrap(), Project::new(&db));
    let config = format!(
        "networks: {{ name: ethereum, rpc: {}, start_block: 19000000, end_block: 19000010 }}\n\
         contracts: {{ name: Usdc, events: 'Ping()' }}\n\
         streams: {{ name: deposits, type: csv, path: out }}",
        node.url()
    );
    project.write("prism.yaml", config);
    for line in [commands("prism "), commands("source "), commands("export ")].concat() {
        project.run("run", 0).await;
        let line = line.replace("https://your-endpoint", &format!("{} --to 19000010", node.url()));
        let line = line
            .replace("prism demo", "prism demo --blocks 2")
            .replace("prism rollback", "prism rollback --yes")
            .replace("prism reindex", "prism reindex --yes");
        let fresh = Project::without_database();
        let folder = if line.starts_with("prism init") { &fresh } else { &project };
        shell(&line, folder.path(), &[("DATABASE_URL", &db.url)]).await;
    }
}

#[tokio::test]
#[ignore = "needs pg_dump and pg_restore; `cargo xtask test` runs it"]
async fn a_restored_backup_catches_up_across_a_reorg() {
    let (old, new, node) =
        (TestDatabase::new().await, TestDatabase::new().await, crate::project::node(20).await);
    let project = Project::following(&old, &node, "", "");
    let _original = project.start("run");
    old.await_head(&node.chain()).await;
    for line in commands("pg_") {
        shell(&line, project.path(), &[("DATABASE_URL", &old.url), ("NEW_DATABASE_URL", &new.url)])
            .await;
    }
    assert_eq!(new.text("SELECT count(*) FROM blocks").await, "21");

    node.update(|chain| chain.reorg(3, 9));
    let _restored = project.start(&format!("run --database-url {}", new.url));
    new.await_head(&node.chain()).await;
    new.assert_holds(&node.chain(), 0, &DEFAULT_TABLES).await;
}

#[tokio::test]
#[ignore = "needs helm; `cargo xtask test` runs it"]
async fn the_helm_chart_renders_replicas_probes_and_the_config_as_written() {
    let project = Project::without_database();
    symlink(fs::canonicalize(format!("{ROOT}/docs")).unwrap(), project.path().join("docs"))
        .unwrap();
    let config = "networks: { name: a, start_block: 19000000 } # {{ .Values }}\napi: {}\n";
    project.write("prism.yaml", config);
    project.write("erc20.json", "[]");
    let mut rendered = String::new();
    for line in commands("helm ") {
        // There is no cluster.
        let line = line.replace("helm upgrade --install", "helm template");
        rendered = shell(&line, project.path(), &[("KUBECONFIG", "/dev/null")]).await;
    }

    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let kind = |name: &str| objects.iter().find(|object| object["kind"] == name).unwrap();
    assert_eq!(
        kind("ConfigMap")["data"],
        serde_json::json!({ "prism.yaml": config, "erc20.json": "[]" })
    );
    let deployment = &kind("Deployment")["spec"];
    let (pod, labels) =
        (&deployment["template"]["spec"], &deployment["template"]["metadata"]["labels"]);
    assert_eq!(deployment["replicas"], 2);
    assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
    assert_eq!(&kind("Service")["spec"]["selector"], labels);
    assert_eq!(&kind("PodDisruptionBudget")["spec"]["selector"]["matchLabels"], labels);

    let job = &kind("Job")["spec"];
    assert_eq!((&job["completionMode"], &job["completions"]), (&"Indexed".into(), &2.into()));
    #[cfg(feature = "lake")]
    run_shards(&job["template"]["spec"]["containers"][0]["args"]).await;

    // The container's arguments and probes, on the real binary.
    let (container, db, node) =
        (&pod["containers"][0], TestDatabase::new().await, crate::project::node(3).await);
    let mut project = Project::following(&db, &node, "", "api: { token: secret }");
    let (variable, port) = (&container["env"][0], crate::servers::free_port());
    assert_eq!(variable["value"], format!("0.0.0.0:{}", container["ports"][0]["containerPort"]));
    project
        .environment
        .push((variable["name"].as_str().unwrap().into(), format!("127.0.0.1:{port}")));
    let arguments: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
    let _prism = project.start(&arguments.join(" ").replace("/etc/prism/", ""));
    db.await_head(&node.chain()).await;
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let url = format!(
            "http://127.0.0.1:{port}{}",
            container[probe]["httpGet"]["path"].as_str().unwrap()
        );
        assert_eq!(reqwest::get(url).await.unwrap().status(), 200, "{probe}");
    }
}

#[cfg(feature = "lake")]
async fn run_shards(arguments: &Value) {
    let (mut chain, project) = (SimChain::starting_at(1, 19_000_000), Project::without_database());
    chain.traffic = prism_testkit::Traffic::Empty;
    chain.mine(2_000);
    chain.finalized = Some(19_001_999);
    let node = SimNode::start(chain).await.unwrap();
    project.write("prism.yaml", format!("networks: {{ name: a, rpc: {} }}", node.url()));
    let arguments = serde_json::from_value::<Vec<String>>(arguments.clone()).unwrap().join(" ");
    let arguments = arguments.replace("/etc/prism/", "").replace("s3://chain/", "");
    for (index, file) in [("1", "19001000-19001999"), ("0", "19000000-19000999")] {
        let file = project.path().join(format!("lake/blocks/chain_id=31337/{file}.parquet"));
        assert!(!file.exists());
        project.run(&arguments.replace("$(JOB_COMPLETION_INDEX)", index), 0).await;
        assert!(file.exists());
    }
}

#[tokio::test]
async fn the_compose_files_settings_run_prism() {
    let read = |file: &str| fs::read_to_string(format!("{ROOT}/docs/deploy/{file}")).unwrap();
    let compose: Value = serde_saphyr::from_str(&read("compose.yaml")).unwrap();
    let (db, node, mut project) =
        (TestDatabase::new().await, crate::project::node(3).await, Project::without_database());
    let url = reqwest::Url::parse(&db.url).unwrap();
    let server = format!("@127.0.0.1:{}{}", url.port().unwrap(), url.path());
    for (name, value) in compose["services"]["prism"]["environment"].as_object().unwrap() {
        let value = match value.as_str().unwrap() {
            text if text.starts_with("${RPC_URL:") => node.url(),
            text if text.starts_with("${POSTGRES_PASSWORD:") => url.password().unwrap().into(),
            text => text.replace("@postgres/prism", &server),
        };
        project.environment.push((name.clone(), value));
    }
    project.write("prism.yaml", read("prism.yaml"));
    let _prism = project.start("run");
    db.await_head(&node.chain()).await;
}
