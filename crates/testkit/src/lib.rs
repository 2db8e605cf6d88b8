//! A simulated chain, a node that serves it with injectable faults, and what prism's tables must
//! hold for it.
//!
//! ```
//! let mut chain = prism_testkit::SimChain::new(7);
//! chain.mine(10);
//! let orphans = chain.fork(3);
//! chain.mine(2); // The winning branch is shorter.
//! assert_eq!((orphans.len(), chain.head().number), (3, 9));
//! ```

mod chain;
mod consumer;
mod expected;
mod node;
mod sim_sink;
mod sink_contract;
mod source_contract;

pub use chain::{Branch, SimBlock, SimChain, SimEvent, SimTx, Traffic};
pub use consumer::Consumer;
pub use expected::{Row, Tables};
pub use node::{BatchRefusal, Effect, Fault, SimNode};
pub use sim_sink::SimSink;
pub use sink_contract::{Destination, check_sink};
pub use source_contract::check_source;
