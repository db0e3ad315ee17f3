//! What an operator does to a running cluster: handovers, restarts, upgrades and changes of members.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::kinds::Blow;
use super::scene::{Bite, Scene, names, seize};
use crate::journal::facts;
use crate::machine::Interface;
use crate::world::{Node, hang, is_broken, patiently, wait_for};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

impl Scene<'_> {
    /// The operator may lose patience, and leave it half done.
    pub(super) async fn hand_over(&mut self) -> Bite {
        self.begin(facts(|facts| facts.leader.clone()));
        let leader = timeout(self.timeouts(8.0), self.world.admin.hand_over(None)).await;
        leader.ok()?.ok().map(|id| format!("member {id} took over"))
    }

    pub(super) async fn terminate(&mut self) -> Bite {
        let node = self.often_leader_first()[0];
        let _turn = seize(&[node]).await;
        self.begin(node.name());
        self.stop_in_order(node).await;
        Some("stopped".into())
    }

    /// Restarts each node that holds the rules back, without that setting.
    pub(super) async fn raise_rules(&mut self) -> Bite {
        let mut nodes = self.by_role();
        nodes.retain(|node| node.settings.holds_rules.get());
        nodes.truncate(self.dice.usize(1..=self.world.nodes.len()));
        let _turns = seize(&nodes).await;
        self.begin(names(&nodes));
        for node in &nodes {
            node.settings.holds_rules.set(false);
            self.stop_in_order(node).await;
        }
        (!nodes.is_empty()).then(|| "restarted".into())
    }

    /// A node loses its data, and comes back as a new member at its old address.
    pub(super) async fn change_members(&mut self, leaves_first: bool) -> Bite {
        let (world, admin) = (self.world, &self.world.admin);
        let (_alone, node) = (world.changing.lock().await, self.often_leader_first()[0]);
        let (old, address) =
            (node.settings.id.get(), Interface::address_of(node.host()).to_string());
        let mut turn = if leaves_first { Vec::new() } else { seize(&[node]).await };
        self.begin(format!("{}, member {old}", node.name()));
        if leaves_first {
            self.insist(async || admin.remove_member(old).await).await;
            turn = seize(&[node]).await;
        }
        self.stop(Blow::Kill, &[node]);
        node.disk.wipe();
        let new = 1 + world.nodes.iter().map(|node| node.settings.id.get()).max()?;
        node.settings.id.set(new);
        self.start(&[node]).await;
        drop(turn);
        let join = async || match leaves_first {
            true => admin.add_member(&address).await,
            false => admin.replace_member(old, &address).await,
        };
        // The first try may be cut short anywhere.
        _ = timeout(self.length, join()).await;
        self.insist(join).await.then(|| format!("it is member {new}"))
    }

    async fn stop_in_order(&self, node: &Node) {
        let process = &node.target.process;
        process.ask_to_stop();
        wait_for(&format!("{} to stop", node.name()), || !process.is_running()).await;
        self.hit(Blow::Kill, &[node]).await;
    }

    /// Other faults may make a change fail or be refused, but not for good.
    async fn insist(&self, change: impl AsyncFn() -> Result<(), allot_client::Error>) -> bool {
        let mut last = None;
        let attempts = async {
            while let Err(error) = change().await
                && !is_broken()
            {
                last = Some(error);
                sleep(RETRY_PAUSE).await;
            }
        };
        let is_done = patiently(attempts).await.is_some();
        if !is_done {
            hang(&format!("a change of members: {last:?}"));
        }
        is_done
    }
}
