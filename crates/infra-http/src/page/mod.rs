//! The pages for browsers. Each is one file that loads nothing from elsewhere.

pub(crate) const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

macro_rules! page {
    ($body:literal, $($script:literal),+) => {
        concat!(
            include_str!("frame.html"),
            include_str!($body),
            "<style>",
            include_str!("style.css"),
            "</style><script>",
            include_str!("common.js"),
            $(include_str!($script),)+
            "</script>"
        )
    };
}

/// By path.
pub(crate) const ALL: [(&str, &str); 3] = [
    ("/", page!("status.html", "chain.js", "look_up.js", "status.js")),
    ("/docs", page!("docs.html", "docs.js")),
    ("/graphql", page!("explorer.html", "explorer.js")),
];
