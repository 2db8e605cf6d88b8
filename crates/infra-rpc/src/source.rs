use std::{
    num::NonZeroU32,
    ops::RangeInclusive,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::join_all;
use prism_domain::{
    Address, Block, BlockNumber, BlockRef, ChainId, FinalityTag, Header, TxHash,
    internal::{BlockRequest, Token},
    ports::{ChainHeaders, ChainSource, LogPage, LogQuery, SourceError, SourceFault},
};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Findings, Integrity, RpcConfig, RpcConfigError,
    endpoint::Endpoint,
    failover::{Failover, Member},
    integrity::{Quirks, Rules, Skipped},
    lock,
    rationing::{Purpose, Question, Rationing},
};

/// How long polls may find the same head before the other endpoints are asked for theirs.
const STALL: Duration = Duration::from_secs(2);
/// While it moves they are asked this often, and must be this far ahead: the node may be syncing.
const COMPARISON: Duration = Duration::from_secs(30);
const CLEAR_LEAD: u64 = 16;
/// How long an endpoint that isn't the one in use may hold up a question put to all.
const SECOND_OPINION: Duration = Duration::from_secs(2);
/// At one call a second. A token's three calls then take a quarter of what is allowed.
const SECONDS_FOR_A_TOKEN: Duration = Duration::from_secs(12);

/// A [`ChainSource`] over one or more JSON-RPC endpoints.
pub struct RpcSource {
    members: Failover,
    chain_id: Arc<OnceLock<ChainId>>,
    integrity: Option<Integrity>,
    skipped: Skipped,
    heads: Mutex<Heads>,
    rationing: Rationing,
    rate_cap: Option<NonZeroU32>,
}

#[derive(Default)]
struct Heads {
    /// The head returned last, and when a poll first found that it hadn't risen.
    last: BlockNumber,
    still_since: Option<Instant>,
    /// Whether the last poll failed.
    unreachable: bool,
    /// When the other endpoints were last asked for theirs.
    compared_at: Option<Instant>,
}

/// Which endpoint has a block on its chain.
enum Support<'a> {
    InUse,
    /// Another has it, and the one in use doesn't.
    Elsewhere {
        dissenter: &'a Member,
    },
    Nowhere,
}

impl RpcSource {
    /// Prepares the clients. Nothing is sent yet.
    pub fn new(config: &RpcConfig) -> Result<Self, RpcConfigError> {
        let chain_id = Arc::new(OnceLock::new());
        let member = |(position, endpoint): (usize, &crate::EndpointConfig)| {
            let label = match config.endpoints.len() {
                1 => endpoint.url.to_string(),
                _ => format!("{} (rpc {})", endpoint.url, position + 1),
            };
            Ok(Arc::new(Member::new(
                Endpoint::new(label, endpoint.clone(), config)?,
                chain_id.clone(),
            )))
        };
        let members: Vec<_> =
            config.endpoints.iter().enumerate().map(member).collect::<Result<_, _>>()?;
        if members.is_empty() {
            return Err(RpcConfigError::NoEndpoint);
        }
        Ok(Self {
            members: Failover(members),
            chain_id,
            integrity: config.integrity,
            skipped: config.skip_checks.iter().copied().fold(Skipped::default(), Skipped::with),
            heads: Mutex::default(),
            rationing: Rationing::default(),
            rate_cap: config.max_requests_per_second,
        })
    }

    /// What each endpoint has shown of itself so far.
    #[doc(hidden)]
    pub fn findings(&self) -> Vec<Findings> {
        self.members.0.iter().map(|member| member.findings()).collect()
    }

    async fn ask<'a, T, F>(
        &'a self,
        question: Question,
        attempt: impl Fn(&'a Endpoint) -> F,
    ) -> Result<(T, &'a Member), SourceError>
    where
        F: Future<Output = Result<T, SourceFault>>,
    {
        self.rationing.ask(question, self.members.ask(question.purpose(), attempt)).await
    }

    fn rules(&self) -> Rules {
        // Endpoints are verified before they are asked, so by then the chain is known.
        let quirks = Quirks::of(self.chain_id.get().copied().unwrap_or(ChainId(0)));
        let integrity = self.integrity.unwrap_or(quirks.integrity);
        Rules { integrity, skipped: self.skipped, quirks }
    }

    /// If it is time to compare `head` with the other endpoints': by how much one has to lead.
    fn lead_to_beat(&self, head: BlockNumber) -> Option<u64> {
        let mut heads = lock(&self.heads);
        let before = std::mem::replace(&mut heads.last, head);
        let still_since = heads.still_since.unwrap_or_else(Instant::now);
        heads.still_since = (head <= before).then_some(still_since);
        let stalled = heads.still_since.is_some_and(|since| since.elapsed() >= STALL);
        let pause = if stalled { STALL } else { COMPARISON };
        (head < before || heads.compared_at.is_none_or(|at| at.elapsed() > pause)).then(|| {
            heads.compared_at = Some(Instant::now());
            if stalled || head < before { 1 } else { CLEAR_LEAD }
        })
    }

    async fn support_for(&self, block: BlockRef) -> Result<Support<'_>, SourceError> {
        let in_use = self.ask(Question::Headers(block.number), |endpoint| async move {
            match endpoint.header(block.number).await {
                Err(SourceFault::Missing(_)) => Ok(false),
                header => Ok(header?.hash == block.hash),
            }
        });
        let (served, asked) = in_use.await?;
        if served {
            return Ok(Support::InUse);
        }
        let others = self.members.0.iter().filter(|other| !std::ptr::eq(&***other, asked));
        let answers = others.map(|other| {
            timeout(SECOND_OPINION, async { other.verified().await?.header(block.number).await })
        });
        let mut headers = join_all(answers).await.into_iter().flatten().flatten();
        Ok(match headers.any(|header| header.hash == block.hash) {
            true => Support::Elsewhere { dissenter: asked },
            false => Support::Nowhere,
        })
    }

    /// The highest head of the other endpoints, if `member` is still below it when asked again.
    async fn overtake(&self, member: &Member, head: BlockNumber, lead: u64) -> Option<Header> {
        let others = self
            .members
            .0
            .iter()
            .filter(|other| !other.is_resting() && !std::ptr::eq(&***other, member));
        let heads = join_all(others.map(|other| async move {
            let asked =
                timeout(SECOND_OPINION, async { other.verified().await?.head().await }).await;
            let answer =
                asked.unwrap_or_else(|_| Err(SourceFault::Unavailable("no answer in time".into())));
            answer.inspect_err(|fault| self.members.blame(other, fault)).ok()
        }));
        let best = heads
            .await
            .into_iter()
            .flatten()
            .filter(|other| other.number >= head + lead)
            .max_by_key(|other| other.number)?;
        if member.endpoint.head().await.is_ok_and(|again| again.number >= best.number) {
            return None;
        }
        let behind = format!("its head is {head} while another endpoint has {}", best.number);
        self.members.blame(member, &SourceFault::Unavailable(behind));
        lock(&self.heads).last = best.number;
        Some(best)
    }
}

#[async_trait]
impl ChainHeaders for RpcSource {
    async fn headers(
        &self,
        range: RangeInclusive<BlockNumber>,
    ) -> Result<Vec<Header>, SourceError> {
        let question = Question::Headers(*range.start());
        Ok(self.ask(question, |endpoint| endpoint.headers(range.clone())).await?.0)
    }

    async fn serves(&self, block: BlockRef) -> Result<bool, SourceError> {
        Ok(!matches!(self.support_for(block).await?, Support::Nowhere))
    }

    async fn insist_on(&self, block: BlockRef) -> Result<bool, SourceError> {
        let support = self.support_for(block).await?;
        if let Support::Elsewhere { dissenter } = support {
            let why = format!(
                "it lacks block {block}, which can't be rolled back and which another endpoint has"
            );
            self.members.blame(dissenter, &SourceFault::Inconsistent(why));
        }
        Ok(!matches!(support, Support::Nowhere))
    }
}

#[async_trait]
impl ChainSource for RpcSource {
    async fn identify(&self, expected: Option<ChainId>) -> Result<ChainId, SourceError> {
        if let Some(expected) = expected {
            self.chain_id.get_or_init(|| expected);
        }
        let (_, member) = self.members.ask(Purpose::Blocks, |_| async { Ok(()) }).await?;
        // A spare on the wrong chain should be reported now, and not when it is needed.
        for spare in self.members.0.iter().filter(|spare| !spare.is_resting()).cloned() {
            tokio::spawn(async move {
                if let Err(fault) = spare.verified().await {
                    tracing::warn!(endpoint = %spare.endpoint.label, "this spare endpoint can't be used: {fault}");
                }
            });
        }
        self.chain_id.get().copied().ok_or_else(|| SourceError {
            endpoint: member.endpoint.label.clone(),
            fault: SourceFault::Missing("its chain id".into()),
        })
    }

    async fn head(&self) -> Result<Header, SourceError> {
        let polled = self.members.ask(Purpose::Blocks, Endpoint::head).await;
        if std::mem::replace(&mut lock(&self.heads).unreachable, polled.is_err()) && polled.is_ok()
        {
            self.rationing.forgive();
        }
        let (mut head, member) = polled?;
        if let Some(lead) = self.lead_to_beat(head.number)
            && let Some(higher) = self.overtake(member, head.number, lead).await
        {
            head = higher;
        }
        self.members.revisit(head.number);
        Ok(head)
    }

    async fn tagged(&self, tag: FinalityTag) -> Result<Option<BlockRef>, SourceError> {
        let (tagged, asked) = self.ask(Question::Tag, |endpoint| endpoint.tagged(tag)).await?;
        // A chain has the tag if any of its endpoints does.
        let others = self.members.0.iter().filter(|other| {
            tagged.is_none() && !other.is_resting() && !std::ptr::eq(&***other, asked)
        });
        let answers = others.map(|other| {
            timeout(SECOND_OPINION, async { other.verified().await?.tagged(tag).await })
        });
        Ok(join_all(answers).await.into_iter().flatten().flatten().flatten().next().or(tagged))
    }

    async fn block(&self, number: BlockNumber) -> Result<Block, SourceError> {
        self.requested_block(BlockRequest::plain(number)).await
    }

    async fn logs(&self, query: &LogQuery) -> Result<LogPage, SourceError> {
        let question = Question::Logs(*query.range.start());
        Ok(self.ask(question, |endpoint| endpoint.logs(query, self.rules())).await?.0)
    }

    async fn requested_block(&self, request: BlockRequest) -> Result<Block, SourceError> {
        let question = if request.is_history { Question::OldBlock } else { Question::Block };
        let attempt = |endpoint| Endpoint::block(endpoint, request, self.rules());
        Ok(self.ask(question(request.number), attempt).await?.0)
    }

    async fn token(&self, address: Address, seen_in: BlockNumber) -> Result<Token, SourceError> {
        let read = self.members.ask(Purpose::Tokens, |endpoint| endpoint.token(address, seen_in));
        let (token, member) = read.await?;
        // Of a limit that the endpoint has shown, most is left to blocks.
        let limits = [member.findings().calls_a_second, self.rate_cap.map(NonZeroU32::get)];
        if let Some(limit) = limits.into_iter().flatten().min() {
            sleep(SECONDS_FOR_A_TOKEN / limit.max(1)).await;
        }
        Ok(token)
    }

    async fn senders(
        &self,
        block: BlockRef,
    ) -> Result<Vec<(TxHash, Option<Address>)>, SourceError> {
        Ok(self.ask(Question::Senders(block.number), |endpoint| endpoint.senders(block)).await?.0)
    }

    fn health(&self) -> Vec<(String, Option<SourceFault>)> {
        self.members
            .0
            .iter()
            .map(|member| (member.endpoint.label.clone(), member.fault()))
            .collect()
    }

    fn endpoint(&self) -> String {
        self.members.candidates(Purpose::Blocks)[0].endpoint.label.clone()
    }
}
