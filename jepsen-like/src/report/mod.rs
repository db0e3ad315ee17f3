//! What a run showed: one page that needs no other file, and a summary for the terminal.

pub mod summary;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::checkers::{Evidence, Finding, Judgement, is_exercised};
use crate::history::{History, Micros, NEVER, SECOND};

pub const FILE: &str = "report.html";
/// One bug tends to show many times.
const VIOLATIONS_SHOWN: usize = 3;

pub fn page(history: &History, judgement: &Judgement) -> String {
    let verdict = format!("{:?}", judgement.verdict());
    let succeeded = history.ops.iter().filter(|op| op.succeeded()).count();
    let failed = history.ops.iter().filter(|op| op.refusal().is_some()).count();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            title { "allot-chaos, seed " (history.seed) ": " (verdict) }
            style { (PreEscaped(include_str!("style.css"))) }
            h1 { "Seed " (history.seed) ": " span class=(verdict) { (verdict) } }
            p {
                "Workload: " (format!("{:?}", history.workload).to_lowercase()) ". Calls: " (succeeded) " succeeded, "
                (failed) " failed, " (history.ops.len() - succeeded - failed) " unknown."
            }
            @for doubt in &judgement.doubts { p.Inconclusive { (doubt) } }
            @for finding in &judgement.findings { (violations(finding)) }
            h2 { "Timeline" }
            (timeline::draw(history, judgement))
            p {
                "Orange bars are faults, and grey ones did not bite. A node's bar lasts from its election until \
                 the next, and its ticks are snapshots. Each dot is one write of the prober. Red lines are violations."
            }
            h2 { "Checkers" }
            table {
                @for Finding { checker, promise, violations } in &judgement.findings {
                    @let verdict = match violations.is_empty() {
                        false => "Violated",
                        true if is_exercised(checker, history) => "Passed",
                        true => "Not exercised",
                    };
                    tr { th { (checker) } td { (promise) } td class=(verdict) { (verdict) } }
                }
            }
            h2 { "Faults" }
            table {
                tr { th { "When" } th { "Kind" } th { "Target" } th { "Bite" } th { "Longest gap in service" } }
                @for fault in &history.faults {
                    tr {
                        td.time { (span(fault.start, fault.end)) }
                        td { (fault.kind) }
                        td { (fault.target) }
                        td { (fault.bite.as_deref().unwrap_or("none")) }
                        td { (history.longest_gap(fault).map(seconds).unwrap_or_default()) }
                    }
                }
            }
        }
    };
    page.into_string()
}

fn violations(Finding { checker, violations, .. }: &Finding) -> Markup {
    html! {
        @if !violations.is_empty() { h2.Violated { (checker) ": " (violations.len()) " found" } }
        @for violation in violations.iter().take(VIOLATIONS_SHOWN) {
            p { strong { (violation.claim) } }
            table {
                @for evidence in &violation.proof {
                    @let (when, who, what) = match evidence {
                        Evidence::Op(op) => (span(op.start, op.end), &op.process, format!("{:?} → {:?}", op.call, op.outcome)),
                        Evidence::Note(note) => (seconds(note.at), &note.process, format!("{:?}", note.event)),
                    };
                    tr { td.time { (when) } td { (who) } td { code { (what) } } }
                }
            }
        }
    }
}

fn seconds(time: Micros) -> String {
    format!("{:.3} s", time as f64 / SECOND as f64)
}

fn span(start: Micros, end: Micros) -> String {
    format!("{} to {}", seconds(start), if end == NEVER { "the end".into() } else { seconds(end) })
}
