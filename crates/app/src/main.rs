//! The `prism` command.

fn main() -> std::process::ExitCode {
    prism_app::main()
}
