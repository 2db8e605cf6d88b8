//! A live reader that comes and goes, and turns to any replica.

use std::time::Duration;

use fastrand::Rng;
use prism_testkit::{Row, Tables};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{World, setup::Setup};
use crate::tests::support::event_source::EventSource;

#[derive(Default)]
struct Heard {
    /// The block that its first id named.
    first_block: Option<u64>,
    tables: Tables,
}

pub(super) struct LiveReader {
    table: &'static str,
    heard: watch::Receiver<Heard>,
    task: AbortOnDropHandle<()>,
}

impl LiveReader {
    /// It reads one of the tables that the world begins with.
    pub(super) fn any(setup: &Setup, ports: watch::Receiver<Vec<u16>>, mut rng: Rng) -> Self {
        let built_in = setup.streamed_tables().into_iter().map(|table| (table.to_owned(), table));
        let events = setup
            .contracts
            .iter()
            .map(|it| (format!("{}.Transfer", it.kind.name()), it.kind.table()));
        let (include, table) = rng.choice(Vec::from_iter(built_in.chain(events))).unwrap();
        let (sender, heard) = watch::channel(Heard::default());
        let task = tokio::spawn(async move {
            let mut source = EventSource::new();
            loop {
                let port = rng.choice(ports.borrow().clone()).unwrap();
                let url = format!("http://127.0.0.1:{port}/api/v1/test/live?include={include}");
                let visit = async {
                    let status = source.connect(&url).await;
                    assert!(matches!(status, None | Some(200)), "{status:?}");
                    for _ in 0..rng.u8(2..30) {
                        source.next().await?;
                        let next_block = source.last_id.as_ref()?.rsplit('-').next()?.parse().ok();
                        sender.send_modify(|heard| {
                            heard.first_block = heard.first_block.or(next_block);
                            heard.tables = source.consumer.tables();
                        });
                    }
                    Some(())
                };
                timeout(Duration::from_secs(30), visit).await.ok();
                sleep(Duration::from_millis(rng.u64(20..2_000))).await;
            }
        });
        Self { table, heard, task: AbortOnDropHandle::new(task) }
    }
}

fn block_of(row: &Row) -> u64 {
    row["block_number"].parse().unwrap()
}

impl World {
    /// The second promise: it ends with no row that the chain lacks, and with all since it came.
    pub(super) async fn check_the_live_reader(&mut self) {
        let Some(LiveReader { table, heard, task }) = self.live_reader.take() else { return };
        let (expected, since) =
            (self.expected(self.node.chain().head().number).await, Instant::now());
        // Rows that an addition or a reindex puts behind a reader are not sent to it.
        let may_be_late = (table.starts_with("events.") || table == "large_transfers")
            && (self.operator.start_before_additions.is_some()
                || self.story.iter().any(|it| it.contains("reindex")));
        // Nor are those before the network's start, should that be moved back.
        let start = self.operator.start_before_additions.filter(|_| !table.starts_with("events."));
        loop {
            let is_equal = {
                let Heard { first_block, tables } = &*heard.borrow();
                let is_due =
                    |row: &&Row| !may_be_late && Some(block_of(row)) >= start.max(*first_block);
                first_block.is_some()
                    && tables.rows(table).all(|row| expected.rows(table).any(|it| it == row))
                    && expected
                        .rows(table)
                        .filter(is_due)
                        .all(|row| tables.rows(table).any(|it| it == row))
            };
            if is_equal {
                return;
            }
            assert!(!task.is_finished(), "the live reader has failed");
            if since.elapsed() > Duration::from_secs(600) {
                let Heard { first_block, tables } = &*heard.borrow();
                let difference = tables.difference_from(&expected.only(&[table]));
                panic!("the live reader of {table} from {first_block:?}: {difference:?}");
            }
            self.be_patient(since).await;
        }
    }
}
