//! Values that must reach no output.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, de::Error};
use url::{Host, Url};

const MASK: &str = "***";

/// Shorter pieces of a URL, such as `v2`, are no keys, and masking them would garble messages.
const SHORTEST_KEY: usize = 4;

/// Text that prints as `***`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Wraps `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text itself, for the one place that has to send it.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Masks the secret in `text`, word by word, since `Bearer abc` may be echoed as `abc`.
    pub fn redact(&self, text: &str) -> String {
        mask(text, self.0.split_whitespace().filter(|word| word.len() >= SHORTEST_KEY))
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).map(Self)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// A URL that prints only its scheme, registered domain and port.
///
/// Providers put keys in the user, the password, a subdomain, the path or the query.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretUrl(Url);

/// The text is no URL. The message doesn't repeat it.
#[derive(Debug, thiserror::Error)]
#[error("not a URL ({0}); write it with its scheme, as in https://host/path")]
pub struct InvalidUrl(url::ParseError);

impl<'de> Deserialize<'de> for SecretUrl {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(D::Error::custom)
    }
}

impl SecretUrl {
    /// The whole URL, for the client that connects to it.
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }

    /// Its scheme, in lower case.
    pub fn scheme(&self) -> &str {
        self.0.scheme()
    }

    /// Its user and password, decoded, if it has either.
    pub fn credentials(&self) -> Option<(String, Secret)> {
        let (user, password) = (self.0.username(), self.0.password());
        (!user.is_empty() || password.is_some())
            .then(|| (decoded(user), Secret(decoded(password.unwrap_or_default()))))
    }

    /// Masks every piece of the URL that could be a key, for text from a library or a server.
    pub fn redact(&self, text: &str) -> String {
        let url = &self.0;
        let pieces = [url.username(), self.split_host().0, url.path()]
            .into_iter()
            .chain(url.query())
            .chain(url.fragment())
            .flat_map(|part| part.split(['/', '&', '=', '.']))
            .filter(|piece| piece.len() >= SHORTEST_KEY)
            .chain(url.password());
        let mut spellings: Vec<_> = pieces.flat_map(|raw| [raw.to_owned(), decoded(raw)]).collect();
        if let Some((user, password)) = self.credentials() {
            // Clients send these as `Authorization: Basic …`. An echo may escape its punctuation.
            let basic = BASE64_STANDARD.encode(format!("{user}:{}", password.expose()));
            let runs = basic.split(['+', '/', '=']).filter(|run| run.len() >= SHORTEST_KEY);
            spellings.extend(runs.map(str::to_owned));
            spellings.push(basic);
        }
        mask(&text.replace(self.expose(), &self.to_string()), spellings.iter().map(String::as_str))
    }

    /// The subdomains, and the rest of the host.
    fn split_host(&self) -> (&str, &str) {
        let host = self.0.host_str().unwrap_or_default();
        let is_name = matches!(self.0.host(), Some(Host::Domain(_)))
            && host.parse::<std::net::Ipv4Addr>().is_err();
        // `key.localhost` has its subdomain in front of a single label.
        let labels_shown = if host.ends_with(".localhost") { 1 } else { 2 };
        match host.rmatch_indices('.').nth(labels_shown - 1) {
            Some((dot, _)) if is_name => host.split_at(dot),
            _ => ("", host),
        }
    }
}

fn decoded(piece: &str) -> String {
    percent_decode_str(piece).decode_utf8_lossy().into_owned()
}

fn mask<'a>(text: &str, secrets: impl Iterator<Item = &'a str>) -> String {
    let mut secrets: Vec<_> = secrets.filter(|secret| !secret.is_empty()).collect();
    // Longest first, or masking a short piece would hide a longer one from the search.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
}

impl FromStr for SecretUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        Url::parse(text).map(Self).map_err(InvalidUrl)
    }
}

impl fmt::Display for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subdomains, domain) = self.split_host();
        let hidden = if subdomains.is_empty() { "" } else { MASK };
        write!(f, "{}://{hidden}{domain}", self.0.scheme())?;
        self.0.port().map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_only_where_the_url_points() {
        for (url, shown) in [
            ("https://user:pw@key.eu.example.com/v2/key?k=key#key", "https://***.example.com"),
            ("http://127.0.0.1:8545/key", "http://127.0.0.1:8545"),
            ("postgres://me:pw@10.1.2.3/db", "postgres://10.1.2.3"),
            ("ws://key.localhost:1/", "ws://***.localhost:1"),
            ("http://[::1]:80/key", "http://[::1]"),
        ] {
            let url: SecretUrl = url.parse().unwrap();
            assert_eq!(format!("{url} {url:?}"), format!("{shown} {shown}"));
        }
    }

    #[test]
    fn masks_a_key_that_a_server_echoes() {
        let url: SecretUrl =
            "https://USER1:p%40s@subkey.example.com/v2/PATHKEY?token=QUERY%2BKEY".parse().unwrap();
        assert_eq!(
            url.redact("v2: no USER1, p@s, p%40s, subkey, PATHKEY or QUERY+KEY here"),
            "v2: no ***, ***, ***, ***, *** or *** here"
        );
    }

    #[test]
    fn masks_the_authorization_header_that_clients_make_of_it() {
        for (credentials, echo, masked) in [
            // The example of RFC 7617.
            ("Aladdin:open%20sesame", "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==.", "Basic ***."),
            ("Aladdin:open%20sesame", "QWxhZGRpbjpvcGVuIHNlc2FtZQ%3D%3D", "***%3D%3D"),
            (":secret", "Basic OnNlY3JldA==", "Basic ***"),
            ("apikey", "Basic YXBpa2V5Og==", "Basic ***"),
            ("me:ab%3Fcdefgh", "bWU6YWI/Y2RlZmdo", "***"),
            ("me:ab%3Fcdefgh", r"bWU6YWI\/Y2RlZmdo", r"***\/***"),
        ] {
            let url: SecretUrl = format!("https://{credentials}@example.com").parse().unwrap();
            assert_eq!(url.redact(echo), masked);
        }
    }
}
