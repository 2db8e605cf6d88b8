//! The tutorial, typed into a shell, prints what it shows.

use std::{fs, io::Write, path::Path, process::Stdio};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::{Instant, timeout},
};

use crate::{
    project::Project,
    servers::free_port,
    support::{PATIENCE, eventually, manual::ROOT},
};

const PROMPT: &str = "the command has ended";
/// These change nothing, so they are repeated until prism has caught up with the reader's pace.
const LOOKS: [&str; 5] = ["cast block-number", "cat ", "curl ", "grep ", "prism status"];

struct Shell {
    keys: ChildStdin,
    screen: Lines<BufReader<ChildStdout>>,
    process: Child,
}

impl Shell {
    fn start(folder: &Path) -> Self {
        let bin = Path::new(env!("CARGO_BIN_EXE_prism")).parent().unwrap().display();
        let path = format!("{bin}:{}", std::env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.current_dir(folder).env_clear().env("PATH", path).env("HOME", folder).process_group(0);
        let mut process = bash.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let screen = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { keys: process.stdin.take().unwrap(), screen, process }
    }

    async fn run(&mut self, command: &str) -> String {
        let typed = format!("{{ {command}\n}} 2>&1 </dev/null; echo '{PROMPT}'\n");
        self.keys.write_all(typed.as_bytes()).await.unwrap();
        let mut output = String::new();
        loop {
            let line = timeout(PATIENCE, self.screen.next_line()).await.expect(command);
            let line = line.unwrap().unwrap();
            match line.strip_suffix(PROMPT) {
                Some(rest) => return output + rest,
                None => output += &format!("{line}\n"),
            }
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.process.id().unwrap() as i32), Signal::SIGTERM);
    }
}

/// `…` in `shown` stands for what differs from run to run, within a line.
fn matches(shown: &str, printed: &str) -> bool {
    fn line_matches(shown: &str, printed: &str) -> bool {
        let Some((start, rest)) = shown.split_once('…') else { return shown == printed };
        printed.strip_prefix(start).is_some_and(|it| {
            (0..=it.len()).any(|at| it.get(at..).is_some_and(|it| line_matches(rest, it)))
        })
    }
    let [shown, printed] = [shown, printed].map(|text| Vec::from_iter(text.trim_end().lines()));
    shown.len() == printed.len()
        && shown.iter().zip(printed).all(|(a, b)| line_matches(a.trim_end(), b.trim_end()))
}

#[tokio::test]
#[ignore = "needs anvil, cast, curl and python3; `cargo xtask test` runs it"]
async fn each_step_prints_what_the_page_shows() {
    let project = Project::without_database();
    for file in fs::read_dir(format!("{ROOT}/docs/examples/tutorial")).unwrap().flatten() {
        fs::copy(file.path(), project.path().join(file.file_name())).unwrap();
    }
    let mut page = fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    // Marked first, since one free port may have another's digits in it.
    let ports = ["8545", "3000", "8080"];
    for port in ports {
        page = page.replace(port, &format!("<{port}>"));
    }
    for port in ports {
        page = page.replace(&format!("<{port}>"), &free_port().to_string());
    }

    let (mut shell, mut compared) = (Shell::start(project.path()), 0);
    for block in page.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if language == "yaml" {
            let mut options = fs::File::options();
            let config = options.create(true).append(true).open(project.path().join("prism.yaml"));
            config.unwrap().write_all(text.as_bytes()).unwrap();
            continue;
        }
        assert_eq!(language, "console");
        for step in format!("\n{text}").split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let is_look = LOOKS.iter().any(|start| command.starts_with(start));
            let last_try = Instant::now() + PATIENCE / 2;
            eventually(command, async || {
                let printed = shell.run(command).await;
                let is_shown = matches(shown, &printed);
                let may_wait = is_look && Instant::now() < last_try;
                assert!(is_shown || may_wait, "$ {command}\n{printed}\nis not\n{shown}");
                is_shown
            })
            .await;
            compared += usize::from(!shown.is_empty());
        }
    }
    assert!(compared >= 10, "only {compared} outputs were found");
}
