//! What the binary embeds travels with the packages.

use std::process::Command;

#[test]
fn each_package_has_the_files_that_it_embeds() {
    let migrations = std::fs::read_dir("../migrations").unwrap();
    let migrations =
        migrations.map(|it| format!("migrations/{}", it.unwrap().file_name().display()));
    let under = |folder: &str, names: &[&str]| {
        names.iter().map(|name| format!("{folder}/{name}")).collect()
    };
    for (package, embedded) in [
        ("prism-infra-postgres", migrations.collect::<Vec<_>>()),
        (
            "prism-infra-http",
            under("src", &["page/style.css", "page/status.js", "graphql/common.graphql"]),
        ),
        ("prism-app", under("src", &["commands/init.yaml"])),
    ] {
        let mut cargo = Command::new(env!("CARGO"));
        let output = cargo
            .args(["package", "--list", "--allow-dirty", "--package", package])
            .output()
            .unwrap();
        let listed = String::from_utf8(output.stdout).unwrap();
        for file in embedded {
            assert!(listed.lines().any(|line| line == file), "{package} lacks {file}");
        }
    }
}
