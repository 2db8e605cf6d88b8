//! TLS, against servers whose certificates a test's own CA has signed.
//!
//! The tests' build enables both of rustls's crypto providers, as a user's program may. rustls then
//! has no default, so these tests also show that no connection counts on one.

mod authority;
mod endpoints;
mod front;
mod postgres;
mod sinks;

use authority::{Authority, Identity};

use crate::project::Project;

const HOST: &str = "localhost";
/// How rustls refuses a certificate from an unknown CA, and one for another host.
const UNTRUSTED: &str = "invalid peer certificate: UnknownIssuer";
const MISNAMED: &str = "certificate not valid for name";

/// Makes a new CA the only one of prism's system, and returns it.
///
/// OpenSSL by itself would overlook a file of this name in `SSL_CERT_DIR`. So Kafka's client finds
/// it only if prism hands over the system's CAs, wherever those are.
fn system_authority(project: &mut Project) -> Authority {
    let (authority, folder) = (Authority::new(), project.path().join("certificates"));
    std::fs::create_dir(&folder).unwrap();
    project.write("certificates/test.pem", authority.pem());
    project.environment.push(("SSL_CERT_DIR".into(), folder.display().to_string()));
    authority
}

/// A certificate from an unknown CA, and one for another host.
fn impostors(trusted: &Authority) -> [Identity; 2] {
    [Authority::new().certify(HOST), trusted.certify("other.invalid")]
}
