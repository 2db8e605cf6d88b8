//! How long a network goes without an owner.

use std::time::{Duration, Instant};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{Error, Result, rig::Rig};

const PATIENCE: Duration = Duration::from_secs(60);

/// On a database that holds `stored` blocks. It gives the slowest of `runs`.
pub(crate) async fn measure(rig: &mut Rig, stored: u64, runs: usize) -> Result {
    rig.configure("", "")?;
    let (mut head, mut owner) = (stored, rig.prism("run").spawn()?);
    until(rig, "SELECT count(*) = 1 FROM leases").await?;
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let mut slowest = Duration::ZERO;
        for _ in 0..runs {
            let standby = rig.prism("run").spawn()?;
            until(rig, "SELECT count(*) = 2 FROM instances").await?;
            let pid =
                owner.id().ok_or_else(|| Error::Failed("the owner has exited".into()))? as i32;
            let started = Instant::now();
            kill(Pid::from_raw(pid), signal).map_err(std::io::Error::from)?;
            head += 1;
            rig.node.set_head(head).await?;
            until(rig, &format!("SELECT tip_block = {head} FROM networks")).await?;
            slowest = slowest.max(started.elapsed());
            std::mem::replace(&mut owner, standby).kill().await?;
        }
        println!("from {signal} of the owner to the next block stored: at most {slowest:.1?}");
    }
    Ok(owner.kill().await?)
}

async fn until(rig: &Rig, condition: &str) -> Result {
    let started = Instant::now();
    while rig.query("prism", condition).await? != "t" {
        if started.elapsed() > PATIENCE {
            return Err(Error::Failed(format!("`{condition}` never held")));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
