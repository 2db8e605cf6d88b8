//! A running prism, and its API.

use nix::sys::signal::Signal;
use prism_testkit::SimNode;
use reqwest::Client;
use serde_json::{Value, json};

use crate::{
    project::{Prism, Project, node},
    support::{TestDatabase, eventually},
};

thread_local! {
    /// Making one reads the system's certificates. Each test has a thread of its own.
    static CLIENT: Client = Client::builder().pool_max_idle_per_host(0).build().unwrap();
}

pub(crate) const TOKEN: &str = "s3cret-token";
pub(crate) const CONTRACT: &str = "contracts: { name: Coin, events: 'event Transfer(address indexed from, address indexed to, uint256 value)' }";

/// prism at the head of a simulated chain, with a token on its API.
pub(crate) struct Served {
    pub url: String,
    pub prism: Prism,
    pub project: Project,
    pub node: SimNode,
    pub db: TestDatabase,
}

impl Served {
    pub(crate) async fn start(length: u64, sections: &str) -> Self {
        Self::on(node(length).await, "", sections).await
    }

    /// `settings` are further keys of the network.
    pub(crate) async fn on(node: SimNode, settings: &str, sections: &str) -> Self {
        let db = TestDatabase::new().await;
        let sections = format!("api: {{ token: {TOKEN} }}\n{sections}");
        let project =
            Project::following(&db, &node, &format!("finality: 12, {settings}"), &sections);
        let prism = project.start("run");
        let served = Self { url: prism.api_url().await, prism, project, node, db };
        served.await_head().await;
        served
    }

    /// Replaces `old` in the config, and reloads.
    pub(crate) async fn reconfigure(&self, old: &str, new: &str) {
        let config = std::fs::read_to_string(self.project.path().join("prism.yaml")).unwrap();
        assert!(config.contains(old), "{config}");
        self.project.write("prism.yaml", config.replace(old, new));
        let reloads = || self.prism.log().matches("the config is reloaded").count();
        let before = reloads();
        self.prism.signal(Signal::SIGHUP);
        eventually("prism reloaded", async || reloads() > before).await;
    }

    /// The whole answer.
    pub(crate) async fn graphql(&self, query: &str, variables: Value) -> Value {
        let request =
            CLIENT.with(Client::clone).post(format!("{}/graphql", self.url)).bearer_auth(TOKEN);
        let response =
            request.json(&json!({ "query": query, "variables": variables })).send().await;
        response.unwrap().json().await.unwrap()
    }

    /// The `data` of an answer that has no errors.
    pub(crate) async fn data(&self, query: &str) -> Value {
        let mut answer = self.graphql(query, Value::Null).await;
        assert_eq!(answer["errors"], Value::Null, "{query}");
        answer["data"].take()
    }

    pub(crate) async fn await_head(&self) {
        self.db.await_head(&self.node.chain()).await;
        let head = self.node.chain().head().number;
        eventually("prism was ready", async || {
            self.get("/ready?network=test").await.0 == 200
                && self.metric("tip_block").await == head as f64
        })
        .await;
    }

    pub(crate) async fn text(&self, path: &str) -> (u16, String) {
        let response = CLIENT
            .with(Client::clone)
            .get(format!("{}{path}", self.url))
            .bearer_auth(TOKEN)
            .send()
            .await
            .unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub(crate) async fn get(&self, path: &str) -> (u16, Value) {
        let (status, text) = self
            .text(&if path.starts_with('/') { path.into() } else { format!("/api/v1/test/{path}") })
            .await;
        (status, text.parse().unwrap())
    }

    /// The sum of the series whose name and labels contain each of `words`.
    pub(crate) async fn metric(&self, words: &str) -> f64 {
        let text = self.text("/metrics").await.1;
        let series: Vec<_> = text
            .lines()
            .filter(|line| {
                line.starts_with("prism_") && words.split(' ').all(|word| line.contains(word))
            })
            .collect();
        assert!(!series.is_empty(), "there is no {words} in\n{text}");
        series.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
