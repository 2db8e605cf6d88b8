//! Sharing out networks and streams among the instances on one store.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use crate::{InvalidName, Name};

/// Work that one instance at a time does: following a network, or passing it on to a stream or
/// an export.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duty {
    /// The network.
    pub network: Name,
    /// The stream or the export, which never share a name; `None` for following the network.
    pub stream: Option<Name>,
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.network.fmt(f)?;
        self.stream.iter().try_for_each(|stream| write!(f, "/{stream}"))
    }
}

impl FromStr for Duty {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        Ok(match text.split_once('/') {
            Some((network, stream)) => {
                Self { network: network.parse()?, stream: Some(stream.parse()?) }
            }
            None => Self { network: text.parse()?, stream: None },
        })
    }
}

/// One process, for as long as it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct InstanceId(pub u64);

/// How recently an instance has checked in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attendance {
    /// On time.
    Present,
    /// It keeps its leases, and is given no more.
    Late,
    /// Its leases are forfeit.
    Absent,
}

/// An instance that has checked in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instance {
    /// How an operator finds it.
    pub label: String,
    /// All that its config lets it do.
    pub duties: BTreeSet<Duty>,
    /// How recently it has checked in.
    pub attendance: Attendance,
}

/// The right to do a duty.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lease {
    /// Who has it.
    pub owner: InstanceId,
    /// Differs each time that a lease is granted.
    pub token: u64,
}

/// The instances on a store, and who does what.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roster {
    /// Every instance.
    pub instances: BTreeMap<InstanceId, Instance>,
    /// The duties that have an owner.
    pub leases: BTreeMap<Duty, Lease>,
}

impl Roster {
    /// The label of the instance that does `duty`, unless none does or it is absent.
    pub fn owner_of(&self, duty: &Duty) -> Option<&str> {
        let owner = self.instances.get(&self.leases.get(duty)?.owner)?;
        (owner.attendance != Attendance::Absent).then_some(&owner.label)
    }

    /// Who should do what. Every instance works out the same answer, and acts on its own part.
    ///
    /// Networks and streams are evened out separately, since a network is far more work. A duty
    /// that has an owner moves only if that makes the shares more even.
    pub fn share_out(&self) -> BTreeMap<&Duty, InstanceId> {
        let mut shares: BTreeMap<_, _> =
            self.leases.iter().map(|(duty, lease)| (duty, lease.owner)).collect();
        // A duty may have left its owner's config.
        shares.retain(|duty, owner| {
            self.instances.get(owner).is_none_or(|it| it.duties.contains(duty))
        });
        let mut loads = BTreeMap::<(InstanceId, bool), usize>::new();
        for (duty, owner) in &shares {
            *loads.entry((*owner, duty.stream.is_some())).or_default() += 1;
        }
        let wanted: BTreeSet<_> = self.instances.values().flat_map(|it| &it.duties).collect();
        let (owned, free): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|duty| shares.contains_key(duty));

        for duty in free.into_iter().chain(owned) {
            let (owner, kind) = (shares.get(duty).copied(), duty.stream.is_some());
            let load = |id: InstanceId| loads.get(&(id, kind)).copied().unwrap_or_default();
            let idlest = self.volunteers(duty).min_by_key(|id| load(*id));
            let is_better = |id: &InstanceId| owner.is_none_or(|it| load(*id) + 1 < load(it));
            let Some(next) = idlest.filter(is_better) else { continue };
            *loads.entry((next, kind)).or_default() += 1;
            if let Some(previous) = shares.insert(duty, next) {
                loads.entry((previous, kind)).and_modify(|load| *load -= 1);
            }
        }
        shares
    }

    fn volunteers(&self, duty: &Duty) -> impl Iterator<Item = InstanceId> {
        let can = |it: &Instance| it.attendance == Attendance::Present && it.duties.contains(duty);
        self.instances.iter().filter(move |(_, instance)| can(instance)).map(|(id, _)| *id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each instance as the duties that it can do, with a `!` after those that it owns.
    fn roster(instances: &[&str]) -> Roster {
        let mut roster = Roster::default();
        for (id, duties) in (0..).map(InstanceId).zip(instances) {
            let duty = |text: &str| text.trim_end_matches('!').parse::<Duty>().unwrap();
            for owned in duties.split(' ').filter(|text| text.ends_with('!')) {
                roster.leases.insert(duty(owned), Lease { owner: id, token: 0 });
            }
            let (label, duties) = (String::new(), duties.split(' ').map(duty).collect());
            roster
                .instances
                .insert(id, Instance { label, duties, attendance: Attendance::Present });
        }
        roster
    }

    fn shares(roster: &Roster) -> String {
        let shares = roster.share_out().into_iter().map(|(duty, id)| format!("{duty}:{}", id.0));
        shares.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn duties_are_evened_out_and_move_no_more_than_that_takes() {
        for (instances, expected) in [
            (&["a b c", "a b c"][..], "a:0 b:1 c:0"),
            (&["a a/s", "a! a/s!"], "a:1 a/s:1"),
            (&["a! a/s! b! b/s!", "a a/s b b/s"], "a:1 a/s:1 b:0 b/s:0"),
            (&["a! b! c", "a b c"], "a:0 b:0 c:1"),
            (&["a! b! c!", "c d"], "a:0 b:0 c:1 d:1"),
            (&["a b", "c"], "a:0 b:0 c:1"),
        ] {
            assert_eq!(shares(&roster(instances)), expected, "{instances:?}");
        }
    }

    #[test]
    fn a_late_instance_is_given_nothing() {
        let mut roster = roster(&["a b c", "a! b! c"]);
        roster.instances.get_mut(&InstanceId(0)).unwrap().attendance = Attendance::Late;
        assert_eq!(shares(&roster), "a:1 b:1 c:1");
    }

    /// Instances take turns in any order. Each gives up and claims what the shares say.
    #[test]
    fn any_roster_comes_to_rest_with_every_duty_owned() {
        for seed in 0..500 {
            let (mut rng, mut roster) = (fastrand::Rng::with_seed(seed), Roster::default());
            let count = rng.u64(1..5);
            for id in (0..count).map(InstanceId) {
                let names = ('a'..='h').filter(|_| rng.u8(0..4) > 0);
                let duties: BTreeSet<Duty> =
                    names.map(|it| it.to_string().parse().unwrap()).collect();
                for duty in duties.iter().filter(|_| rng.bool()) {
                    roster.leases.insert(duty.clone(), Lease { owner: id, token: 0 });
                }
                let (label, attendance) = (String::new(), Attendance::Present);
                roster.instances.insert(id, Instance { label, duties, attendance });
            }
            for _ in 0..100 {
                let (me, before) = (InstanceId(rng.u64(0..count)), roster.clone());
                for (duty, should) in before.share_out() {
                    match before.leases.get(duty) {
                        Some(it) if it.owner == me && should != me => roster.leases.remove(duty),
                        None if should == me => {
                            roster.leases.insert(duty.clone(), Lease { owner: me, token: 0 })
                        }
                        _ => None,
                    };
                }
            }
            let owners: BTreeMap<_, _> =
                roster.leases.iter().map(|(duty, lease)| (duty, lease.owner)).collect();
            assert_eq!(roster.share_out(), owners, "seed {seed}");
            let mut wanted = roster.instances.values().flat_map(|it| &it.duties);
            assert!(wanted.all(|duty| owners.contains_key(duty)), "seed {seed}");
        }
    }
}
