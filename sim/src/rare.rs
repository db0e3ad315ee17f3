//! The paths that only faults lead to. A campaign that never reaches one has not tested it, and fails.

use allot_chaos::history::{Call, History, NEVER, Op, Outcome};

use crate::setting::Setting;

/// Each with the words by which a log shows it.
const IN_LOGS: [(&str, &str); 14] = [
    ("a retry is answered from a snapshot", " a retry meets a snapshot"),
    ("a follower is sent a snapshot", " received a snapshot "),
    ("a follower's log is cut back", " cutting the log"),
    ("a power cut tears a record", " tore a record"),
    ("a damaged database is set aside", " its data is damaged, and is set aside"),
    ("only the last write is lost", " the last write is missing"),
    ("a write that no member has is given up", " so it goes on without"),
    ("a node is repaired", " its data is repaired"),
    ("a leader loses its quorum", " lost the quorum"),
    ("a follower takes its leader for gone", " the leader refuses connections"),
    ("a leader begins a handover", " handing over "),
    ("a leader stops with no heir", " stopping without a handover"),
    ("the members change", " changed the members"),
    ("a change of members is found half done", " finishing a change of members"),
];

type Sign = fn(&Op) -> bool;

const IN_CALLS: [(&str, Sign); 6] = [
    ("a scan gives its answer", |op| matches!(op.call, Call::Collect { .. }) && op.succeeded()),
    ("a call's outcome is unknown", |op| op.outcome == Outcome::Unknown && op.end != NEVER),
    ("a call finds its lease ended", |op| op.refusal() == Some("LeaseExpired")),
    ("a commit is refused for its token", |op| {
        matches!(op.call, Call::Commit { .. }) && op.refusal() == Some("StaleToken")
    }),
    ("a scan fails", |op| op.refusal() == Some("ScanFailed")),
    ("an abandoned move is adopted", |op| {
        matches!(op.call, Call::AdoptMove { .. }) && op.succeeded()
    }),
];

const CHUNK_BYTES: u64 = 1 << 20;

/// Every path, with how often this run has reached it.
pub fn count(setting: &Setting, history: &History, log: &str) -> Vec<(&'static str, usize)> {
    let in_logs = IN_LOGS.map(|(path, words)| (path, log.matches(words).count()));
    let in_calls =
        IN_CALLS.map(|(path, sign)| (path, history.ops.iter().filter(|op| sign(op)).count()));
    let received = log.lines().filter(|line| line.contains(" received a snapshot "));
    let sizes = received.filter_map(|line| line.rsplit_once("bytes=")?.1.parse::<u64>().ok());
    let large =
        ("a snapshot of several chunks is sent", sizes.filter(|&it| it > CHUNK_BYTES).count());
    // Every other cluster raises them as soon as it is founded.
    let rises = log.matches(" raised the version of the rules").filter(|_| setting.holds_rules);
    let rise = ("the rules rise amid faults", rises.count());
    in_logs.into_iter().chain(in_calls).chain([large, rise]).collect()
}
