//! Headless Chromium, through WebDriver.

use std::panic::AssertUnwindSafe;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    servers::{Server, free_port},
    support::eventually,
};

pub(crate) struct Browser {
    session: String,
    _driver: Server,
    _profile: tempfile::TempDir,
}

async fn post(url: &str, body: Value) -> Value {
    let response = reqwest::Client::new().post(url).json(&body).send().await.unwrap();
    let (status, mut reply) = (response.status(), response.json::<Value>().await.unwrap());
    assert!(status.is_success(), "{reply}");
    reply["value"].take()
}

impl Browser {
    pub(crate) async fn open(url: &str) -> Self {
        let (port, profile) = (free_port(), tempfile::tempdir().unwrap());
        let driver =
            Server::start(Command::new("chromedriver").arg(format!("--port={port}")), port).await;
        let offline = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
        let mut arguments: Vec<String> = ["--headless", "--disable-gpu", "--window-size=1100,900"]
            .into_iter()
            .chain(offline.split(' '))
            .map(Into::into)
            .collect();
        arguments.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        arguments.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium won't start as root with its sandbox on.
        arguments.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let sessions = format!("http://127.0.0.1:{port}/session");
        let created = post(&sessions, json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": arguments } } } })).await;
        let session = format!("{sessions}/{}", created["sessionId"].as_str().unwrap());
        post(&format!("{session}/url"), json!({ "url": url })).await;
        Self { session, _driver: driver, _profile: profile }
    }

    pub(crate) async fn run(&self, script: &str) -> Value {
        post(&format!("{}/execute/sync", self.session), json!({ "script": script, "args": [] }))
            .await
    }

    pub(crate) async fn await_true(&self, expression: &str) {
        let holds = async || self.run(&format!("return {expression}")).await == true;
        if AssertUnwindSafe(eventually(expression, holds)).catch_unwind().await.is_err() {
            panic!("the page says:\n{}", self.run("return document.body.innerText").await);
        }
    }

    pub(crate) async fn await_text(&self, selector: &str, words: &str) {
        let (selector, words) = (json!(selector), json!(words));
        let element = format!("document.querySelector({selector})");
        self.await_true(&format!(
            "{element}?.checkVisibility() && {element}.textContent.includes({words})"
        ))
        .await;
    }

    pub(crate) async fn click(&self, selector: &str) {
        self.run(&format!("document.querySelector({}).click()", json!(selector))).await;
    }

    /// Types `text` into the field of the form at `selector`, and presses its button.
    pub(crate) async fn submit(&self, selector: &str, text: &str) {
        let field = format!("document.querySelector('{selector} :is(input, textarea)')");
        self.await_true(&format!("{field}?.checkVisibility()")).await;
        self.run(&format!("{field}.value = {}", json!(text))).await;
        self.click(&format!("{selector} button")).await;
    }

    async fn devtools(&self, command: &str, params: Value) -> Value {
        post(
            &format!("{}/goog/cdp/execute", self.session),
            json!({ "cmd": command, "params": params }),
        )
        .await
    }

    /// Checks that the page fits a desktop and a phone, and saves how it looks under `target/tmp`.
    pub(crate) async fn photograph(&self, name: &str) {
        for (scheme, width, height) in [("dark", 360, 1500), ("light", 1100, 900)] {
            self.devtools(
                "Emulation.setEmulatedMedia",
                json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
            )
            .await;
            self.devtools("Emulation.setDeviceMetricsOverride", json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false })).await;
            self.await_true("[...document.querySelectorAll('body :not(svg *)')].every((it) => it.getBoundingClientRect().right <= innerWidth)").await;
            let png = BASE64_STANDARD.decode(
                self.devtools("Page.captureScreenshot", json!({})).await["data"].as_str().unwrap(),
            );
            std::fs::write(
                format!("{}/{name}-{scheme}.png", env!("CARGO_TARGET_TMPDIR")),
                png.unwrap(),
            )
            .unwrap();
        }
    }
}
