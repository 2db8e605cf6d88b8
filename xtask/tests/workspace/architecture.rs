//! The crate graph holds the architecture.

use std::{collections::BTreeMap, process::Command};

use serde_json::Value;

/// What `prism-domain` may use: types, macros and text handling, but nothing that does I/O.
const PURE: &[&str] = &[
    "alloy-dyn-abi",
    "alloy-json-abi",
    "alloy-primitives",
    "base64",
    "humantime",
    "serde",
    "serde_json",
    "async-trait",
    "percent-encoding",
    "strsim",
    "thiserror",
    "url",
];

/// What `prism-engine` may use: the ports and a runtime, but no adapter, config file or terminal.
const FOR_LOOPS: &[&str] = &[
    "prism-domain",
    "async-trait",
    "futures-util",
    "metrics",
    "thiserror",
    "tokio",
    "tokio-util",
    "tracing",
];

/// What an adapter may use of prism.
const FOR_ADAPTERS: &[&str] = &["prism-domain", "prism-subscription", "prism-tls"];

/// Each package's dependencies, without those for tests.
type Graph = BTreeMap<String, Vec<String>>;

fn violations(graph: &Graph) -> Vec<String> {
    let forbidden = |package: &str, dependency: &str| match package {
        "prism-domain" => !PURE.contains(&dependency),
        "prism-engine" => !FOR_LOOPS.contains(&dependency),
        "prism-app" | "prism-bench" | "xtask" => false,
        _ if package.starts_with("prism-") => {
            dependency.starts_with("prism-") && !FOR_ADAPTERS.contains(&dependency)
        }
        _ => false,
    };
    let edges = graph.iter().flat_map(|(package, dependencies)| {
        dependencies.iter().map(move |dependency| (package, dependency))
    });
    edges
        .filter(|(from, to)| forbidden(from, to))
        .map(|(from, to)| format!("{from} -> {to}"))
        .collect()
}

#[test]
fn the_domain_is_pure_and_only_the_app_names_an_adapter() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--format-version=1"])
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let name = |item: &Value| item["name"].as_str().unwrap().to_owned();
    let package = |package: &Value| {
        let dependencies = package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|dependency| dependency["kind"] != "dev");
        (name(package), dependencies.map(name).collect())
    };
    let mut graph: Graph = metadata["packages"].as_array().unwrap().iter().map(package).collect();
    assert_eq!(violations(&graph), [""; 0]);

    let wrong = [
        ("prism-domain", "tokio"),
        ("prism-engine", "indicatif"),
        ("prism-engine", "prism-infra-rpc"),
        ("prism-infra-postgres", "prism-engine"),
        ("prism-infra-rpc", "prism-infra-postgres"),
    ];
    wrong.iter().for_each(|(from, to)| graph.get_mut(*from).unwrap().push(to.to_string()));
    assert_eq!(violations(&graph), wrong.map(|(from, to)| format!("{from} -> {to}")));
}
