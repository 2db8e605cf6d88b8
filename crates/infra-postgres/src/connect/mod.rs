//! From a URL to a connection.

mod parameters;
mod tls;

use std::{env, io, path::Path, time::Duration};

use parameters::{Parameters, UrlError};
use prism_domain::{SecretUrl, ports::StoreError};
use sqlx::{ConnectOptions, PgConnection, postgres::PgConnectOptions};
use url::Url;

const USUAL_TIMEOUT: Duration = Duration::from_secs(5);

/// The server that a URL names, and how to reach it.
pub(crate) struct Server {
    url: SecretUrl,
    pub options: PgConnectOptions,
    pub timeout: Duration,
    /// What the URL asks for in vain, a sentence each.
    pub warnings: Vec<String>,
}

impl Server {
    pub(crate) fn at(url: &SecretUrl) -> Result<Self, StoreError> {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        Self::read(url, variable, env::home_dir().as_deref())
            .map_err(|error| StoreError::Refused(format!("can't connect to {url}: {error}")))
    }

    fn read(
        url: &SecretUrl,
        variable: impl Fn(&str) -> Option<String>,
        home: Option<&Path>,
    ) -> Result<Self, UrlError> {
        let other = |error: &dyn std::error::Error| UrlError::Other(url.redact(&error.to_string()));
        let mut rest = Url::parse(url.expose()).map_err(|error| other(&error))?;
        let mut parameters = Parameters::take_from(&mut rest, variable);
        let options = PgConnectOptions::from_url(&rest)
            .map_err(|error| other(&error))?
            // PgBouncer refuses this start-up parameter, and prism has no floats.
            .extra_float_digits(None)
            .application_name("prism")
            .disable_statement_logging();
        if options.get_host().contains(',') {
            return Err(UrlError::SeveralHosts);
        }
        Ok(Self {
            url: url.clone(),
            options: tls::configure(options, &mut parameters, home)?,
            timeout: parameters.connect_timeout()?.unwrap_or(USUAL_TIMEOUT),
            warnings: parameters.warnings,
        })
    }

    /// The failure is `Unavailable` if waiting may help.
    pub(crate) async fn connect(&self) -> Result<PgConnection, StoreError> {
        let url = &self.url;
        let describe = |cause: &str| {
            format!("can't connect to {url}: {}{}", url.redact(cause), advice_on(cause))
        };
        match tokio::time::timeout(self.timeout, self.options.connect()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) if is_lasting(&error) => {
                Err(StoreError::Refused(describe(&cause(&error))))
            }
            Ok(Err(error)) => Err(StoreError::Unavailable(describe(&cause(&error)))),
            Err(elapsed) => Err(StoreError::Unavailable(describe(&elapsed.to_string()))),
        }
    }
}

/// The server's own words, without the line of its source code that sqlx would add.
fn cause(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

/// rustls names these faults only by their variants.
fn advice_on(cause: &str) -> &'static str {
    if cause.contains("UnknownIssuer") {
        "; give the certificate of the server's CA as `sslrootcert=FILE`"
    } else if cause.contains("CaUsedAsEndEntity") || cause.contains("UnsupportedCertVersion") {
        "; the server needs an X.509 v3 certificate that is not itself a CA's"
    } else {
        ""
    }
}

/// Whether waiting won't help: bad credentials, no such database, or TLS that can't be agreed.
fn is_lasting(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Database(error) => {
            error.code().is_some_and(|code| code.starts_with("28") || code == "3D000")
        }
        sqlx::Error::Io(error) => error.kind() == io::ErrorKind::InvalidData,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(query: &str, environment: &[(&str, &str)]) -> Result<Server, UrlError> {
        let variable = |name: &str| Some(environment.iter().find(|it| it.0 == name)?.1.to_owned());
        Server::read(&format!("postgres://me:pw@db/d?{query}").parse().unwrap(), variable, None)
    }

    fn mode(query: &str, environment: &[(&str, &str)]) -> Result<String, UrlError> {
        read(query, environment).map(|server| format!("{:?}", server.options.get_ssl_mode()))
    }

    #[test]
    fn the_mode_is_the_one_that_libpq_would_use() {
        for (query, expected) in [
            ("", Ok("Prefer")),
            ("ssl=true", Ok("Require")),
            ("sslmode=disable&sslmode=require&sslrootcert=", Ok("Require")),
            ("sslmode=require&sslrootcert=Cargo.toml", Ok("VerifyCa")),
            ("sslrootcert=system", Ok("VerifyFull")),
            ("sslrootcert=system&sslmode=verify-ca", Err(UrlError::WeakMode)),
            ("sslmode=require&host=/run/postgresql", Ok("Disable")),
            ("sslmode=no-verify", Err(UrlError::UnknownMode)),
            ("host=one,two", Err(UrlError::SeveralHosts)),
        ] {
            assert_eq!(mode(query, &[]), expected.map(str::to_owned), "{query}");
        }
    }

    #[test]
    fn variables_give_the_defaults() {
        assert_eq!(mode("", &[("PGSSLROOTCERT", "system")]).unwrap(), "VerifyFull");
        assert_eq!(
            mode("sslrootcert=Cargo.toml", &[("PGSSLMODE", "require")]).unwrap(),
            "VerifyCa"
        );
        assert_eq!(mode("sslmode=disable", &[("PGSSLMODE", "require")]).unwrap(), "Disable");
        assert_eq!(mode("", &[("PGSSLMODE", "requier")]), Err(UrlError::UnknownMode));
    }

    #[test]
    fn connect_timeout_is_in_seconds_and_zero_is_no_limit() {
        let seconds = |query| read(query, &[]).map(|server| server.timeout.as_secs());
        assert_eq!(seconds(""), Ok(5));
        assert_eq!(seconds("connect_timeout=30"), Ok(30));
        assert!(seconds("connect_timeout=0").unwrap() > 1_000_000_000);
        assert_eq!(seconds("connect_timeout=30s"), Err(UrlError::Timeout));
    }

    #[test]
    fn a_plus_is_a_space_only_in_options() {
        let options = read("user=a+b&options=-c+work_mem%3D1MB", &[]).unwrap().options;
        assert_eq!(options.get_username(), "a+b");
        assert!(options.get_options().unwrap().ends_with("-c work_mem=1MB"));
    }

    #[test]
    fn an_ignored_parameter_is_named_unless_it_could_be_a_secret() {
        let server = read("sslpassword=SECRET&gssencmode=disable&password=a&b7X=c", &[]).unwrap();
        assert_eq!(
            server.warnings,
            ["the database URL's `sslpassword` is ignored", "the database URL's `***` is ignored"]
        );
    }
}
