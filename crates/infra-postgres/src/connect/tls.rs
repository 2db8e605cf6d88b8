//! How far the server is verified, and with which files. The rules are libpq's.

use std::path::Path;

use sqlx::postgres::{PgConnectOptions, PgSslMode};

use super::parameters::{Parameters, UrlError};

/// A certificate or key, as a parameter gives it.
struct Pem(&'static str, String);

impl Pem {
    /// What the parameter names, or else the file that libpq would find in `home`.
    fn find(
        parameter: &'static str,
        given: Option<String>,
        home: Option<&Path>,
        usual_name: &str,
    ) -> Option<Self> {
        let usual = || {
            let path = home?.join(".postgresql").join(usual_name);
            path.is_file().then(|| path.to_str().map(str::to_owned))?
        };
        Some(Self(parameter, given.or_else(usual)?))
    }

    /// sqlx would wait until it connects, and then not say which file it missed.
    fn read(&self) -> Result<Vec<u8>, UrlError> {
        let Self(parameter, path) = self;
        // sqlx lets the variables hold the text itself.
        if path.trim_start().starts_with("-----BEGIN") {
            return Ok(path.clone().into_bytes());
        }
        std::fs::read(path).map_err(|error| UrlError::Unreadable(parameter, error.kind()))
    }
}

pub(super) fn configure(
    options: PgConnectOptions,
    parameters: &mut Parameters,
    home: Option<&Path>,
) -> Result<PgConnectOptions, UrlError> {
    let mode = parameters.sslmode.as_deref().map(str::parse).transpose();
    let mode = mode.map_err(|_| UrlError::UnknownMode)?;
    let is_local = options.get_socket().is_some() || options.get_host().starts_with('/');
    if is_local {
        return Ok(options.ssl_mode(PgSslMode::Disable));
    }

    let root = Pem::find("sslrootcert", parameters.sslrootcert.take(), home, "root.crt");
    // sqlx always trusts the system's CAs, and these besides.
    let (mode, further_roots) = match (mode.unwrap_or_default(), root) {
        (_, Some(Pem(_, root))) if root == "system" => match mode {
            None | Some(PgSslMode::VerifyFull) => (PgSslMode::VerifyFull, Vec::new()),
            Some(_) => return Err(UrlError::WeakMode),
        },
        (PgSslMode::Disable, _) => return Ok(options.ssl_mode(PgSslMode::Disable)),
        // With `allow`, sqlx would never try TLS, even if the server takes nothing else.
        (PgSslMode::Allow | PgSslMode::Prefer, root) => {
            parameters.warnings.extend(root.map(|_| {
                "the database's root certificate is ignored; use `sslmode=verify-full`".into()
            }));
            (PgSslMode::Prefer, Vec::new())
        }
        (PgSslMode::Require, Some(root)) => match root.read() {
            Ok(roots) => (PgSslMode::VerifyCa, roots),
            Err(error @ UrlError::Unreadable(_, std::io::ErrorKind::NotFound)) => {
                parameters.warnings.push(format!("the database is not verified: {error}"));
                (PgSslMode::Require, Vec::new())
            }
            Err(error) => return Err(error),
        },
        (mode, root) => (mode, root.map(|root| root.read()).transpose()?.unwrap_or_default()),
    };
    if matches!(mode, PgSslMode::VerifyCa) {
        prism_tls::ensure_provider();
    }

    let mut options = options.ssl_mode(mode).ssl_root_cert_from_pem(further_roots);
    if let Some(certificate) =
        Pem::find("sslcert", parameters.sslcert.take(), home, "postgresql.crt")
    {
        options = options.ssl_client_cert_from_pem(certificate.read()?);
        if let Some(key) = Pem::find("sslkey", parameters.sslkey.take(), home, "postgresql.key") {
            options = options.ssl_client_key_from_pem(key.read()?);
        }
    }
    Ok(options)
}
