//! Builds the layers from the bottom up, and gives each part the handles that it uses.

use std::io;
use std::sync::Arc;

use allot_transport::Security;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;

use super::machine::Machine;
use crate::config::Config;
use crate::consensus::line::Dialer;
use crate::consensus::{
    Elections, Followers, Founder, Identity, Inbound, Leader, Leadership, Membership, Neighbours,
    Quorum, Raft, Repair, Replication, Statuses, compaction, leader,
};
use crate::disk::{Disk, Log, Snapshots};
use crate::edge::{AdminService, Budget, Health, Intake, PeerService, Ports, Services};
use crate::metrics::Metrics;
use crate::requests::{Access, Members, Reads, Writes, rules};
use crate::routing::Router;
use crate::state::StateMachine;

/// A node that has replayed its log, and does nothing yet.
pub(super) struct Wired {
    pub handles: Handles,
    /// Each ends only on a failure.
    pub loops: Vec<BoxFuture<'static, io::Result<()>>>,
    pub services: Services,
}

/// What it takes to start and stop a node.
#[derive(Clone)]
pub(super) struct Handles {
    pub statuses: Arc<Statuses>,
    pub leadership: Arc<Leadership>,
    pub writes: Arc<Writes>,
}

pub(super) async fn wire(
    config: &Config,
    settings: openraft::Config,
    ports: &Ports,
    Machine { network, drive, threads }: Machine,
) -> io::Result<Wired> {
    let (given_id, metrics) = (config.id, Arc::new(Metrics::new(config.dropped_log_lines.clone())));

    // Disk and state.
    let (dir, address, thresholds) =
        (config.data_dir.clone(), ports.address.clone(), config.thresholds);
    let (syncs, disk_threads) = (metrics.sync_seconds.clone(), threads.clone());
    let opened = threads.blocking(move || {
        let disk = Disk::open(drive.lock(&dir)?, disk_threads)?;
        let identity = Arc::new(Identity::open(disk.clone(), given_id, address)?);
        let log = Log::open(disk.clone(), thresholds, syncs)?;
        Ok((identity, log, Snapshots::open(disk.clone())?, disk))
    });
    let (identity, log, snapshots, disk) = opened.await?;
    let own_id = identity.member.id;
    let expired_leases = metrics.expired_leases.clone();
    let machine = StateMachine::new(snapshots.clone(), config, threads.clone(), expired_leases);
    let applied = machine.applied.clone();

    // Consensus.
    let security = match &ports.tls {
        Some(tls) => tls.security(),
        None if config.insecure => Security::Insecure,
        None => Security::Loopback,
    };
    let dialer = Dialer { identity: identity.clone(), security, network };
    let followers = Arc::<Followers>::default();
    let neighbours = Arc::new(Neighbours::new(dialer.clone(), config.election_timeout));
    let replication = Replication {
        dialer: dialer.clone(),
        followers: followers.clone(),
        neighbours: neighbours.clone(),
    };
    let raft = Raft::new(own_id, Arc::new(settings), replication, log, machine);
    let raft = raft.await.map_err(io::Error::other)?;
    let elections = Arc::new(Elections::new(config.election_timeout));
    let (announcer, leader) = watch::channel(Leader::Nowhere);
    let quorum = Quorum { own_id, raft: raft.clone(), followers: followers.clone() };
    let leadership = Arc::new(Leadership {
        own_id,
        raft: raft.clone(),
        elections: elections.clone(),
        neighbours: neighbours.clone(),
        disk: disk.clone(),
    });
    let statuses = Arc::new(Statuses {
        raft: raft.clone(),
        identity: identity.clone(),
        leader: leader.clone(),
        dialer: dialer.clone(),
        neighbours: neighbours.clone(),
        applied: applied.clone(),
        disk: disk.clone(),
        held_rules: config.hold_rules,
        certificate: ports.tls.as_ref().map(|tls| tls.certificate()),
    });
    let membership = Arc::new(Membership {
        raft: raft.clone(),
        statuses: statuses.clone(),
        leadership: leadership.clone(),
        changing: Default::default(),
    });
    let repair =
        Repair { disk, statuses: statuses.clone(), went_on_without_last_write: Arc::default() };

    // Writes, reads and routing.
    let (writes, proposing) = Writes::new(raft.clone(), applied.clone(), leader.clone());
    let writes = Arc::new(writes);
    let reads =
        Reads { quorum: quorum.clone(), applied: applied.clone(), bulk_turns: Default::default() };
    let router = Router { identity: identity.clone(), leader, writes: writes.clone(), reads };
    let members = Members {
        membership: membership.clone(),
        quorum: quorum.clone(),
        writes: writes.clone(),
        applied: applied.clone(),
    };
    let access = Access {
        statuses: statuses.clone(),
        quorum: quorum.clone(),
        writes: writes.clone(),
        applied: applied.clone(),
    };

    // The edge.
    let budget = Arc::new(Budget::new(own_id, applied.clone()));
    let health = Arc::new(Health {
        statuses: statuses.clone(),
        neighbours,
        followers,
        elections: elections.clone(),
        applied: applied.clone(),
        budget: budget.clone(),
        tls: ports.tls.clone(),
        went_on_without_last_write: repair.went_on_without_last_write.clone(),
    });
    let changes_of_leader = metrics.leader_changes.clone();
    let intake = Arc::new(Intake { router, budget, applied: applied.clone(), metrics });
    let peers = PeerService {
        identity: identity.clone(),
        inbound: Inbound { leadership: leadership.clone(), threads: threads.clone() },
        intake: intake.clone(),
        statuses: statuses.clone(),
    };
    let admin = AdminService {
        health: health.clone(),
        founder: Founder { identity, membership: membership.clone(), threads: threads.clone() },
        members,
        access,
        leadership: leadership.clone(),
        quorum: quorum.clone(),
        writes: writes.clone(),
        applied: applied.clone(),
    };

    let revocations = applied.revocations.subscribe();
    let mut loops = vec![
        proposing.map(Ok).boxed(),
        leader::announce(raft.clone(), elections, dialer, changes_of_leader, announcer)
            .map(Ok)
            .boxed(),
        leadership.clone().send_pulses().map(Ok).boxed(),
        leadership.clone().stand_for_election().map(Ok).boxed(),
        leadership.clone().probe_lost_leaders().map(Ok).boxed(),
        statuses.clone().watch_neighbours().map(Ok).boxed(),
        repair.run().boxed(),
        membership.clone().finish_changes().map(Ok).boxed(),
        rules::raise_when_possible(membership, quorum, writes.clone()).map(Ok).boxed(),
        compaction::run(own_id, raft, applied, snapshots, config.clone()).boxed(),
    ];
    loops.extend(ports.tls.clone().map(|tls| tls.follow_files(threads, revocations).boxed()));
    let services = Services { intake, peers, admin, health };
    Ok(Wired { handles: Handles { statuses, leadership, writes }, loops, services })
}
