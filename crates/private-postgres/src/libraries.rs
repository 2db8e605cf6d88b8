//! Saying what to install when a program lacks a shared library.

use std::fmt;

/// What PostgreSQL may be linked against: the start of each file's name, and its Debian package.
const DEBIAN_PACKAGES: [(&str, &str); 10] = [
    ("libxml2.", "libxml2"),
    ("libxslt.", "libxslt1.1"),
    ("libssl.", "openssl"),
    ("libcrypto.", "openssl"),
    ("libgssapi_krb5.", "libgssapi-krb5-2"),
    ("libkrb5.", "libkrb5-3"),
    ("liblz4.", "liblz4-1"),
    ("libzstd.", "libzstd1"),
    ("libz.", "zlib1g"),
    ("libpam.", "libpam0g"),
];

/// The name of a library's file, such as `libxml2.so.2`.
pub(super) struct MissingLibrary<'a>(&'a str);

impl<'a> MissingLibrary<'a> {
    /// Reads the complaint of glibc's loader or of musl's.
    pub(super) fn named_in(output: &'a str) -> Option<Self> {
        let (_, rest) = ["while loading shared libraries: ", "Error loading shared library "]
            .into_iter()
            .find_map(|words| output.split_once(words))?;
        Some(Self(rest.split_once(':')?.0))
    }
}

impl fmt::Display for MissingLibrary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.0;
        let debian = match DEBIAN_PACKAGES.iter().find(|(start, _)| file.starts_with(start)) {
            Some((_, package)) => format!("`apt install {package}`"),
            None => format!("`apt-file search {file}` names the package"),
        };
        write!(
            f,
            "it needs the library {file}. Install that ({debian}, `dnf install '{file}()(64bit)'`)"
        )
    }
}
