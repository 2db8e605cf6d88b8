//! A URL's parameters, read as libpq reads them.

use std::time::Duration;

use url::{Url, form_urlencoded};

/// The URL asks for something that can't be. The messages repeat none of its values.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum UrlError {
    #[error("`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full")]
    UnknownMode,
    #[error(
        "`sslrootcert=system` needs `sslmode=verify-full`, since anyone can get a certificate \
         from a public CA"
    )]
    WeakMode,
    #[error("the file that `{0}` names can't be read: {1}")]
    Unreadable(&'static str, std::io::ErrorKind),
    #[error("`connect_timeout` must be a whole number of seconds")]
    Timeout,
    #[error("it lists several hosts, and prism takes one; give a name that follows the primary")]
    SeveralHosts,
    #[error("{0}")]
    Other(String),
}

/// What sqlx reads as libpq does, or as an extension of its own.
const LEFT_TO_SQLX: [&str; 8] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "options",
    "statement-cache-capacity",
];

/// The parameters that prism has to interpret itself. Of two with one name, the later counts.
#[derive(Default)]
pub(super) struct Parameters {
    pub sslmode: Option<String>,
    pub sslrootcert: Option<String>,
    pub sslcert: Option<String>,
    pub sslkey: Option<String>,
    connect_timeout: Option<String>,
    /// What the operator should know, a sentence each.
    pub warnings: Vec<String>,
}

impl Parameters {
    /// Leaves in `url` only what sqlx may see: it logs the value of a parameter that it lacks.
    /// `variable` looks up the environment's defaults.
    pub(super) fn take_from(url: &mut Url, variable: impl Fn(&str) -> Option<String>) -> Self {
        let mut taken = Self {
            sslmode: variable("PGSSLMODE"),
            sslrootcert: variable("PGSSLROOTCERT"),
            sslcert: variable("PGSSLCERT"),
            sslkey: variable("PGSSLKEY"),
            connect_timeout: variable("PGCONNECT_TIMEOUT"),
            warnings: Vec::new(),
        };
        let query = url.query().unwrap_or_default().to_owned();
        url.set_query(None);
        for (name, value) in query.split('&').filter_map(decode) {
            match (name.as_str(), value.as_str()) {
                (_, "") => {}
                ("sslmode" | "ssl-mode", _) => taken.sslmode = Some(value),
                ("ssl", "true") | ("requiressl", "1") => taken.sslmode = Some("require".into()),
                ("sslrootcert" | "ssl-root-cert" | "ssl-ca", _) => taken.sslrootcert = Some(value),
                ("sslcert" | "ssl-cert", _) => taken.sslcert = Some(value),
                ("sslkey" | "ssl-key", _) => taken.sslkey = Some(value),
                ("connect_timeout", _) => taken.connect_timeout = Some(value),
                // These ask for what prism does anyway.
                ("channel_binding" | "gssencmode", "disable")
                | ("sslnegotiation", "postgres")
                | ("sslsni", "1")
                | ("target_session_attrs", "any") => {}
                (name, _) if LEFT_TO_SQLX.contains(&name) || name.starts_with("options[") => {
                    url.query_pairs_mut().append_pair(name, &value);
                }
                (name, _) => taken.warnings.push(ignored(name)),
            }
        }
        taken
    }

    pub(super) fn connect_timeout(&self) -> Result<Option<Duration>, UrlError> {
        let Some(text) = &self.connect_timeout else { return Ok(None) };
        let seconds: i32 = text.trim().parse().map_err(|_| UrlError::Timeout)?;
        // To libpq, zero or less is no limit.
        let seconds = if seconds > 0 { seconds } else { i32::MAX };
        Ok(Some(Duration::from_secs(seconds.unsigned_abs().into())))
    }
}

/// To libpq a `+` is no space. In `options`, where it can mean nothing else, it stays one.
fn decode(pair: &str) -> Option<(String, String)> {
    let pair = if pair.starts_with("options") { pair.into() } else { pair.replace('+', "%2B") };
    form_urlencoded::parse(pair.as_bytes()).into_owned().next()
}

fn ignored(name: &str) -> String {
    let advice = match name {
        "channel_binding" => "; to be sure of the server, use `sslmode=verify-full`",
        "schema" | "currentSchema" | "search_path" => "; set `database.schema` instead",
        "application_name" => "; prism finds its own transactions by the names that it gives them",
        _ => "",
    };
    // Anything but a plain word may be a piece of a badly encoded password.
    let is_word = name.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c));
    format!("the database URL's `{}` is ignored{advice}", if is_word { name } else { "***" })
}
