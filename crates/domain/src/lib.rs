//! prism's model, ports and decisions.
//!
//! Nothing here knows of a runtime, a database or a wire format. Adapters implement the traits in
//! [`ports`], and `prism-app` wires them together.

mod batch;
mod chains;
mod contract;
mod derive;
mod finality;
mod model;
pub mod ports;
mod reorg;
mod roster;
mod secret;
mod stream;
mod word;

pub use batch::{BatchLimits, BatchService, Write};
pub use contract::*;
pub use derive::{AccountActivity, account_activity};
pub use finality::{Finality, FinalityOutcome, FinalityTag, FinalityTracker};
pub use model::*;
pub use reorg::*;
pub use roster::{Attendance, Duty, Instance, InstanceId, Lease, Roster};
pub use secret::{InvalidUrl, Secret, SecretUrl};
pub use stream::*;
