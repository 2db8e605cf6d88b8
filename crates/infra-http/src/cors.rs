//! Letting pages from other origins call.

use std::{str::FromStr, time::Duration};

use axum::http::{HeaderValue, Method};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use url::{Position, Url};

/// How long a browser may go by a preflight.
const PREFLIGHT_LIFE: Duration = Duration::from_secs(600);

/// An entry of `api.cors`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AllowedOrigin {
    /// Every origin.
    Any,
    /// One, spelled as browsers send it.
    Only(HeaderValue),
}

/// The text is no origin.
#[derive(Debug, thiserror::Error)]
#[error(
    "expected a scheme and a whole host with no path, as in https://app.example or http://localhost:5173, or \"*\" for every origin"
)]
pub struct InvalidOrigin;

impl FromStr for AllowedOrigin {
    type Err = InvalidOrigin;

    fn from_str(text: &str) -> Result<Self, InvalidOrigin> {
        if text.trim() == "*" {
            return Ok(Self::Any);
        }
        let url = Url::parse(text).map_err(|_| InvalidOrigin)?;
        let host = &url[Position::BeforeUsername..Position::AfterPort];
        let is_whole = !host.is_empty() && !host.contains(['*', '@', ',']);
        if !is_whole || !matches!(&url[Position::AfterPort..], "" | "/") {
            return Err(InvalidOrigin);
        }
        url[..Position::AfterPort].parse().map(Self::Only).map_err(|_| InvalidOrigin)
    }
}

/// `None` if there are no `origins`.
pub(crate) fn layer(origins: &[AllowedOrigin]) -> Option<CorsLayer> {
    let listed = origins.iter().map(|origin| match origin {
        AllowedOrigin::Any => None,
        AllowedOrigin::Only(origin) => Some(origin.clone()),
    });
    let allowed = listed.collect::<Option<Vec<_>>>().map_or(AllowOrigin::any(), AllowOrigin::list);
    let layer = CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .max_age(PREFLIGHT_LIFE);
    (!origins.is_empty()).then_some(layer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_spelled_as_a_browser_sends_it_or_is_refused() {
        for (written, sent) in [
            ("https://App.Example/", "https://app.example"),
            ("https://app.example:443", "https://app.example"),
            ("http://localhost:5173", "http://localhost:5173"),
            ("https://bücher.example", "https://xn--bcher-kva.example"),
            ("capacitor://localhost", "capacitor://localhost"),
        ] {
            let sent = AllowedOrigin::Only(HeaderValue::from_static(sent));
            assert_eq!(written.parse().ok(), Some(sent));
        }
        for written in [
            "app.example",
            "localhost:5173",
            "null",
            "https://app.example/page",
            "https://*.example",
            "https://a.example,b.example",
            "https://user@app.example",
        ] {
            assert!(written.parse::<AllowedOrigin>().is_err(), "{written}");
        }
    }
}
