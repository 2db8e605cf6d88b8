//! Telling which keys are new to a build without asking its table. Looking for one that isn't there
//! takes as long as inserting it.
//!
//! It is only a hint: the table's unique index refuses a key that is wrongly taken for new.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use fastbloom::AtomicBloomFilter;
use prism_domain::internal::BuildId;

use super::{array::Element, build::Build, layout::Output};
use crate::sql::TIME;

/// 4 MiB. At ten million keys, a fifth of the new ones are looked for after all.
const BITS: usize = 1 << 25;
const HASHES: u32 = 2;

/// The same for any two keys that PostgreSQL holds equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    /// `None` if a part is NULL, since the unique index doesn't guard such a key.
    pub(super) fn of<'a>(key: impl Iterator<Item = (&'a Output, Element<'a>)>) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        for (column, value) in key {
            let value = value?;
            match &*column.sql_type {
                "bytea"
                | "text"
                | "character varying"
                | "boolean"
                | "smallint"
                | "integer"
                | "bigint"
                | "date"
                | "timestamp without time zone"
                | TIME => value.hash(&mut hasher),
                // Its digits, without the scale: 1.0 equals 1.00.
                "numeric" => value.get(8..).hash(&mut hasher),
                // Equal values of other types may differ in their bytes.
                _ => {}
            }
        }
        Some(Self(hasher.finish()))
    }
}

/// The keys of a network's builds that began in this process, until they have caught up.
#[derive(Clone, Default)]
pub(super) struct SeenKeys(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    builds: BTreeSet<BuildId>,
    filter: Option<Arc<AtomicBloomFilter>>,
}

impl State {
    fn filter_of(&mut self, build: BuildId) -> Option<Arc<AtomicBloomFilter>> {
        let new = || AtomicBloomFilter::with_num_bits(BITS).hashes(HASHES).into();
        self.builds.contains(&build).then(|| self.filter.get_or_insert_with(new).clone())
    }
}

impl SeenKeys {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a build that is about to take a step.
    pub(super) fn watch(&self, build: &Build) {
        if build.is_ready {
            self.forget(build.id);
        } else if build.blocks.is_empty() {
            self.state().builds.insert(build.id);
        }
    }

    pub(super) fn is_watched(&self, build: BuildId) -> bool {
        self.state().builds.contains(&build)
    }

    pub(super) fn forget(&self, build: BuildId) {
        self.retain(|id| id != build);
    }

    pub(super) fn retain(&self, is_kept: impl Fn(BuildId) -> bool) {
        let State { builds, filter } = &mut *self.state();
        builds.retain(|id| is_kept(*id));
        filter.take_if(|_| builds.is_empty());
    }

    /// Notes the keys of a step's rows, and says of each row whether no other has had its key.
    /// `None` for a build that isn't watched.
    pub(super) fn note(
        &self,
        build: BuildId,
        keys: impl Iterator<Item = Option<Fingerprint>>,
    ) -> Option<Vec<bool>> {
        let filter = self.state().filter_of(build)?;
        let keys = Vec::from_iter(keys);
        let repeated = keys.iter().flatten().filter(|key| filter.insert(&(build.0, key)));
        let repeated = HashSet::<_>::from_iter(repeated);
        Some(keys.iter().map(|key| key.is_some_and(|key| !repeated.contains(&key))).collect())
    }
}
