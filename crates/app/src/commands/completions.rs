use clap::CommandFactory;
use clap_complete::Shell;

use crate::{cli::Cli, terminal::Terminal};

pub(super) fn run(shell: Shell, terminal: &Terminal) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "prism", &mut script);
    terminal.say(String::from_utf8_lossy(&script).trim_end());
}
