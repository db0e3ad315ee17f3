//! A line for each run, and a table over all of them.

use std::collections::BTreeMap;
use std::path::Path;

use comfy_table::{Table, presets};

use super::seconds;
use crate::checkers::Judgement;
use crate::history::{History, Micros};

#[derive(Default)]
pub struct Summary {
    runs: usize,
    successes: usize,
    /// The calls that did not succeed, by the kind of their error.
    others: BTreeMap<String, usize>,
    by_kind: BTreeMap<String, Tally>,
}

#[derive(Default)]
struct Tally {
    made: usize,
    bit: usize,
    /// For each that came alone and bit: the longest gap in service, and the fault's own length.
    gaps: Vec<(Micros, Micros)>,
}

impl Summary {
    /// Returns what there is to say of this run.
    pub fn add(&mut self, history: &History, judgement: &Judgement, page: &Path) -> String {
        let successes = history.ops.iter().filter(|op| op.succeeded()).count();
        (self.runs, self.successes) = (self.runs + 1, self.successes + successes);
        for op in history.ops.iter().filter(|op| !op.succeeded()) {
            *self.others.entry(plain(op.refusal().unwrap_or("unknown"))).or_default() += 1;
        }
        for fault in &history.faults {
            let tally = self.by_kind.entry(fault.kind.clone()).or_default();
            tally.made += 1;
            tally.bit += usize::from(fault.bite.is_some());
            let gap = history.longest_gap(fault).filter(|_| fault.alone && fault.bite.is_some());
            tally.gaps.extend(gap.map(|gap| (gap, fault.end - fault.start)));
        }
        let mut text = format!(
            "seed {}: {}, with {} faults and {successes} successful calls. See {}",
            history.seed,
            format!("{:?}", judgement.verdict()).to_lowercase(),
            history.faults.len(),
            page.display(),
        );
        for finding in &judgement.findings {
            if let Some(first) = finding.violations.first() {
                text += &format!(
                    "\n  {} at {}: {}",
                    finding.checker,
                    seconds(first.at()),
                    plain(&first.claim)
                );
            }
        }
        judgement.doubts.iter().for_each(|doubt| text += &format!("\n  inconclusive: {doubt}"));
        text
    }

    pub fn table(mut self) -> String {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN);
        table.set_header([
            "Fault",
            "Made",
            "Bit",
            "Alone",
            "Median gap",
            "Longest gap",
            "Its fault lasted",
        ]);
        for (kind, Tally { made, bit, gaps }) in &mut self.by_kind {
            gaps.sort_unstable();
            let (median, longest) = (gaps.get(gaps.len() / 2), gaps.last());
            let times =
                [median.map(|gap| gap.0), longest.map(|gap| gap.0), longest.map(|gap| gap.1)];
            let counts = [*made, *bit, gaps.len()].map(|count| count.to_string());
            let times = times.map(|time| time.map(seconds).unwrap_or_default());
            table.add_row([plain(kind)].into_iter().chain(counts).chain(times));
        }
        let bit: usize = self.by_kind.values().map(|tally| tally.bit).sum();
        let others: String =
            self.others.iter().map(|(kind, count)| format!(", {kind}: {count}")).collect();
        format!(
            "{table}\n\nruns: {}, faults that bit: {bit}\nsuccessful calls: {}{others}",
            self.runs, self.successes
        )
    }
}

/// A history may come from elsewhere, and must not drive the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}
