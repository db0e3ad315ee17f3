//! What `/metrics` shows: the counters, and gauges that are read off the node at each scrape.
//!
//! No metric names a scan, a storage or a client. Every viewer gets the use of the limits, as it does from
//! `allot limit list`. Other counts of the ledger are only of what the viewer may see.

use std::time::UNIX_EPOCH;

use allot_proto::internal::Caller;
use allot_proto::v1::ScanState;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::edge::health::Health;
use crate::edge::usage;
use crate::metrics::{Labelled, Metrics};

pub(super) async fn render(node: &Health, metrics: &Metrics, viewer: &Option<Caller>) -> String {
    let mut registry = Registry::with_prefix("allot");
    metrics.register(&mut registry);
    let (is_ready, status) = (node.check_ready().await.is_ok(), node.statuses.own());
    registry.register("build", "The binary", Info::new([("version", status.version)]));

    let ledger = node.applied.ledger().await;
    let (limits, used, scans): (Labelled<Gauge>, Labelled<Gauge>, Labelled<Gauge>) =
        Default::default();
    // The node's own come last, and so take the place of the ledger's.
    for limit in ledger.limit_list().limits.into_iter().chain(node.budget.usage()) {
        let label = [("name", limit.name.clone())];
        limits.get_or_create(&label).set(usage::in_force(&limit) as i64);
        limit.used.into_iter().for_each(|in_use| _ = used.get_or_create(&label).set(in_use as i64));
    }
    use ScanState::*;
    for state in [Queued, Gathering, Running, Done, Failed, Cancelled] {
        let count = ledger.scan_states(viewer).filter(|&own| own == state).count();
        scans.get_or_create(&[("state", format!("{state:?}").to_lowercase())]).set(count as i64);
    }
    registry.register("limit", "Each limit that can be changed", limits);
    registry.register("limit_used", "How much of a limit is used", used);
    registry.register("scans", "Scans that are not closed", scans);
    // A count of only some would keep an alert quiet.
    let abandoned = ledger.shows_all_to(viewer).then(|| ledger.abandoned_moves());
    let abandoned =
        abandoned.map(|count| ("abandoned_moves", "Moves that have lost their mover", count));
    let expires = node.tls.as_ref().map(|tls| tls.present().holder.life.end);
    let expires = expires.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let expires = expires.map(|time| {
        ("certificate_expiry_timestamp_seconds", "When the node's certificate ends", time.as_secs())
    });
    let gauges = [
        ("ready", "Whether /readyz succeeds", is_ready.into()),
        ("leader", "Whether this node leads, with a quorum", status.has_quorum.into()),
        ("voters", "Members that vote", status.voters.len() as u64),
        ("learners", "Members that do not", (status.members.len() - status.voters.len()) as u64),
        ("repairing", "Whether this node lacks data that damage took", status.is_repairing.into()),
        ("rules", "The version of the rules in force", status.rules_in_force.into()),
        ("term", "The Raft term", status.term),
        ("last_log_index", "The last entry in the log", status.last_log_index),
        ("applied_index", "The last entry applied", status.applied_index),
        ("snapshot_index", "The last entry in the snapshot", status.snapshot_index),
    ];
    drop(ledger);
    for (name, help, value) in gauges.into_iter().chain(abandoned).chain(expires) {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes all");
    text
}
