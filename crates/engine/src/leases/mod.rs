//! Being one of several instances on a database. A lone instance takes the same path.

mod keeper;
mod tenure;

pub use keeper::Keeper;
pub use tenure::Tenure;
