//! prism's REST and GraphQL APIs, its live updates, its metrics route and its pages.
//!
//! Only `prism-app` uses this crate's items, and they may change.

mod api;
mod connections;
mod cors;
mod cursor;
mod error;
mod graphql;
mod guard;
mod live;
mod openapi;
mod page;
mod params;
mod paths;
mod rest;
mod routes;

#[doc(hidden)]
pub use self::{
    api::{Api, Network},
    cors::AllowedOrigin,
    routes::Routes,
};
