//! The configs, queries and code in the README and the manual are right.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{
    story::Story,
    support::manual::{ROOT, examples},
};

/// As an editor reads it.
fn schema_accepts(yaml: &str) -> Result<(), String> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler
        .add_resource("urn:config", crate::config::json_schema(&crate::Prism::new().sink_types))
        .unwrap();
    let schema = compiler.compile("urn:config", &mut schemas).unwrap();
    let mut config: Value = serde_saphyr::from_str(yaml).map_err(|error| error.to_string())?;
    config.as_object_mut().unwrap().entry("networks").or_insert(json!([]));
    schemas.validate(&config, schema).map_err(|error| format!("{error:#}"))
}

fn configs() -> Vec<String> {
    let deployed = |file| fs::read_to_string(format!("{ROOT}/docs/deploy/{file}")).unwrap();
    let values: Value = serde_saphyr::from_str(&deployed("helm/prism/values.yaml")).unwrap();
    [examples("yaml"), vec![deployed("prism.yaml"), values["config"].as_str().unwrap().into()]]
        .concat()
}

#[cfg(all(feature = "webhook", feature = "kafka", feature = "csv", feature = "lake"))]
#[test]
fn every_config_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("erc20.json"), r#"[{"type":"event","name":"Transfer"}]"#).unwrap();
    let urls = [("DATABASE_URL", "postgres://localhost/db"), ("RPC_URL", "http://localhost:1")];
    let secrets = ["WEBHOOK_SECRET", "BACKUP_KEY", "KAFKA_PASSWORD"].map(|name| (name, "c2VjcmV0"));
    let variables =
        urls.into_iter().chain(secrets).map(|(name, value)| (name.into(), value.into()));
    let prism = crate::Prism::new()
        .sink("tcp", |_: serde::de::IgnoredAny, _| Ok(prism_testkit::SimSink::new(1, 1)));
    for yaml in configs() {
        let network = "networks: { name: a, rpc: ${RPC_URL} }\n";
        let yaml = if yaml.contains("networks:\n") { yaml } else { format!("{network}{yaml}") };
        let variables = variables.clone().collect();
        let outcome =
            crate::config::Config::parse(&yaml, folder.path(), &variables, &prism.sink_types);
        assert!(outcome.is_ok(), "{yaml}: {outcome:?}");
    }
}

#[test]
fn the_json_schema_accepts_every_config_and_refuses_mistakes() {
    for yaml in configs().iter().map(String::as_str).chain([include_str!("../commands/init.yaml")])
    {
        assert_eq!(schema_accepts(yaml), Ok(()), "{yaml}");
    }
    for yaml in [
        "netwroks: []",
        "networks: [{ name: a, start_blok: 1 }]",
        "networks: [{ name: a, finality: final }]",
        "networks: { name: a, index: [transaction] }",
        "contracts: { name: C, address: '0xabc' }",
        "streams: { type: webhook }",
        "streams: { type: csv, path: out, topic: prism }",
    ] {
        assert!(schema_accepts(yaml).is_err(), "{yaml}");
    }
}

#[test]
fn the_code_is_the_examples() {
    let read = |file| fs::read_to_string(format!("{ROOT}/examples/tcp-sink/{file}")).unwrap();
    let source = ["src/lib.rs", "src/main.rs", "tests/tcp.rs"].map(read).concat();
    for code in examples("rust") {
        assert!(source.contains(&code), "{code}");
    }
}

/// All Rust files under `path`, with the lines of their long strings joined.
fn source_under(path: &Path) -> String {
    let Ok(entries) = fs::read_dir(path) else {
        let is_rust = path.extension().is_some_and(|it| it == "rs");
        let text = if is_rust { fs::read_to_string(path).unwrap() } else { String::new() };
        return text.split("\\\n").map(str::trim_start).collect();
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.ends_with("tests")).map(|path| source_under(&path)).collect()
}

#[test]
fn the_troubleshooting_page_quotes_real_messages() {
    let source = source_under(format!("{ROOT}/crates").as_ref());
    let page = fs::read_to_string(format!("{ROOT}/docs/troubleshooting.md")).unwrap();
    let messages = page.lines().filter_map(|row| row.strip_prefix("| `")?.split_once("` |"));
    let words = Vec::from_iter(messages.flat_map(|(message, _)| message.split('…')));
    assert!(words.len() > 30);
    for words in words {
        assert!(source.contains(words.trim()), "prism never says `{words}`");
    }
}

#[tokio::test]
async fn every_query_runs() {
    let story = Story::caught_up(3, "").await;
    for sql in examples("sql") {
        story.db.execute(&sql).await;
    }
}
