//! A world's lake, and what it has to hold.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::PathBuf};

use prism_domain::B256;
use tempfile::TempDir;
use tokio::time::Instant;

use super::World;
use crate::tests::support::lake::{Contents, ranges, rows_in};

#[derive(Debug)]
pub(super) struct Lake {
    home: TempDir,
    pub blocks_per_file: u64,
}

impl Lake {
    pub(super) fn new(blocks_per_file: u64) -> Self {
        let lake = Self { home: tempfile::tempdir().unwrap(), blocks_per_file };
        fs::create_dir(lake.files()).unwrap();
        fs::write(lake.home.path().join("no folder"), "").unwrap();
        lake.set_reachable(true);
        lake
    }

    fn files(&self) -> PathBuf {
        self.home.path().join("files")
    }

    pub(super) fn yaml(&self) -> String {
        let (url, size) = (self.home.path().join("lake"), self.blocks_per_file);
        format!("exports: {{ name: lake, url: {}, blocks_per_file: {size} }}", url.display())
    }

    pub(super) fn set_reachable(&self, is_reachable: bool) {
        let [next, lake] = ["next", "lake"].map(|name| self.home.path().join(name));
        symlink(if is_reachable { "files" } else { "no folder" }, &next).unwrap();
        fs::rename(next, lake).unwrap();
    }
}

impl World {
    /// The third promise, at any moment.
    pub(super) fn check_that_the_lake_is_final(&self) {
        let Some(lake) = &self.operator.setup.lake else { return };
        let (contents, chain) = (Contents::read(&lake.files()), self.node.chain());
        let last = contents.ranges.values().flatten().map(|range| range.1).max();
        assert!(last <= chain.finalized, "the lake has block {last:?}");
        for row in contents.rows.rows("blocks") {
            let block = chain.block(row["block_number"].parse().unwrap()).unwrap();
            assert_eq!(block.hash, row["block_hash"].parse::<B256>().unwrap());
        }
    }

    async fn lake_difference(&self, lake: &Lake) -> Option<String> {
        let (setup, chain, size) = (&self.operator.setup, self.node.chain(), lake.blocks_per_file);
        let (start, finalized) =
            (self.number("history_from").await.unwrap(), chain.finalized.unwrap());
        let built_in = setup.tables().into_iter().filter(|it| *it != "accounts");
        let mut wanted =
            BTreeMap::from_iter(built_in.map(|it| (it, ranges(start, finalized, size))));
        for contract in &setup.contracts {
            let last = finalized.min(chain.head().number - contract.distance);
            let files = ranges(contract.start / size * size, last, size);
            wanted.extend(contract.tables().into_iter().map(|it| (it, files.clone())));
        }
        let (lake, expected) = (Contents::read(&lake.files()), self.expected(finalized).await);
        let first = self.first_block_with_additions().await.next_multiple_of(size);
        wanted.into_iter().find_map(|(table, mut wanted)| {
            let mut found = lake.ranges.get(table).cloned().unwrap_or_default();
            [&mut found, &mut wanted]
                .into_iter()
                .for_each(|files| files.retain(|it| it.0 >= first));
            if found != wanted {
                return Some(format!("{table} has the files {found:?}, and not {wanted:?}"));
            }
            let blocks = wanted.first()?.0..=wanted.last()?.1;
            let [found, wanted] = [&lake.rows, &expected]
                .map(|it| rows_in(it.clone().only(&[table]), blocks.clone()));
            found.difference_from(&wanted)
        })
    }

    /// The first and the fifth, in the end.
    pub(super) async fn check_the_lake(&mut self) {
        let since = Instant::now();
        while let Some(lake) = &self.operator.setup.lake
            && let Some(difference) = self.lake_difference(lake).await
        {
            self.story.retain(|it| !it.starts_with("the lake differs"));
            self.story.push(format!("the lake differs: {difference}"));
            self.be_patient(since).await;
        }
    }
}
