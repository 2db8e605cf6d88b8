//! The program still runs. That it still compiles is most of the test.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

use std::{fs::Permissions, os::unix::fs::PermissionsExt, process::Command};

fn output_of(arguments: &[&str]) -> String {
    // Under root, the private PostgreSQL runs as another account.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir();
    let folder = folder.unwrap();
    let mut program = Command::new(env!("CARGO_BIN_EXE_release-1-program"));
    program.args(arguments).current_dir(&folder).env_remove("DATABASE_URL");
    let output = program.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_api_of_release_1_still_works() {
    assert_eq!(output_of(&[]), "every check passed\n");
}

#[test]
fn a_program_of_release_1_is_still_the_prism_command() {
    assert!(output_of(&["schema"]).contains("\"networks\""));
}
