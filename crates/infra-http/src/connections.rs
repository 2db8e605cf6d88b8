//! Accepting connections, within limits. `axum::serve` has neither a cap nor a deadline, so idle
//! clients could take the file descriptors that ingestion needs.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderValue, header},
    serve::Listener,
};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinSet,
    time::sleep,
};
use tokio_io_timeout::TimeoutStream;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    connections: usize,
    /// For a request's headers, from connecting or from the previous reply.
    header_deadline: Duration,
    /// How long a connection with no request keeps its place from a client that waits for one.
    grace: Duration,
    /// How long a client may take none of its reply.
    stall: Duration,
}

/// Marks a response that goes on for as long as its client stays. Such clients have a cap of their
/// own, so its connection gives up its place.
#[derive(Clone)]
pub(crate) struct Endless;

pub(crate) const LIMITS: Limits = Limits {
    // A quarter of the descriptors that a process usually gets.
    connections: 256,
    header_deadline: Duration::from_secs(10),
    grace: Duration::from_millis(500),
    stall: Duration::from_secs(10),
};

pub(crate) async fn serve(mut listener: TcpListener, router: Router, limits: Limits) -> Infallible {
    let (mut connections, crowded) = (JoinSet::new(), watch::Sender::new(false));
    let places = Arc::new(Semaphore::new(limits.connections));
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        while connections.try_join_next().is_some() {}
        let is_full = places.available_permits() == 0;
        crowded.send_if_modified(|it| std::mem::replace(it, is_full) != is_full);
        let place = places.clone().acquire_owned().await.ok();
        crowded.send_if_modified(std::mem::take);
        connections.spawn(answer(stream, place, router.clone(), crowded.subscribe(), limits));
    }
}

/// Serves one connection. While `crowded`, it makes room: after its reply, or if it is idle.
async fn answer(
    stream: TcpStream,
    place: Option<OwnedSemaphorePermit>,
    router: Router,
    crowded: watch::Receiver<bool>,
    limits: Limits,
) {
    let _ = stream.set_nodelay(true);
    let (mut stream, place) = (TimeoutStream::new(stream), watch::Sender::new(place));
    stream.set_write_timeout(Some(limits.stall));
    let (router, busy) = (TowerToHyperService::new(router), watch::Sender::new(false));
    let evicted = idle_in_a_crowd(busy.subscribe(), crowded.clone(), limits.grace);
    let service = service_fn(move |request| {
        let (response, busy, crowded) = (router.call(request), busy.clone(), crowded.clone());
        let place = place.clone();
        async move {
            busy.send_replace(true);
            let Ok(mut response) = response.await;
            let is_endless = response.extensions().get::<Endless>().is_some();
            if is_endless {
                place.send_replace(None);
            }
            busy.send_replace(is_endless);
            if is_endless || *crowded.borrow() {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.header_deadline)
        .serve_connection(TokioIo::new(Box::pin(stream)), service);
    tokio::select! {
        biased;
        // An error is the client's: it left, was too slow, or didn't speak HTTP.
        _ = connection => {}
        () = evicted => {}
    }
}

/// Resolves once a connection has had no request for `grace`, and another client waits. Otherwise
/// idle clients would keep out a health check.
async fn idle_in_a_crowd(
    mut busy: watch::Receiver<bool>,
    mut crowded: watch::Receiver<bool>,
    grace: Duration,
) {
    loop {
        let is_idle = !*busy.borrow_and_update();
        let wanted = async {
            sleep(grace).await;
            let _ = crowded.wait_for(|crowded| *crowded).await;
        };
        tokio::select! {
            biased;
            Ok(()) = busy.changed() => {}
            () = wanted, if is_idle => return,
            else => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{net::SocketAddr, sync::Arc};

    use axum::routing::get;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        sync::Barrier,
        time::timeout,
    };

    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);
    const SOON: Duration = Duration::from_millis(50);
    const UNFINISHED: &str = "GET / HTTP/1.1\r\nHost: a";
    const LAST_REQUEST: &str = "GET / HTTP/1.1\r\nConnection: close\r\n\r\n";

    async fn start(router: Router, limits: Limits) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, router.route("/", get("hello")), limits));
        address
    }

    async fn send(address: SocketAddr, text: &str) -> TcpStream {
        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_all(text.as_bytes()).await.unwrap();
        client
    }

    /// All that the server says before it closes the connection.
    async fn hear_out(mut client: TcpStream) -> String {
        let mut text = String::new();
        let read = timeout(Duration::from_secs(60), client.read_to_string(&mut text)).await;
        read.expect("the connection stayed open").unwrap();
        text
    }

    #[tokio::test]
    async fn a_client_that_sends_no_whole_request_meets_the_deadline() {
        let address = start(Router::new(), Limits { header_deadline: SOON, ..LIMITS }).await;
        for text in ["", UNFINISHED] {
            assert_eq!(hear_out(send(address, text).await).await, "");
        }
        assert!(hear_out(send(address, "GET / HTTP/1.1\r\n\r\n").await).await.ends_with("hello"));
    }

    #[tokio::test]
    async fn at_the_cap_idle_clients_make_room_and_a_busy_one_is_answered() {
        let meeting = Arc::new(Barrier::new(2));
        let handler = meeting.clone();
        let slow = async move || {
            handler.wait().await;
            handler.wait().await;
            "at last"
        };
        let limits = Limits { connections: 2, header_deadline: NEVER, grace: SOON, ..LIMITS };
        let address = start(Router::new().route("/slow", get(slow)), limits).await;
        let busy = send(address, &LAST_REQUEST.replacen('/', "/slow", 1)).await;
        meeting.wait().await;
        let mut idle = Vec::new();
        for _ in 0..5 {
            idle.push(send(address, UNFINISHED).await);
        }

        assert!(hear_out(send(address, LAST_REQUEST).await).await.ends_with("hello"));
        for client in idle {
            assert_eq!(hear_out(client).await, "");
        }
        meeting.wait().await;
        assert!(hear_out(busy).await.ends_with("at last"));
    }

    #[tokio::test]
    async fn an_endless_reply_takes_no_place_and_ends_when_its_client_stops_reading() {
        let (writing, mut ended) = tokio::sync::mpsc::channel::<()>(1);
        let writing = Arc::new(std::sync::Mutex::new(Some(writing)));
        let flood = async move || {
            let held = writing.lock().unwrap().take();
            let chunks = std::iter::repeat_with(move || {
                let _held = &held;
                Ok::<_, Infallible>(vec![0u8; 1 << 16])
            });
            let body = axum::body::Body::from_stream(futures_util::stream::iter(chunks));
            (axum::Extension(Endless), body)
        };
        let router = Router::new().route("/flood", get(flood));
        let limits = Limits { connections: 1, header_deadline: NEVER, grace: NEVER, stall: SOON };
        let _stalled =
            send(start(router.clone(), limits).await, "GET /flood HTTP/1.1\r\n\r\n").await;
        assert_eq!(timeout(Duration::from_secs(60), ended.recv()).await, Ok(None));

        let address = start(router, Limits { stall: NEVER, ..limits }).await;
        let _kept = send(address, "GET /flood HTTP/1.1\r\n\r\n").await;
        assert!(hear_out(send(address, LAST_REQUEST).await).await.ends_with("hello"));
    }

    #[tokio::test]
    async fn at_the_cap_a_client_that_keeps_asking_makes_room_too() {
        let limits = Limits { connections: 1, header_deadline: NEVER, grace: NEVER, ..LIMITS };
        let address = start(Router::new(), limits).await;
        let mut eager = send(address, "").await;
        tokio::spawn(async move {
            while eager.write_all(b"GET / HTTP/1.1\r\n\r\n").await.is_ok() {
                let _ = eager.read(&mut [0; 1024]).await;
            }
        });
        assert!(hear_out(send(address, LAST_REQUEST).await).await.ends_with("hello"));
    }
}
