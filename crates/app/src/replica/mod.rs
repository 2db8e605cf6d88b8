//! Being one of several instances on a database. A lone instance takes the same path.

mod keeper;
mod standby;
mod tenure;

pub(crate) use keeper::Keeper;
pub(crate) use tenure::Tenure;
