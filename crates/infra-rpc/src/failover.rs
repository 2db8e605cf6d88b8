//! Which of a network's endpoints to ask.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use prism_domain::{
    BlockNumber, ChainId,
    ports::{SourceError, SourceFault},
};
use tokio::time::Instant;

use crate::{Findings, endpoint::Endpoint, lock, rationing::Purpose};

const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A look at a resting endpoint is cut short, so that it doesn't stretch the endpoint's deadlines.
const PROBE: Duration = Duration::from_secs(2);
/// After this long without a fault, an endpoint's past is forgotten.
const CLEAN_SLATE: Duration = Duration::from_secs(120);

/// An endpoint and its health.
pub(crate) struct Member {
    pub endpoint: Endpoint,
    for_background: Endpoint,
    for_tokens: Endpoint,
    /// Shared by the network's members.
    chain_id: Arc<OnceLock<ChainId>>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    /// Whether it has named the right chain since it was last unavailable.
    verified: bool,
    /// While it is set aside: when to look whether it has recovered.
    resting_until: Option<Instant>,
    /// Whether it gave no answer when it was last asked.
    silent: bool,
    last_answer: Option<Instant>,
    /// Why it was last set aside.
    fault: Option<SourceFault>,
    faults: u32,
    last_fault: Option<Instant>,
    /// When it last failed to give logs or history, if it hasn't given either since.
    background_failed_at: Option<Instant>,
}

impl Member {
    pub(crate) fn new(endpoint: Endpoint, chain_id: Arc<OnceLock<ChainId>>) -> Self {
        let (for_background, for_tokens) = (endpoint.another_queue(), endpoint.another_queue());
        Self { endpoint, for_background, for_tokens, chain_id, health: Mutex::default() }
    }

    pub(crate) fn findings(&self) -> Findings {
        let mut findings = self.endpoint.findings();
        for queue in [&self.for_background, &self.for_tokens] {
            findings.calls_a_second = findings.calls_a_second.max(queue.findings().calls_a_second);
        }
        findings
    }

    pub(crate) fn is_resting(&self) -> bool {
        lock(&self.health).resting_until.is_some()
    }

    /// Why it is set aside, if it is.
    pub(crate) fn fault(&self) -> Option<SourceFault> {
        let health = lock(&self.health);
        health.resting_until.and(health.fault.clone())
    }

    /// The endpoint, once it is known to serve the network's chain.
    pub(crate) async fn verified(&self) -> Result<&Endpoint, SourceFault> {
        if !lock(&self.health).verified {
            let actual = self.endpoint.chain_id().await?;
            let expected = *self.chain_id.get_or_init(|| actual);
            if actual != expected {
                return Err(SourceFault::WrongChain { expected, actual });
            }
            lock(&self.health).verified = true;
        }
        Ok(&self.endpoint)
    }

    /// Sets it aside, for longer each time. Returns whether it was in use until now.
    fn rest(&self) -> bool {
        let (mut health, now) = (lock(&self.health), Instant::now());
        if health.resting_until.is_some() {
            return false;
        }
        if health.last_fault.replace(now).is_some_and(|last| now - last > CLEAN_SLATE) {
            health.faults = 0;
        }
        health.extend_rest();
        true
    }

    fn resume(&self) -> bool {
        let mut health = lock(&self.health);
        (health.silent, health.last_answer) = (false, Some(Instant::now()));
        health.resting_until.take().is_some()
    }
}

impl Health {
    fn extend_rest(&mut self) {
        let rest = (FIRST_REST * 2u32.pow(self.faults.min(8))).min(LONGEST_REST);
        (self.resting_until, self.faults) = (Some(Instant::now() + rest), self.faults + 1);
    }
}

/// A network's endpoints, in order of preference. There is at least one.
pub(crate) struct Failover(pub Vec<Arc<Member>>);

impl Failover {
    /// The members in use, then those that rest, the last to have answered first. Silent ones
    /// would only cost time, and are left out while any member is in use.
    pub(crate) fn candidates(&self, purpose: Purpose) -> Vec<&Arc<Member>> {
        let (mut resting, mut in_use): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|member| member.is_resting());
        if purpose == Purpose::Background {
            in_use.sort_by_cached_key(|member| {
                lock(&member.health).background_failed_at.filter(|at| at.elapsed() < LONGEST_REST)
            });
        }
        resting.retain(|member| in_use.is_empty() || !lock(&member.health).silent);
        resting.sort_by_cached_key(|member| std::cmp::Reverse(lock(&member.health).last_answer));
        [in_use, resting].concat()
    }

    /// Asks each candidate in turn, until one answers.
    pub(crate) async fn ask<'a, T, F>(
        &'a self,
        purpose: Purpose,
        question: impl Fn(&'a Endpoint) -> F,
    ) -> Result<(T, &'a Member), SourceError>
    where
        F: Future<Output = Result<T, SourceFault>>,
    {
        let mut errors = Vec::new();
        for member in self.candidates(purpose) {
            let answer = match (member.verified().await, purpose) {
                (Ok(endpoint), Purpose::Blocks) => {
                    let answer = question(endpoint).await;
                    match &answer {
                        Ok(_) => drop(member.resume()),
                        Err(fault) => self.blame(member, fault),
                    }
                    answer
                }
                (Ok(_), Purpose::Background) => {
                    let answer = question(&member.for_background).await;
                    self.note_background(member, answer.as_ref().err());
                    answer
                }
                (Ok(_), Purpose::Tokens) => question(&member.for_tokens).await,
                (Err(fault), _) => {
                    self.blame(member, &fault);
                    Err(fault)
                }
            };
            match answer {
                Ok(answer) => return Ok((answer, member)),
                Err(fault) => {
                    errors.push(SourceError { endpoint: member.endpoint.label.clone(), fault });
                }
            }
        }
        // A fault that stops the network is reported only if every endpoint has it.
        errors.sort_by_key(|error| match error.fault {
            SourceFault::WrongChain { .. } => 2,
            SourceFault::Unsupported(_) => 1,
            _ => 0,
        });
        Err(errors.swap_remove(0))
    }

    fn note_background(&self, member: &Member, fault: Option<&SourceFault>) {
        let fault = fault.filter(|fault| !is_usual(fault));
        let failed_at = fault.map(|_| Instant::now());
        let was_fine =
            std::mem::replace(&mut lock(&member.health).background_failed_at, failed_at).is_none();
        if let Some(fault) = fault.filter(|_| was_fine && self.0.len() > 1) {
            tracing::warn!(endpoint = %member.endpoint.label, "asking other endpoints for logs and history for now: {fault}");
        }
    }

    pub(crate) fn blame(&self, member: &Member, fault: &SourceFault) {
        if is_usual(fault) {
            return;
        }
        if matches!(fault, SourceFault::Unavailable(_)) {
            // Whatever answers at this address after an outage may be another node.
            let mut health = lock(&member.health);
            (health.verified, health.silent) = (false, true);
        }
        lock(&member.health).fault = Some(fault.clone());
        if member.rest() && self.0.len() > 1 {
            tracing::warn!(endpoint = %member.endpoint.label, "leaving this endpoint for now: {fault}");
        }
    }

    /// Looks, in the background, whether members that have rested are level with `head` again.
    pub(crate) fn revisit(&self, head: BlockNumber) {
        for member in &self.0 {
            let mut health = lock(&member.health);
            if health.resting_until.is_none_or(|until| until > Instant::now()) {
                continue;
            }
            health.extend_rest();
            let member = member.clone();
            tokio::spawn(async move {
                let probe =
                    tokio::time::timeout(PROBE, async { member.verified().await?.head().await });
                let theirs = probe.await.ok().and_then(Result::ok);
                lock(&member.health).silent = theirs.is_none();
                if theirs.is_some_and(|theirs| theirs.number >= head) && member.resume() {
                    tracing::info!(endpoint = %member.endpoint.label, "this endpoint is back");
                }
            });
        }
    }
}

/// These happen to the best of nodes, at the head.
fn is_usual(fault: &SourceFault) -> bool {
    matches!(fault, SourceFault::Missing(_) | SourceFault::RemovedLog(_))
}
