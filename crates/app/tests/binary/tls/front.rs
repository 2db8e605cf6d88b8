//! A server that speaks TLS for one that doesn't.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{HOST, Identity};

pub(super) struct Front {
    /// Its host and port.
    pub address: String,
    trusted: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Front {
    /// With no `backend` URL, it hangs up on a client's first byte.
    pub(super) async fn start(identity: &Identity, backend: Option<&str>) -> Self {
        let backend = backend.map(|url| reqwest::Url::parse(url).unwrap().port().unwrap());
        let key = PrivateKeyDer::Pkcs8(identity.key.serialize_der().into());
        // Naming `ring` here keeps the tests from being built without it.
        #[allow(deprecated, reason = "programs still enable it")]
        let config = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.certificate.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("{HOST}:{}", listener.local_addr().unwrap().port());
        let trusted = Arc::<AtomicBool>::default();
        let flag = trusted.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::<std::io::Result<()>>::new();
            while let Ok((client, _)) = listener.accept().await {
                let (handshake, flag) = (acceptor.accept(client), flag.clone());
                connections.spawn(async move {
                    let mut client = handshake.await?;
                    let first = client.read_u8().await?;
                    flag.store(true, Ordering::Relaxed);
                    let Some(port) = backend else { return Ok(()) };
                    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                    server.write_u8(first).await?;
                    copy_bidirectional(&mut client, &mut server).await.map(drop)
                });
            }
        });
        Self { address, trusted, _task: AbortOnDropHandle::new(task) }
    }

    /// Whether a client has finished the handshake, and then sent something.
    pub(super) fn was_trusted(&self) -> bool {
        self.trusted.load(Ordering::Relaxed)
    }
}
