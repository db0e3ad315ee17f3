//! What runs have shown, added up.

use std::collections::BTreeMap;
use std::fmt;

use allot_chaos::history::{Call, Fault, History, Micros, SECOND};
use serde::{Deserialize, Serialize};

use crate::faults::KINDS;
use crate::rare;
use crate::setting::Setting;

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    /// By the size of their cluster.
    runs: BTreeMap<u8, u64>,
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
}

impl Faults {
    fn add(&mut self, other: Self) {
        *self = Self {
            made: self.made + other.made,
            bit: self.bit + other.bit,
            hit: self.hit + other.hit,
        };
    }
}

impl Tally {
    pub fn of(setting: &Setting, history: &History, log: &str) -> Self {
        let successes = || history.ops.iter().filter(|op| op.succeeded());
        let probes =
            successes().filter(|op| matches!(op.call, Call::SetCounter { .. } | Call::ReadCounter));
        let mut served = Vec::from_iter(probes.map(|op| op.end));
        served.sort_unstable();
        let was_working = |fault: &Fault| {
            let last = served[..served.partition_point(|&time| time <= fault.start)].last();
            last.is_some_and(|last| {
                u128::from(fault.start - last) <= setting.election_timeout.as_micros()
            })
        };
        let mut faults =
            BTreeMap::from_iter(KINDS.iter().map(|kind| (kind.name.into(), Faults::default())));
        for fault in &history.faults {
            let bit = u64::from(fault.bite.is_some());
            let own = Faults { made: 1, bit, hit: bit * u64::from(was_working(fault)) };
            faults.entry(fault.kind.clone()).or_default().add(own);
        }
        let paths =
            rare::count(history, log).into_iter().map(|(path, count)| (path.into(), count as u64));
        Self {
            runs: [(setting.nodes, 1)].into(),
            simulated: history.notes.last().map_or(0, |note| note.at),
            successful_calls: successes().count() as u64,
            paths: paths.collect(),
            faults,
        }
    }

    pub fn add(&mut self, other: Self) {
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

    fn total(&self) -> Faults {
        let mut total = Faults::default();
        self.faults.values().for_each(|&faults| total.add(faults));
        total
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:20}{:>10}{:>10}{:>10}", "FAULT", "MADE", "BIT", "HIT")?;
        let (kinds, total) = (self.faults.iter().map(|(kind, it)| (&**kind, *it)), self.total());
        for (kind, Faults { made, bit, hit }) in
            kinds.filter(|it| it.1.made > 0).chain([("all", total)])
        {
            writeln!(f, "{kind:20}{made:10}{bit:10}{hit:10}")?;
        }
        writeln!(f, "\n{:50}{:>10}", "RARE PATH", "TIMES")?;
        self.paths.iter().try_for_each(|(path, count)| writeln!(f, "{path:50}{count:10}"))?;
        let runs = self.runs.iter().map(|(nodes, runs)| format!("{runs} of {nodes}"));
        write!(
            f,
            "\nruns by their count of nodes: {}\nsimulated seconds: {}, successful calls: {}",
            Vec::from_iter(runs).join(", "),
            self.simulated / SECOND,
            self.successful_calls
        )
    }
}
