//! What runs have shown, added up.

use std::collections::BTreeMap;
use std::fmt;

use allot_chaos::checkers::too_few_successes;
use allot_chaos::history::{Call, History, Micros, SECOND};
use serde::{Deserialize, Serialize};

use crate::faults::KINDS;
use crate::rare;
use crate::setting::Setting;

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// By the size of their cluster.
    runs: BTreeMap<u8, u64>,
    /// The runs in which some part of the workload seldom succeeded.
    thin_runs: u64,
    simulated: Micros,
    successful_calls: u64,
    faults: BTreeMap<String, Faults>,
    paths: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Faults {
    made: u64,
    bit: u64,
    /// It bit, and within an election timeout before it the cluster had served a write or a read.
    hit: u64,
    /// It hit, and no other fault had begun since then.
    first: u64,
}

impl Faults {
    fn add(&mut self, other: Self) {
        self.made += other.made;
        self.bit += other.bit;
        self.hit += other.hit;
        self.first += other.first;
    }
}

impl Tally {
    pub fn of(setting: &Setting, history: &History, log: &str) -> Self {
        let successes = || history.ops.iter().filter(|op| op.succeeded());
        let probes =
            successes().filter(|op| matches!(op.call, Call::SetCounter { .. } | Call::ReadCounter));
        let mut served = Vec::from_iter(probes.map(|op| op.end));
        served.sort_unstable();
        let last_served = |time| served[..served.partition_point(|&it| it <= time)].last().copied();
        let mut last_fault = 0;
        let mut faults =
            BTreeMap::from_iter(KINDS.iter().map(|kind| (kind.name.into(), Faults::default())));
        for fault in &history.faults {
            let bit = u64::from(fault.bite.is_some());
            let served = last_served(fault.start).unwrap_or(0);
            let is_recent =
                u128::from(fault.start - served) <= setting.election_timeout.as_micros();
            let hit = bit * u64::from(is_recent);
            let own = Faults { made: 1, bit, hit, first: hit * u64::from(served > last_fault) };
            last_fault = fault.start;
            faults.entry(fault.kind.clone()).or_default().add(own);
        }
        let paths = rare::count(setting, history, log)
            .into_iter()
            .map(|(path, count)| (path.into(), count as u64));
        // A lone node has no others to be compared with.
        let counts = |doubt: &String| setting.nodes > 1 || !doubt.contains("three nodes");
        let is_thin = too_few_successes(history).iter().any(counts);
        Self {
            runs: [(setting.nodes, 1)].into(),
            thin_runs: u64::from(is_thin),
            simulated: history.notes.last().map_or(0, |note| note.at),
            successful_calls: successes().count() as u64,
            paths: paths.collect(),
            faults,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.thin_runs += other.thin_runs;
        self.simulated += other.simulated;
        self.successful_calls += other.successful_calls;
        other
            .runs
            .into_iter()
            .for_each(|(nodes, runs)| *self.runs.entry(nodes).or_default() += runs);
        other
            .faults
            .into_iter()
            .for_each(|(kind, more)| self.faults.entry(kind).or_default().add(more));
        other
            .paths
            .into_iter()
            .for_each(|(path, more)| *self.paths.entry(path).or_default() += more);
    }

    pub fn hits(&self) -> u64 {
        self.total().hit
    }

    /// The rare paths that no run has reached, and the kinds of fault that never hit.
    pub fn gaps(&self) -> Vec<&str> {
        let paths = self.paths.iter().filter(|(_, count)| **count == 0).map(|(path, _)| &**path);
        paths
            .chain(self.faults.iter().filter(|(_, it)| it.hit == 0).map(|(kind, _)| &**kind))
            .collect()
    }

    /// Whether so many runs have shown so little that a pass means little.
    pub fn is_thin(&self) -> bool {
        2 * self.thin_runs > self.runs.values().sum()
    }

    fn total(&self) -> Faults {
        let mut total = Faults::default();
        self.faults.values().for_each(|&faults| total.add(faults));
        total
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:20}{:>10}{:>10}{:>10}{:>10}", "FAULT", "MADE", "BIT", "HIT", "FIRST")?;
        let (kinds, total) = (self.faults.iter().map(|(kind, it)| (&**kind, *it)), self.total());
        for (kind, Faults { made, bit, hit, first }) in
            kinds.filter(|it| it.1.made > 0).chain([("all", total)])
        {
            writeln!(f, "{kind:20}{made:10}{bit:10}{hit:10}{first:10}")?;
        }
        writeln!(f, "\n{:50}{:>10}", "RARE PATH", "TIMES")?;
        self.paths.iter().try_for_each(|(path, count)| writeln!(f, "{path:50}{count:10}"))?;
        let runs = self.runs.iter().map(|(nodes, runs)| format!("{runs} of {nodes}"));
        write!(
            f,
            "\nruns by their count of nodes: {}\nruns with too few successes of some kind: {}\nsimulated seconds: {}, successful calls: {}",
            Vec::from_iter(runs).join(", "),
            self.thin_runs,
            self.simulated / SECOND,
            self.successful_calls
        )
    }
}

#[cfg(test)]
mod tests {
    use allot_chaos::history::{Fault, Op, Outcome, Reply};

    use super::*;

    #[test]
    fn a_fault_hits_only_if_it_bit_a_cluster_that_had_just_served_and_all_else_is_a_gap() {
        let setting = Setting::of(1, &mut fastrand::Rng::with_seed(1));
        let (served, timeout) = (SECOND, setting.election_timeout.as_micros() as Micros);
        let fault = |kind: &str, start, bites: bool| {
            let (kind, target, bite) = (kind.into(), String::new(), bites.then(String::new));
            Fault { kind, target, alone: false, start, end: start, bite }
        };
        let (call, outcome) = (Call::ReadCounter, Outcome::Succeeded(Reply::Count(0)));
        let history = History {
            ops: vec![Op { process: String::new(), start: 0, end: served, call, outcome }],
            faults: vec![
                fault("loss", served - 1, true),
                fault("reset", served + timeout, true),
                fault("reorder", served, false),
                fault("kill-one", served + timeout + 1, true),
            ],
            ..History::default()
        };
        let tally = Tally::of(&setting, &history, "node1 lost the quorum");
        assert_eq!(tally.hits(), 1);
        let is_gap = |name| tally.gaps().contains(&name);
        assert!(!is_gap("reset") && !is_gap("a leader loses its quorum"));
        assert!(["loss", "reorder", "kill-one", "a node is repaired"].into_iter().all(is_gap));
    }
}
