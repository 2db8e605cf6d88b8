//! The CA certificates that a broker is verified with.

use base64::{Engine, prelude::BASE64_STANDARD};
use rdkafka::ClientConfig;

/// A line of PEM has 64 characters.
const BYTES_PER_LINE: usize = 48;

/// The OpenSSL that is built in looks under `/usr/local/ssl`, where no system keeps its CAs. So it
/// is handed those that prism's other connections trust. librdkafka's own `probe` would find the
/// system's too, but overlook `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub(crate) fn default_to_system_cas(config: &mut ClientConfig) {
    let protocol = config.get("security.protocol").unwrap_or_default().to_lowercase();
    let has_cas = ["ssl.ca.location", "ssl.ca.pem"].iter().any(|key| config.get(key).is_some());
    if has_cas || !protocol.contains("ssl") {
        return;
    }
    let certificates = rustls_native_certs::load_native_certs().certs;
    // With none, the failed handshake's message says to install them.
    if !certificates.is_empty() {
        config.set("ssl.ca.pem", certificates.iter().map(|der| pem(der)).collect::<String>());
    }
}

fn pem(der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(BYTES_PER_LINE).map(|it| BASE64_STANDARD.encode(it)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
