//! The counters that each layer adds to as things happen. No label holds users' text, so the number of
//! series is fixed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allot_ledger::Reply;
use allot_proto::v1::outcome;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub(crate) type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub(crate) struct Metrics {
    pub leader_changes: Counter,
    pub expired_leases: Counter,
    pub shed_requests: Counter,
    pub refused_calls: Counter,
    pub failed_handshakes: Counter,
    pub sync_seconds: Histogram,
    write_seconds: Histogram,
    requests: Counter,
    refusals: Labelled<Counter>,
    dropped_log_lines: Arc<AtomicU64>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new(Arc::default())
    }
}

impl Metrics {
    pub fn new(dropped_log_lines: Arc<AtomicU64>) -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        Self {
            leader_changes: Counter::default(),
            expired_leases: Counter::default(),
            shed_requests: Counter::default(),
            refused_calls: Counter::default(),
            failed_handshakes: Counter::default(),
            sync_seconds: seconds(),
            write_seconds: seconds(),
            requests: Counter::default(),
            refusals: Family::default(),
            dropped_log_lines,
        }
    }

    pub fn count(&self, reply: &Reply, took: Duration) {
        let refused = |error: &allot_proto::v1::Error| {
            let code = error.code().as_str_name().trim_start_matches("ERROR_CODE_").to_lowercase();
            self.refusals.get_or_create(&[("code", code)]).inc();
        };
        self.requests.inc();
        match reply {
            Reply::Error(error) => {
                self.shed_requests.inc_by(error.is_overload.into());
                refused(error);
            }
            Reply::Write(write) => {
                self.write_seconds.observe(took.as_secs_f64());
                for outcome in &write.outcomes {
                    if let Some(outcome::Kind::Error(error)) = &outcome.kind {
                        refused(error);
                    }
                }
            }
            _ => {}
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            ("leader_changes", "Leaders that this node has come to know", &self.leader_changes),
            ("expired_leases", "Leases that ran out", &self.expired_leases),
            ("requests", "Requests that this node's clients got an answer to", &self.requests),
            ("shed_requests", "Requests and replies dropped at buffer_bytes", &self.shed_requests),
            ("refused_calls", "Calls refused before they were read", &self.refused_calls),
            ("failed_handshakes", "Connections with no valid certificate", &self.failed_handshakes),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register(
            "dropped_log_lines",
            "Lines of the log that standard error did not take",
            ConstCounter::new(self.dropped_log_lines.load(Relaxed)),
        );
        registry.register("refusals", "Refused requests and operations", self.refusals.clone());
        registry.register("write_seconds", "Time to answer a write", self.write_seconds.clone());
        registry.register(
            "sync_seconds",
            "Time to write and sync the log",
            self.sync_seconds.clone(),
        );
    }
}
