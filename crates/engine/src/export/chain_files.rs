//! Making files straight from the chain, with the rows that the store would have.

use std::{collections::BTreeMap, mem::discriminant, ops::Range, sync::Arc};

use prism_domain::{
    BlockNumber, BlockRef, ChainId, Position,
    internal::{
        BatchPart, BlockNeeds, Children, Contract, ContractBatch, DatedRow, Draft, ExportError,
        FinalChain, GapId, GapPart, IndexSettings, Lack, Lake, LakeError, LakeFolder, Origin,
        RAW_LOGS, Table, TableBlock, first_to_confirm,
    },
    ports::{ChainSource, SourceError, SourceFault},
};

use super::retry::with_retries;
use crate::{NetworkSettings, Span, fetch_batch, follow::Feed};

/// By each table's name in the lake.
pub(super) type Drafts = BTreeMap<String, Box<dyn Draft>>;

struct Followed {
    contract: Arc<Contract>,
    blocks: Range<BlockNumber>,
    children: Arc<Children>,
    /// All children from before this block are known.
    searched_end: BlockNumber,
    span: Span,
    search_span: Span,
}

impl Followed {
    fn part(&self, blocks: &Range<BlockNumber>) -> Option<BatchPart> {
        let (first, end) = (blocks.start.max(self.blocks.start), blocks.end.min(self.blocks.end));
        let (contract, known) = (self.contract.clone(), self.children.clone());
        (first < end).then(|| BatchPart::new(contract, <_>::default(), first..=end - 1, known))
    }
}

/// One network's files, from its final blocks.
pub struct ChainFiles {
    source: Arc<dyn ChainSource>,
    lake: Arc<dyn Lake>,
    chain_id: ChainId,
    index: IndexSettings,
    chain: FinalChain,
    /// By name.
    contracts: Vec<Followed>,
    /// With what it fetches.
    feed: Option<((IndexSettings, BlockNeeds), Feed)>,
}

impl ChainFiles {
    /// `start` is where the contracts begin that have no start of their own, if that is known.
    pub async fn open(
        network: &NetworkSettings,
        start: Option<BlockNumber>,
        source: Arc<dyn ChainSource>,
        lake: Arc<dyn Lake>,
    ) -> Result<Self, ExportError> {
        let mut factories = network.contracts.iter().filter(|it| it.factory_filter().is_some());
        if let Some(factory) = factories.find(|it| it.start_block.or(start).is_none()) {
            let why =
                "has to be known from where to look for its children; give it a `start_block`";
            return Err(LakeError::Refused(format!(
                "contract `{}` has a factory, so it {why}",
                factory.name
            ))
            .into());
        }
        let chain_id = with_retries(async || source.identify(network.chain_id).await).await?;
        let find =
            async || FinalChain::find(source.clone(), network.finality, network.window_size).await;
        let Some(chain) = with_retries(find).await? else {
            let why =
                format!("{} has no final block, and only those are exported", source.endpoint());
            return Err(LakeError::Refused(why).into());
        };
        let follow = |contract: &Arc<Contract>| {
            let start = contract.start_block.or(start).unwrap_or(0);
            let blocks = start..contract.end_block.map_or(u64::MAX, |end| end + 1);
            let (children, span, search_span) = <_>::default();
            Followed {
                contract: contract.clone(),
                blocks,
                children,
                searched_end: start,
                span,
                search_span,
            }
        };
        let mut contracts = Vec::from_iter(network.contracts.iter().map(follow));
        contracts.sort_by(|a, b| a.contract.name.cmp(&b.contract.name));
        let index = network.index.clone();
        Ok(Self { source, lake, chain_id, index, chain, contracts, feed: None })
    }

    pub fn chain_id(&self) -> ChainId {
        self.chain_id
    }

    /// The newest block that was final when it was opened.
    pub fn last_final(&self) -> BlockNumber {
        self.chain.last
    }

    /// The files of `tables` for `blocks`. Whole blocks are fetched ahead as far as `run_end`, and
    /// `on_progress` is told of the blocks that are done.
    pub(super) async fn draft(
        &mut self,
        tables: &[Arc<Table>],
        blocks: &Range<BlockNumber>,
        run_end: BlockNumber,
        on_progress: &mut dyn FnMut(BlockNumber),
    ) -> Result<Drafts, ExportError> {
        let is_wanted = |it: &Followed| {
            tables
                .iter()
                .any(|table| *table == *RAW_LOGS || table.contract() == Some(&it.contract.name))
        };
        let members =
            Vec::from_iter((0..self.contracts.len()).filter(|at| is_wanted(&self.contracts[*at])));
        let needs_blocks = tables.iter().any(|it| matches!(it.origin, Origin::BuiltIn { .. }));
        let ends = members.iter().map(|at| self.contracts[*at].blocks.end);
        let end = if needs_blocks { blocks.end } else { blocks.end.min(ends.max().unwrap_or(0)) };
        if end > self.chain.last + 1 {
            let (last, endpoint) = (end - 1, self.source.endpoint());
            return Err(
                LakeError::Refused(format!("block {last} is not final at {endpoint}")).into()
            );
        }
        for &at in &members {
            let it = &self.contracts[at];
            if it.contract.factory_filter().is_some() && it.part(blocks).is_some() {
                self.read_logs(&[at], it.searched_end..blocks.start, None, &mut |_| {}).await?;
            }
        }
        let drafts = with_retries(async || {
            let mut drafts = Drafts::new();
            for table in tables {
                let file = LakeFolder::new(table, self.chain_id).file(blocks.clone());
                drafts.insert(file.folder.table.clone(), self.lake.draft(table, file));
            }
            let outcome = match needs_blocks {
                true => {
                    self.read_blocks(tables, &members, blocks, run_end, &mut drafts, on_progress)
                        .await
                }
                false => self.read_events(&members, blocks, &mut drafts, on_progress).await,
            };
            self.feed.take_if(|_| outcome.is_err());
            outcome.map(|()| drafts)
        })
        .await?;
        for at in members {
            let it = &mut self.contracts[at];
            it.searched_end = it.searched_end.max(blocks.end);
        }
        Ok(drafts)
    }

    fn batch(&self, members: &[usize], blocks: &Range<BlockNumber>) -> ContractBatch {
        let parts = members.iter().filter_map(|at| self.contracts[*at].part(blocks));
        ContractBatch::new(<_>::default(), parts.collect())
    }

    fn adopt_children(&mut self, parts: Vec<BatchPart>) {
        let found = Vec::from_iter(parts.into_iter().map(|it| (it.contract, it.children)));
        for (contract, children) in found.into_iter().filter(|it| !it.1.is_empty()) {
            let owners = self.contracts.iter_mut().filter(|it| it.contract.name == contract.name);
            owners.for_each(|it| Arc::make_mut(&mut it.children).extend(&children));
        }
    }

    async fn read_blocks(
        &mut self,
        tables: &[Arc<Table>],
        members: &[usize],
        blocks: &Range<BlockNumber>,
        run_end: BlockNumber,
        drafts: &mut Drafts,
        on_progress: &mut dyn FnMut(BlockNumber),
    ) -> Result<(), ExportError> {
        let entry = |it: &Arc<Table>| {
            if let Origin::BuiltIn { entry, .. } = it.origin { entry } else { None }
        };
        let mut batch = self.batch(members, blocks);
        let needs = BlockNeeds {
            logs: !batch.parts.is_empty(),
            senders: batch.parts.iter().any(|it| it.contract.with_sender),
        };
        // Traces, for one, are not fetched unless their table lacks its file.
        let entries = Vec::from_iter(
            tables.iter().filter_map(entry).chain(needs.logs.then_some("transactions")),
        );
        let wanted = (IndexSettings::new(&entries, self.index.large_transfer_threshold), needs);
        self.feed.take_if(|it| it.0 != wanted);
        let fresh = || (wanted.clone(), Feed::new(self.source.clone(), wanted.0.clone(), needs));
        let ((index, _), feed) = self.feed.get_or_insert_with(fresh);

        let mut newest = None::<BlockRef>;
        for number in blocks.clone() {
            let block = with_retries(async || feed.next(number, run_end - 1).await).await?;
            if newest.replace(block.header.id()).is_some_and(|parent| !block.header.extends(parent))
            {
                let fault = SourceFault::Inconsistent(format!("block {number} has another parent"));
                return Err(SourceError { endpoint: self.source.endpoint(), fault }.into());
            }
            for table in index.tables() {
                let Some(draft) = drafts.get_mut(&table.name) else { continue };
                draft.append(index.dated_rows(table, &block)).await?;
            }
            batch.add_whole(&block);
            let raw = append_events(drafts, std::mem::take(&mut batch.blocks)).await?;
            append_raw(drafts, raw).await?;
            on_progress(number);
        }
        // Its ancestors are final if it is.
        self.chain.confirm(newest.as_slice()).await?;
        self.adopt_children(batch.parts);
        Ok(())
    }

    /// A filter that contracts with and without addresses shared would match far too much.
    async fn read_events(
        &mut self,
        members: &[usize],
        blocks: &Range<BlockNumber>,
        drafts: &mut Drafts,
        on_progress: &mut dyn FnMut(BlockNumber),
    ) -> Result<(), ExportError> {
        let (mut rest, mut raw) = (members.to_vec(), Vec::new());
        while let Some(&first) = rest.first() {
            let kind = |at: usize| discriminant(&self.contracts[at].contract.emitters);
            let group = Vec::from_iter(rest.extract_if(.., |at| kind(*at) == kind(first)));
            let mut tell = |block| {
                if rest.is_empty() {
                    on_progress(block)
                }
            };
            raw.extend(self.read_logs(&group, blocks.clone(), Some(drafts), &mut tell).await?);
        }
        Ok(append_raw(drafts, raw).await?)
    }

    /// Adds the events of `blocks` to `drafts`, and returns the raw logs. With no `drafts`, it only
    /// looks for children.
    async fn read_logs(
        &mut self,
        members: &[usize],
        blocks: Range<BlockNumber>,
        mut drafts: Option<&mut Drafts>,
        on_progress: &mut dyn FnMut(BlockNumber),
    ) -> Result<Vec<DatedRow>, ExportError> {
        let (mut position, last) = (Position::default(), self.chain.last);
        (position.finalized, position.head) = (Some(last), Some(last));
        position.tip = Some(BlockRef { number: last, hash: <_>::default() });
        let (mut next, mut raw, is_search) = (blocks.start, Vec::new(), drafts.is_none());
        loop {
            let mut batch = self.batch(members, &(next..blocks.end));
            if batch.parts.is_empty() {
                return Ok(raw);
            }
            let leader = &mut self.contracts[members[0]];
            let span = if is_search { &mut leader.search_span } else { &mut leader.span };
            let asked = span.range(*batch.range().start(), blocks.end);
            batch.end_at(*asked.end());
            let search = GapPart::new(GapId(0), Lack::Children { factories: None }, None);
            batch.parts.iter_mut().for_each(|part| part.gap = is_search.then(|| search.clone()));
            let fetched = with_retries(async || {
                let fetched = fetch_batch(&*self.source, batch.clone(), position).await?;
                let ids = fetched.batch.blocks.iter().map(|block| block.id);
                let recent =
                    Vec::from_iter(ids.filter(|it| it.number >= first_to_confirm(&position)));
                self.chain.confirm(&recent).await.map(|()| fetched)
            })
            .await?;
            span.adjust(&asked, &fetched);
            next = fetched.batch.range().end() + 1;
            drop(batch);
            self.adopt_children(fetched.batch.parts);
            if let Some(drafts) = drafts.as_deref_mut() {
                raw.extend(append_events(drafts, fetched.batch.blocks).await?);
            }
            on_progress(next - 1);
        }
    }
}

/// Returns the raw logs, which all contracts share.
async fn append_events(
    drafts: &mut Drafts,
    blocks: Vec<TableBlock>,
) -> Result<Vec<DatedRow>, LakeError> {
    let mut tables = BTreeMap::<String, Vec<DatedRow>>::new();
    for TableBlock { id, timestamp, rows } in blocks {
        for row in rows {
            let name = row.table.lake_name().into_owned();
            tables.entry(name).or_default().push(DatedRow {
                block_number: id.number,
                timestamp,
                row,
            });
        }
    }
    let raw = tables.remove(&RAW_LOGS.name).unwrap_or_default();
    for (name, rows) in tables {
        if let Some(draft) = drafts.get_mut(&name) {
            draft.append(rows).await?;
        }
    }
    Ok(raw)
}

async fn append_raw(drafts: &mut Drafts, mut rows: Vec<DatedRow>) -> Result<(), LakeError> {
    let Some(draft) = drafts.get_mut(&RAW_LOGS.name) else { return Ok(()) };
    rows.sort_by_cached_key(|DatedRow { block_number, row, .. }| {
        (*block_number, row.moment(), row.fields()["contract"].to_string())
    });
    draft.append(rows).await
}
