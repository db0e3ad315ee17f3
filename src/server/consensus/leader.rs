//! Tells the layers above who leads right now: this node, another, or none that it knows of.
//!
//! This is only a hint, which lets requests fail fast. Raft itself guards every read and write.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use tokio::time::Instant;

use super::elections::Elections;
use super::line::{Dialer, Line};
use super::settings::Raft;
use crate::types::Location;

/// A leader that loses its quorum keeps its role, so that loss shows only as time passes.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) enum Leader {
    Here { term: u64 },
    There(Arc<Line>),
    Nowhere,
}

#[derive(PartialEq)]
enum View {
    Leading { term: u64 },
    CutOff,
    Following { term: u64, id: u64, location: Location },
    Leaderless,
}

pub(crate) async fn announce(
    raft: Raft,
    elections: Arc<Elections>,
    dialer: Dialer,
    changes_of_leader: Counter,
    leader: watch::Sender<Leader>,
) {
    let mut changes = raft.server_metrics();
    let (mut shown, mut changed_at, mut led_term) = (View::Leaderless, Instant::now(), 0);
    loop {
        let view = look(&raft, &elections, changed_at);
        if view != shown {
            if let View::Leading { term } | View::Following { term, .. } = view
                && std::mem::replace(&mut led_term, term) != term
            {
                changes_of_leader.inc();
                elections.note_leader(term);
            }
            leader.send_replace(follow(&view, &dialer));
            shown = view;
        }
        match tokio::time::timeout(CHECK_INTERVAL, changes.changed()).await {
            Ok(Ok(())) => changed_at = Instant::now(),
            Ok(Err(_)) => return,
            Err(_) => {}
        }
    }
}

fn look(raft: &Raft, elections: &Elections, changed_at: Instant) -> View {
    let metrics = raft.metrics();
    let metrics = metrics.borrow_watched();
    let term = metrics.current_term;
    if metrics.state == ServerState::Leader {
        let silence =
            metrics.last_quorum_acked.as_ref().map_or(changed_at.elapsed(), |at| at.elapsed());
        // Followers whose disks have stalled still answer pulses.
        let lease = Duration::from_millis(raft.config().election_timeout_max);
        let is_only_voter = metrics.membership_config.voter_ids().eq([metrics.id]);
        return if (is_only_voter || silence < lease) && !elections.is_cut_off(term) {
            View::Leading { term }
        } else {
            View::CutOff
        };
    }
    let leader = metrics.current_leader.filter(|&id| id != metrics.id);
    match leader.and_then(|id| Some((id, metrics.membership_config.get_node(&id)?.clone()))) {
        Some((id, location)) => View::Following { term, id, location },
        None => View::Leaderless,
    }
}

fn follow(view: &View, dialer: &Dialer) -> Leader {
    match view {
        &View::Leading { term } => {
            tracing::info!(term, "leading");
            Leader::Here { term }
        }
        View::Following { term, id, location } => {
            tracing::info!(term, leader = id, "following");
            Leader::There(Arc::new(dialer.open(location.clone())))
        }
        View::CutOff => {
            tracing::warn!("lost the quorum");
            Leader::Nowhere
        }
        View::Leaderless => {
            tracing::info!("there is no leader");
            Leader::Nowhere
        }
    }
}
