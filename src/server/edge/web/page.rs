//! The status page: this node's own copy of the ledger, with no specs, outputs or notes. It does show tasks'
//! errors. It has only the scans and storages that its viewer may see.

use std::time::Duration;

use allot_ledger::{Cell, ScanMap};
use allot_proto::internal::Caller;
use allot_proto::v1;
use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::edge::health::Health;

const MOST_SCANS: usize = 20;
const MOST_CELLS: usize = 1000;
const MOST_REPLICAS: usize = 50;
const MOST_STORAGES: usize = 20;
const MOST_HOLDS: usize = 10;
/// The golden angle, which keeps any number of colours apart.
const HUE_STEP: usize = 137;

pub(super) async fn render(node: &Health, viewer: &Option<Caller>) -> Markup {
    let mut own = node.diagnosis().await;
    if !own.has_quorum {
        own.warnings.extend(node.ledger_warnings().await);
    }
    let (ready, statuses) = tokio::join!(node.check_ready(), node.statuses.of(&own.members));
    let ledger = node.applied.ledger().await;
    let (shows_all, scan_count) = (ledger.shows_all_to(viewer), ledger.scan_states(viewer).count());
    let scans = ledger.scan_maps(viewer, MOST_SCANS, MOST_CELLS);
    let queues = ledger.queues(viewer, MOST_STORAGES, MOST_HOLDS);
    drop(ledger);
    let title = format!("Allot: node {}", node.statuses.identity.member.id);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="3";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                @if let Err(why) = ready {
                    p.alarm { "This node is not ready, so the page may be out of date: " (why) "." }
                }
                @for finding in own.problems.iter().chain(&own.warnings) {
                    p.alarm { "This node " (finding) "." }
                }
                h2 { "Nodes" }
                (nodes(&own.members, &statuses))
                h2 { "Scans" }
                @if !shows_all {
                    p.quiet { "Access control is enabled. This page has only the scans and storages that your certificate may see, and none if you show no certificate." }
                } @else if scans.is_empty() {
                    p.quiet { "There are none." }
                }
                @if scan_count > scans.len() {
                    p.quiet { "These are " (scans.len()) " of " (scan_count) ". For all, run allot scan list." }
                }
                @for map in &scans { (scan(map)) }
                h2 { "Queues" }
                @if queues.is_empty() && shows_all { p.quiet { "No storage is in use." } }
                @if queues.len() == MOST_STORAGES {
                    p.quiet { "These are the longest. For all, run allot storage list." }
                }
                @for storage in &queues { (queue(storage)) }
            }
        }
    }
}

fn nodes(members: &[v1::Member], statuses: &[Option<v1::NodeStatus>]) -> Markup {
    html! {
        table #nodes {
            (header(&["Id", "Address", "Role", "Term", "Applied", "Version"]))
            @for (member, status) in members.iter().zip(statuses) {
                tr {
                    td { (member.id) }
                    td { (member.address) }
                    @if let Some(status) = status {
                        td { (word(status.role())) }
                        td { (status.term) }
                        td { (status.applied_index) }
                        td { (status.version) }
                    } @else {
                        td.alarm colspan="4" { "unreachable" }
                    }
                }
            }
        }
    }
}

fn scan(scan: &ScanMap) -> Markup {
    let v1::Progress {
        tasks, committed_tasks, held_tasks, inherited_tasks, set_aside_tasks, ..
    } = scan.progress;
    html! {
        section.scan {
            h3 { bdi { (scan.id) } " " span class={ "state " (word(scan.state)) } { (word(scan.state)) } }
            @if !scan.owner.is_empty() { p.quiet { "It belongs to " bdi { (scan.owner) } "." } }
            @if !scan.waiting_for.is_empty() { p.quiet { "Waiting for " (scan.waiting_for) "." } }
            @if tasks > 0 {
                p.quiet {
                    (committed_tasks) " of " (tasks) " tasks are committed (filled), and " (held_tasks) " held (outlined)."
                    @if inherited_tasks > 0 { " " (inherited_tasks) " of the commits are inherited (grey)." }
                    @if set_aside_tasks > 0 { " " (set_aside_tasks) " tasks are set aside (crossed)." }
                    @if scan.tasks_per_cell > 1 { " The map shows one task in " (scan.tasks_per_cell) "." }
                }
                div.map {
                    @for cell in &scan.cells {
                        @match *cell {
                            Cell::Free => i.free {},
                            Cell::Inherited => i.inherited {},
                            Cell::Failed => i.given-up {},
                            Cell::Held(replica) => i.held style=(colour(replica)) {},
                            Cell::Committed(replica) => i.committed style=(colour(replica)) {},
                        }
                    }
                }
            }
            (setbacks(scan))
            ul.legend {
                @for (position, replica) in scan.replicas.iter().enumerate().take(MOST_REPLICAS) {
                    li {
                        i.committed style=(colour(position)) {}
                        bdi { (replica.name) }
                        span.quiet {
                            " " (replica.committed_tasks) " tasks, " (ByteSize(replica.committed_bytes))
                            @if !replica.live && !scan.state.has_ended() { ", away" }
                        }
                        @if !replica.set_aside.is_empty() {
                            " " span.alarm { "Set aside: " bdi { (replica.set_aside) } }
                        }
                    }
                }
                @if scan.replicas.len() > MOST_REPLICAS {
                    li.quiet { "and " (scan.replicas.len() - MOST_REPLICAS) " more" }
                }
            }
        }
    }
}

fn setbacks(scan: &ScanMap) -> Markup {
    let unlisted = scan.progress.set_aside_tasks as usize - scan.failed_tasks.len();
    html! {
        @if let Some(v1::Resumption { why_nothing, changed_parts, gone_parts, gone_names }) = &scan.resumption {
            p.quiet {
                "It resumes an earlier scan."
                @if !why_nothing.is_empty() { " It inherits nothing, since " (why_nothing) "." }
                @if *changed_parts > 0 { " " (changed_parts) " parts have changed." }
                @if let Some(first) = gone_names.first() {
                    " " (gone_parts) " parts are gone, beginning with " bdi { (first) } "."
                }
            }
        }
        @if !scan.failed_tasks.is_empty() {
            table {
                (header(&["Set aside", "Marks", "Last error"]))
                @for task in &scan.failed_tasks {
                    tr { td { (task.part) } td { (task.begin) ".." (task.end) } td { (task.error) } }
                }
            }
        }
        @if unlisted > 0 { p.quiet { "For the other " (unlisted) ", run allot scan show." } }
    }
}

fn queue(storage: &v1::StorageDescription) -> Markup {
    let summary = storage.summary.clone().unwrap_or_default();
    html! {
        section.queue {
            h3 { bdi { (summary.name) } }
            p.quiet {
                @for (kind, side) in [("Refs", summary.refs), ("Moves", summary.moves)] {
                    @let v1::Queue { quota, held, waiting, .. } = side.unwrap_or_default();
                    (kind) ": " (held) " held, " (waiting) " waiting, quota " (quota) ". "
                }
            }
            @if !storage.holds.is_empty() {
                table {
                    (header(&["Oldest", "State", "For", "Label"]))
                    @for hold in &storage.holds {
                        tr.alarm[hold.state() == v1::HoldState::Abandoned] {
                            td { (word(hold.kind())) " " (hold.hold) }
                            td { (word(hold.state())) }
                            td { (humantime::format_duration(Duration::from_secs(hold.for_ms / 1000))) }
                            td { (hold.label) }
                        }
                    }
                }
            }
        }
    }
}

fn header(columns: &[&str]) -> Markup {
    html! { tr { @for column in columns { th { (column) } } } }
}

fn colour(replica: usize) -> String {
    format!("--hue:{}", (210 + replica * HUE_STEP) % 360)
}

fn word(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
