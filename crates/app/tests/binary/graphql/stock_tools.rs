//! GraphQL Code Generator and graphql-request, as a front end has them.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;
use tokio::process::Command;

use super::with_balances;
use crate::served::{CONTRACT, TOKEN};

const OPERATION: &str = "query Newest($to: String, $first: Int!) {
  coinTransfer(where: { to: { eq: $to } }, orderBy: [{ blockNumber: DESC }], first: $first) {
    nodes { blockNumber value finalized transaction { txHash } } pageInfo { hasNextPage } }
  balances(first: $first) { nodes { balance } }
}";
const CLIENT: &str = "import { readFileSync } from 'node:fs';
import { request } from 'graphql-request';
const [url, authorization] = process.argv.slice(2);
console.log(JSON.stringify(await request(url, readFileSync('newest.graphql', 'utf8'), { first: 3 }, { authorization })));";

#[tokio::test]
#[ignore = "needs graphql-codegen and graphql-request; `cargo xtask test` runs it"]
async fn a_code_generator_and_a_client_accept_the_schema() {
    let served = with_balances(20, CONTRACT).await;
    let (project, url, bearer) =
        (&served.project, format!("{}/graphql", served.url), format!("Bearer {TOKEN}"));
    let program = fs::canonicalize(which::which("graphql-codegen").unwrap()).unwrap();
    let modules = program.ancestors().find(|folder| folder.ends_with("node_modules")).unwrap();
    symlink(modules, project.path().join("node_modules")).unwrap();
    let output = json!({ "preset": "client", "config": { "scalars": { "Long": "number" } } });
    let schema = json!([{ &url: { "headers": { "authorization": bearer } } }]);
    let config =
        json!({ "schema": schema, "documents": "newest.graphql", "generates": { "gql/": output } });
    project.write("codegen.json", config.to_string());
    project.write("newest.graphql", OPERATION);
    project.write("client.mjs", CLIENT);
    let run = async |program: &str, arguments: &[&str]| {
        let output = Command::new(program)
            .args(arguments)
            .current_dir(project.path())
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };

    run("graphql-codegen", &["--config", "codegen.json"]).await;
    let types = fs::read_to_string(project.path().join("gql/graphql.ts")).unwrap();
    assert!(types.contains("blockNumber: number, value: string, finalized: boolean"), "{types}");
    let printed: serde_json::Value =
        run("node", &["client.mjs", &url, &bearer]).await.parse().unwrap();
    assert_eq!(printed["coinTransfer"]["nodes"].as_array().unwrap().len(), 3);
    assert_eq!(printed, served.graphql(OPERATION, json!({ "first": 3 })).await["data"]);
}
