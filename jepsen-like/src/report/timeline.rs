//! Faults, leaders and latency on one time axis, as SVG.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::seconds;
use crate::checkers::Judgement;
use crate::history::{Event, History, Micros, SECOND};

const WIDTH: f64 = 1200.0;
const LABELS_WIDTH: f64 = 150.0;
const ROW: f64 = 18.0;
/// Latency is drawn on a log scale.
const DECADES: [&str; 5] = ["10 s", "1 s", "100 ms", "10 ms", "1 ms"];
const DECADE_HEIGHT: f64 = 36.0;

pub fn draw(history: &History, judgement: &Judgement) -> Markup {
    let starts = history.ops.iter().map(|op| op.start);
    let end = starts.chain(history.notes.iter().map(|note| note.at)).fold(SECOND, Micros::max);
    let x = |at: Micros| {
        (LABELS_WIDTH + (WIDTH - LABELS_WIDTH - 20.0) * at.min(end) as f64 / end as f64).round()
    };
    let width = |from, to| (x(to) - x(from)).max(2.0);

    let mut kinds: Vec<_> = history.faults.iter().map(|fault| &fault.kind[..]).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let starts = history.notes.iter().filter(|note| matches!(note.event, Event::Started { .. }));
    let nodes = BTreeSet::from_iter(starts.map(|note| &*note.process));
    let rows: Vec<_> = kinds.into_iter().chain([""]).chain(nodes).collect();
    let top =
        |row: &str| ROW * rows.iter().position(|&name| name == row).unwrap_or_default() as f64;
    let latency_top = ROW * (rows.len() + 1) as f64;
    let bottom = latency_top + DECADE_HEIGHT * (DECADES.len() - 1) as f64;
    let y = |latency: Micros| {
        (bottom - DECADE_HEIGHT * (latency as f64 / 1e3).clamp(1.0, 2e4).log10()).round()
    };
    let probes = history.probes().filter(|op| op.succeeded());
    let dots: String =
        probes.map(|op| format!("M{} {}h0", x(op.end), y(op.end - op.start))).collect();
    let leaders: Vec<_> = history.leaders().collect();
    let step = SECOND * (end / SECOND / 12).max(1);
    let violations = judgement.findings.iter().filter_map(|finding| finding.violations.first());

    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (bottom + 24.0) } role="img" aria-label="Timeline" {
            @for at in (0..=end).step_by(step as usize) {
                line.grid x1=(x(at)) x2=(x(at)) y2=(bottom) {}
                text x=(x(at)) y=(bottom + 18.0) text-anchor="middle" { (at / SECOND) " s" }
            }
            @for row in &rows { text y=(top(row) + 12.0) { (row) } }
            @for (decade, label) in DECADES.iter().enumerate() {
                @let level = latency_top + DECADE_HEIGHT * decade as f64;
                line.grid x1=(LABELS_WIDTH) x2=(x(end)) y1=(level) y2=(level) {}
                text x=(LABELS_WIDTH - 8.0) y=(level + 4.0) text-anchor="end" { (label) }
            }
            text y=((latency_top + bottom) / 2.0 + 4.0) { "latency" }
            @for fault in &history.faults {
                @let (left, wide) = (x(fault.start), width(fault.start, fault.end));
                rect.shade x=(left) width=(wide) y=(latency_top) height=(bottom - latency_top) {}
                rect class=(if fault.bite.is_some() { "fault" } else { "idle" })
                    x=(left) width=(wide) y=(top(&fault.kind) + 2.0) height="12" { title { (fault.target) } }
            }
            @for &(note, term) in &leaders {
                @let until = leaders.iter().find(|(_, next)| *next > term).map_or(end, |(next, _)| next.at);
                rect.leader x=(x(note.at)) width=(width(note.at, until)) y=(top(&note.process) + 2.0) height="8" {
                    title { "term " (term) ", from " (seconds(note.at)) }
                }
            }
            @for note in history.notes.iter().filter(|note| matches!(note.event, Event::SavedSnapshot)) {
                line.snapshot x1=(x(note.at)) x2=(x(note.at)) y1=(top(&note.process) + 11.0) y2=(top(&note.process) + 15.0) {}
            }
            path.latency d=(dots) {}
            @for violation in violations {
                line.violation x1=(x(violation.at())) x2=(x(violation.at())) y2=(bottom) { title { (violation.claim) } }
            }
        }
    }
}
