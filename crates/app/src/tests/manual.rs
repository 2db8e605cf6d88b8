//! The README and the manual say what the program does.

use std::{collections::HashMap, fs};

use clap::Parser;

use super::story::Story;
use crate::{Prism, cli::Cli, config::Config};

/// Every fenced block in `language`.
fn examples(language: &str) -> Vec<String> {
    let pages = fs::read_dir("../../docs")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain(["../../README.md".into()]);
    let pages = pages
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .map(|path| fs::read_to_string(path).unwrap());
    let blocks_of = |page: String| {
        page.split("```")
            .filter_map(|block| block.strip_prefix(&format!("{language}\n")).map(str::to_owned))
            .collect::<Vec<_>>()
    };
    let blocks: Vec<_> = pages.flat_map(blocks_of).collect();
    assert!(blocks.len() >= 3, "the {language} examples were not found");
    blocks
}

#[cfg(all(feature = "webhook", feature = "kafka", feature = "csv"))]
#[test]
fn every_config_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("erc20.json"), r#"[{"type":"event","name":"Transfer"}]"#).unwrap();
    let urls = [("DATABASE_URL", "postgres://localhost/db"), ("RPC_URL", "http://localhost:1")];
    let secrets = ["WEBHOOK_SECRET", "BACKUP_KEY", "KAFKA_PASSWORD"].map(|name| (name, "c2VjcmV0"));
    let variables: HashMap<_, _> = urls
        .into_iter()
        .chain(secrets)
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    for yaml in examples("yaml") {
        let network = if yaml.contains("networks:\n") {
            ""
        } else {
            "networks: { name: a, rpc: ${RPC_URL} }\n"
        };
        let outcome = Config::parse(
            &format!("{network}{yaml}"),
            folder.path(),
            &variables,
            &Prism::new().sink_types,
        );
        assert!(outcome.is_ok(), "{yaml}: {outcome:?}");
    }
}

#[test]
fn every_command_is_understood() {
    for line in examples("sh")
        .iter()
        .flat_map(|block| block.lines())
        .filter(|line| line.starts_with("prism "))
    {
        assert!(Cli::try_parse_from(line.split_whitespace()).is_ok(), "{line}");
    }
}

#[tokio::test]
async fn every_query_runs() {
    let story = Story::caught_up(3, "").await;
    for sql in examples("sql") {
        story.db.execute(&sql).await;
    }
}
