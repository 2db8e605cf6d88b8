//! Servers that tests start on loopback.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use prism_testkit::Consumer;
use tokio::{
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::eventually;

pub(crate) const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

pub(crate) fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A program that is killed, with all that it started, when this is dropped.
pub(crate) struct Server(Child);

impl Server {
    pub(crate) async fn start(command: &mut Command, port: u16) -> Self {
        let quiet = std::process::Stdio::null;
        let mut child = command
            .process_group(0)
            .stdin(quiet())
            .stdout(quiet())
            .stderr(quiet())
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        eventually("the server listened", async || {
            assert_eq!(child.try_wait().unwrap(), None, "{command:?}");
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        Self(child)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.id().unwrap() as i32), Signal::SIGKILL);
    }
}

/// A way to a server, which can be cut.
pub(crate) struct Gate {
    pub port: u16,
    pub shut: watch::Sender<bool>,
    /// Makes the open connections carry nothing more, with neither end told.
    pub black_hole: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Gate {
    pub(crate) async fn to(server: u16) -> Self {
        let (listener, shut) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::Sender::new(false));
        let (port, state) = (listener.local_addr().unwrap().port(), shut.subscribe());
        let black_hole = watch::Sender::new(());
        let holes = black_hole.clone();
        let task = tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut far, mut state) =
                    (TcpStream::connect(("127.0.0.1", server)).await.unwrap(), state.clone());
                let mut hole = holes.subscribe();
                near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                tokio::spawn(async move {
                    let silenced = tokio::select! {
                        biased;
                        _ = state.wait_for(|shut| *shut) => false,
                        Ok(()) = hole.changed() => true,
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => false,
                    };
                    if silenced {
                        std::future::pending().await
                    }
                });
            }
        });
        Self { port, shut, black_hole, _task: AbortOnDropHandle::new(task) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Answer {
    Accept,
    /// This status, with a `Location` that leads back here.
    Refuse(u16),
    /// HTTP 422 for a message with this text.
    RefuseIf(&'static str),
    AcceptAndHang,
}

pub(crate) struct Inbox {
    pub consumer: Consumer,
    pub answer: Answer,
    pub requests: usize,
    pub last_headers: HeaderMap,
}

/// A webhook's far end. It refuses whatever the reference library can't verify.
pub(crate) struct Receiver {
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
    _task: AbortOnDropHandle<()>,
}

impl Receiver {
    pub(crate) async fn start() -> Self {
        let inbox = Arc::new(Mutex::new(Inbox {
            consumer: Consumer::default(),
            answer: Answer::Accept,
            requests: 0,
            last_headers: HeaderMap::new(),
        }));
        let shared = inbox.clone();
        let handle = async move |headers: HeaderMap, body: String| {
            let genuine = standardwebhooks::Webhook::new(SECRET)
                .unwrap()
                .verify(body.as_bytes(), &headers)
                .is_ok();
            let answer = {
                let mut inbox = shared.lock().unwrap();
                (inbox.requests, inbox.last_headers) = (inbox.requests + 1, headers);
                let answer = match inbox.answer {
                    _ if !genuine => Answer::Refuse(401),
                    Answer::RefuseIf(text) if body.contains(text) => Answer::Refuse(422),
                    answer => answer,
                };
                if !matches!(answer, Answer::Refuse(_)) {
                    inbox.consumer.receive(&body);
                }
                answer
            };
            let status = match answer {
                Answer::Accept | Answer::RefuseIf(_) => 204,
                Answer::Refuse(status) => status,
                Answer::AcceptAndHang => std::future::pending().await,
            };
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")])
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let task = tokio::spawn(async move {
            axum::serve(listener, Router::new().fallback(handle)).await.unwrap()
        });
        Self { url, inbox, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn inbox(&self) -> std::sync::MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap()
    }

    /// A stream that posts here, with further `settings`.
    pub(crate) fn stream(&self, settings: &str) -> String {
        format!("{{ type: webhook, endpoint: {}, secret: {SECRET}, {settings} }}", self.url)
    }
}
