//! What prism's adapters share to speak TLS.
//!
//! This is plumbing for prism's own adapters, and its items may change.

/// Gives rustls a default crypto provider, unless the program has chosen one.
///
/// Without one, rustls panics in a program whose crates enable both `aws-lc-rs` and `ring`. Call
/// this just before a library that relies on the default connects, so that the program has had
/// its chance to choose. reqwest, lapin and the AWS SDK need no help.
#[doc(hidden)]
pub fn ensure_provider() {
    // It fails only if there is one already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
