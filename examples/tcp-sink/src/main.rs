//! The `prism` command, with a `tcp` stream type and a callback.

use std::process::ExitCode;

use prism_app::Prism;
use prism_domain::ReorgNotice;
use tcp_sink::TcpSink;

fn main() -> ExitCode {
    Prism::new()
        .sink("tcp", |options, _context| Ok(TcpSink::new(options)))
        .on_reorg(async |ReorgNotice { network, reorg, .. }| {
            println!("{network} forked after block {}", reorg.fork_block);
            Ok(())
        })
        .main()
}
