//! Rules for the workspace as a whole.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod architecture;
mod modules;
mod packages;
