//! Keeping `accounts` equal to what `transactions` adds up to.

use prism_domain::{
    Address, BlockNumber, BlockRows, ChainId,
    internal::{AccountActivity, Cell, account_activity},
    ports::StoreError,
};

use sqlx::AssertSqlSafe;

use super::PgChain;
use crate::{
    copy::Copy,
    sql::{ReadColumn, Result, Tx, int, query},
};

/// As SQL, the first block whose transactions are counted on the chain `$1`.
pub(super) const COUNTED_FROM: &str = "(SELECT coalesce(max(unfilled_end), 0) FROM gaps
    WHERE chain_id = $1 AND name = 'accounts' AND NOT of_contract AND unfilled_end > first_block)";

/// What some blocks add to `accounts`, and where the rows are that it is added to.
///
/// Finding them, and then an update by place and a `COPY`, take a third less time than an upsert.
/// The finding can also overlap the write before. A place that has gone stale fails the write.
pub(super) struct Additions {
    chain_id: ChainId,
    /// Sorted by address.
    accounts: Vec<(AccountActivity, Option<String>)>,
}

impl Additions {
    pub(super) async fn find(tx: &mut Tx, chain_id: ChainId, blocks: &[BlockRows]) -> Result<Self> {
        let accounts = account_activity(blocks).into_iter().map(|it| (it, None)).collect();
        let mut additions = Self { chain_id, accounts };
        additions.find_again(tx, &additions.addresses()).await?;
        Ok(additions)
    }

    pub(super) fn addresses(&self) -> Vec<Address> {
        self.accounts.iter().map(|(account, _)| account.address).collect()
    }

    fn position(&self, address: &Address) -> Option<usize> {
        self.accounts.binary_search_by_key(address, |(account, _)| account.address).ok()
    }

    /// Updates the places of those of its accounts that are among `moved`.
    pub(super) async fn find_again(&mut self, tx: &mut Tx, moved: &[Address]) -> Result<()> {
        let ours = moved.iter().filter(|address| self.position(address).is_some());
        let ours: Vec<_> = ours.map(|address| address.into_array()).collect();
        if ours.is_empty() {
            return Ok(());
        }
        // The subquery keeps the planner from weighing each address.
        let find = query(
            "SELECT address, ctid::text AS place FROM accounts
             WHERE chain_id = $1 AND address = ANY((SELECT $2)::bytea[])",
        );
        for row in find.bind(int(self.chain_id.0)).bind(ours).fetch_all(&mut **tx).await? {
            if let Some(at) = self.position(&row.read("address")?) {
                self.accounts[at].1 = row.read("place")?;
            }
        }
        Ok(())
    }

    /// The caller holds the network's lock.
    pub(super) async fn write(&self, tx: &mut Tx) -> Result<()> {
        self.add_to_known(tx).await?;
        let new: Vec<_> = self.accounts.iter().filter(|(_, place)| place.is_none()).collect();
        if new.is_empty() {
            return Ok(());
        }
        let mut copy = Copy::start(tx, "accounts").await?;
        for (new, _) in new {
            let AccountActivity { address, sent, received, first_block } = *new;
            let [chain_id, sent, received, first_block] =
                [self.chain_id.0, sent, received, first_block].map(Cell::from);
            copy.plain_row(&[chain_id, address.into(), sent, received, first_block]);
            copy.send().await?;
        }
        copy.finish().await
    }

    async fn add_to_known(&self, tx: &mut Tx) -> Result<()> {
        let known = self.accounts.iter().filter_map(|(it, place)| Some((it, place.as_deref()?)));
        let (known, places): (Vec<&AccountActivity>, Vec<_>) = known.unzip();
        if known.is_empty() {
            return Ok(());
        }
        // `IS TRUE` leaves the planner no way to the rows but their places.
        let update = query(
            "UPDATE accounts SET sent_count = sent_count + sent, received_count = received_count + received
             FROM unnest($2::text[]::tid[], $3::bytea[], $4::bigint[], $5::bigint[]) t (place, party, sent, received)
             WHERE ctid = place AND (chain_id = $1 AND address = party) IS TRUE",
        )
        .bind(int(self.chain_id.0))
        .bind(places)
        .bind(known.iter().map(|it| it.address.into_array()).collect::<Vec<_>>())
        .bind(known.iter().map(|it| int(it.sent)).collect::<Vec<_>>())
        .bind(known.iter().map(|it| int(it.received)).collect::<Vec<_>>());
        match update.execute(&mut **tx).await?.rows_affected() == known.len() as u64 {
            true => Ok(()),
            false => Err(StoreError::Conflict.into()),
        }
    }
}

impl PgChain {
    /// Counts in `blocks`, which are older than all that are counted. The caller holds the network.
    pub(super) async fn count_history(&self, tx: &mut Tx, blocks: &[BlockRows]) -> Result<()> {
        let accounts = account_activity(blocks);
        let each = |value: fn(&AccountActivity) -> u64| -> Vec<_> {
            accounts.iter().map(|account| int(value(account))).collect()
        };
        query(
            "INSERT INTO accounts AS a (chain_id, address, sent_count, received_count, first_block)
             SELECT $1, * FROM unnest($2::bytea[], $3::bigint[], $4::bigint[], $5::bigint[])
             ON CONFLICT (chain_id, address) DO UPDATE
             SET sent_count = a.sent_count + excluded.sent_count, first_block = excluded.first_block,
                 received_count = a.received_count + excluded.received_count",
        )
        .bind(self.id())
        .bind(accounts.iter().map(|it| it.address.into_array()).collect::<Vec<_>>())
        .bind(each(|it| it.sent))
        .bind(each(|it| it.received))
        .bind(each(|it| it.first_block))
        .execute(&mut **tx)
        .await?;
        Ok(())
    }

    /// Takes the orphaned transactions out of the counts, and drops accounts left with none.
    pub(super) async fn uncount_accounts(
        &self,
        tx: &mut Tx,
        fork_block: BlockNumber,
    ) -> Result<()> {
        // Each account is looked up once, in the index's order, and then changed by its place, since
        // a join might scan them all. Those that go are not updated first.
        let subtract = query(AssertSqlSafe(format!(
            "WITH orphaned AS (
                 SELECT address AS party, sum(sent) AS sent, sum(received) AS received
                 FROM transactions,
                      LATERAL (VALUES (from_address, 1, 0), (to_address, 0, 1)) party (address, sent, received)
                 WHERE chain_id = $1 AND block_number > $2 AND block_number >= {COUNTED_FROM} AND address IS NOT NULL
                 GROUP BY address ORDER BY address
             ), found AS (
                 SELECT * FROM orphaned, LATERAL (
                     SELECT ctid AS place, first_block > $2 AS is_gone FROM accounts
                     WHERE address = party AND chain_id = $1 LIMIT 1
                 ) account
             ), deleted AS (
                 DELETE FROM accounts WHERE ctid = ANY(ARRAY(SELECT place FROM found WHERE is_gone))
                 RETURNING true
             ), updated AS (
                 UPDATE accounts SET sent_count = sent_count - sent, received_count = received_count - received
                 FROM found WHERE ctid = place AND NOT is_gone RETURNING true
             )
             SELECT (SELECT count(*) FROM found)
                  = (SELECT count(*) FROM deleted) + (SELECT count(*) FROM updated)",
        )));
        let subtract = subtract.bind(self.id()).bind(int(fork_block));
        // A row that someone else has changed meanwhile is no longer at its place.
        match subtract.fetch_one(&mut **tx).await?.read_at(0)? {
            true => Ok(()),
            false => {
                let cause = "another program changed `accounts` during the rollback; try again";
                Err(StoreError::Unavailable(cause.into()).into())
            }
        }
    }
}
