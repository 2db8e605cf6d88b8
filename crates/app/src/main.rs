//! The `prism` command.

fn main() -> std::process::ExitCode {
    prism_app::Prism::new().main()
}
