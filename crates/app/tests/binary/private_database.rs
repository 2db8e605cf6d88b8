//! Running with no database configured.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use sqlx::{Connection, PgConnection};

use crate::project::{Project, node};

/// The server's process id and port, while it runs.
fn server(project: &Project) -> Option<(Pid, String)> {
    let text =
        fs::read_to_string(project.path().join(".prism/postgres/data/postmaster.pid")).ok()?;
    let lines: Vec<_> = text.lines().collect();
    Some((Pid::from_raw(lines[0].parse().unwrap()), lines[3].to_owned()))
}

#[tokio::test]
async fn it_keeps_its_data_through_stops_restarts_and_kills() {
    let (project, node) = (Project::without_database(), node(5).await);
    let run = format!("run --rpc {} --from 0", node.url());
    let grows_to = async |tip: u64| {
        node.update(|chain| chain.mine(tip - chain.head().number));
        format!("stored up to block {tip} ")
    };
    let mut prism = project.start(&run);
    prism.await_log(&grows_to(5).await).await;

    let psql = prism
        .log()
        .lines()
        .find_map(|line| Some(line.split_once("reach it with: ")?.1.to_owned()))
        .unwrap();
    let count = std::process::Command::new("sh")
        .arg("-c")
        .arg(format!("{psql} -XAtc 'SELECT count(*) FROM blocks'"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&count.stdout), "6\n", "{count:?}");
    let (pid, port) = server(&project).unwrap();
    assert!(
        PgConnection::connect(&format!("postgres://prism:guess@127.0.0.1:{port}/postgres"))
            .await
            .is_err()
    );
    for secret in [".prism/pgpass", ".prism/postgres"] {
        assert_eq!(
            fs::metadata(project.path().join(secret)).unwrap().permissions().mode() & 0o077,
            0,
            "{secret}"
        );
    }
    assert_eq!(project.status().await["networks"][0]["tip_block"], 5);
    assert_eq!(
        server(&project).unwrap().0,
        pid,
        "`status` leaves the server to the running instance"
    );

    kill(pid, Signal::SIGINT).unwrap();
    prism.await_log(&grows_to(7).await).await;

    prism.kill().await;
    let mut prism = project.start(&run);
    prism.await_log(&grows_to(8).await).await;
    prism.kill().await;
    kill(server(&project).unwrap().0, Signal::SIGKILL).unwrap();
    let mut prism = project.start(&run);
    prism.await_log(&grows_to(9).await).await;

    prism.stop().await;
    assert_eq!(server(&project), None);
    assert!(
        project
            .run(&format!("verify --rpc {}", node.url()), 0)
            .await
            .stdout()
            .contains("blocks 0 to 9 equal")
    );
    assert_eq!(server(&project), None);
}

/// Under root, the server's own account can't enter such a folder.
#[tokio::test]
async fn it_works_in_a_folder_that_only_its_owner_can_enter() {
    let (project, node) = (Project::without_database(), node(2).await);
    fs::set_permissions(project.path(), Permissions::from_mode(0o700)).unwrap();
    project.run(&format!("run --rpc {} --from 0 --to 2", node.url()), 0).await;
    assert_eq!(project.status().await["networks"][0]["tip_block"], 2);
    fs::remove_dir_all(project.path().join(".prism/postgres").canonicalize().unwrap()).unwrap();
}
