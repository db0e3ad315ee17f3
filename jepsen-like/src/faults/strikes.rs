//! kill -9, SIGSTOP and power cuts.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::sync::MutexGuard;
use tokio::time::sleep;

use super::{Bite, Scene};
use crate::disk::{Disk, Mode, Prey};
use crate::kind::{Blow, Victims};
use crate::network::{CLIENTS, Cut, NODES, data, packets};
use crate::process::Process;
use crate::world::{Node, World, poll};

/// Another fault may keep a snapshot or a move from coming.
const LONGEST_AMBUSH: Duration = Duration::from_secs(5);
/// Once one node is held in an append, the others may get nothing more to append.
const LAST_APPENDS: Duration = Duration::from_millis(200);
/// Those of the new table file, its folder and the manifest, and again for the compaction.
const SYNCS_IN_A_SAVE: u32 = 6;

pub(super) struct Victim<'a> {
    pub process: MutexGuard<'a, Process>,
    disk: Option<&'a Disk>,
}

impl<'a> Victim<'a> {
    /// In one order, so that no two faults wait for each other.
    pub async fn seize(nodes: &[&'a Node]) -> Result<Vec<Self>> {
        let (mut nodes, mut victims) = (nodes.to_vec(), Vec::new());
        nodes.sort_by_key(|node| node.host.0);
        for node in nodes {
            let mut process = node.process.lock().await;
            process.check_alive().await?;
            victims.push(Self { process, disk: node.disk.as_ref() });
        }
        Ok(victims)
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.process.kill().await?;
        self.process.start()
    }

    pub fn disk(&self) -> Result<&'a Disk> {
        self.disk.context("the node has no disk that can fail")
    }
}

impl Scene<'_> {
    pub(super) async fn strike(&mut self, blow: Blow, victims: Victims) -> Result<Bite> {
        let count = match victims {
            Victims::One => 1,
            Victims::Two => 2,
            Victims::All => 3,
            Victims::Saving => return self.strike_in_a_save(blow).await,
            Victims::Appending => return self.strike_in_an_append(blow).await,
            Victims::Starting => return self.strike_in_a_start(blow).await,
            Victims::Transfer => return self.strike_in_a_transfer(blow).await,
            Victims::Unanswered => return self.strike_before_the_replies(blow).await,
            Victims::Voter => return self.strike_a_voter(blow).await,
            Victims::Client => return self.strike_a_client(blow).await,
            Victims::Mover => return self.strike_in_a_move(blow).await,
        };
        let mut victims = Victim::seize(&self.mostly_leader_first()[..count]).await?;
        self.begin(names(&victims));
        self.hit(blow, &mut victims).await.map(Some)
    }

    async fn strike_a_client(&mut self, blow: Blow) -> Result<Bite> {
        let exposed: Vec<_> =
            self.world.clients.iter().filter(|(role, _)| role.is_struck()).collect();
        let (_, process) =
            self.fault.dice.choice(exposed).context("there is no client to strike")?;
        let mut victims = [Victim { process: process.lock().await, disk: None }];
        victims[0].process.check_alive().await?;
        self.begin(names(&victims));
        if blow == Blow::Pause && self.fault.dice.bool() {
            self.outlast_a_lease();
        }
        self.hit(blow, &mut victims).await.map(Some)
    }

    /// It always outlasts the lease, so that the move is abandoned.
    async fn strike_in_a_move(&mut self, blow: Blow) -> Result<Bite> {
        let world = self.world;
        let seize_mover = async || {
            let exposed = world.clients.iter().filter(|(role, _)| role.is_struck());
            let mut free = exposed.filter_map(|(_, process)| process.try_lock().ok());
            free.find(|process| world.facts(|facts| facts.moving.contains(&process.name)))
        };
        let Some(mut process) = poll(LONGEST_AMBUSH, seize_mover).await else {
            self.begin("nobody".into());
            return Ok(None);
        };
        process.check_alive().await?;
        let mut victims = [Victim { process, disk: None }];
        self.begin(names(&victims));
        self.outlast_a_lease();
        self.hit(blow, &mut victims).await.map(Some)
    }

    /// The disk holds the node in one of the save's syncs until the blow has fallen.
    async fn strike_in_a_save(&mut self, blow: Blow) -> Result<Bite> {
        let mut victims = Victim::seize(&self.mostly_leader_first()[..1]).await?;
        let (disk, syncs) = (victims[0].disk()?, self.fault.dice.u32(..SYNCS_IN_A_SAVE));
        disk.set(Mode::Ambush(Prey::Save, syncs));
        let caught = poll(LONGEST_AMBUSH, async || disk.has_hit().then_some(())).await;
        self.begin(names(&victims));
        let bite = self.hit(blow, &mut victims).await?;
        Ok(caught.map(|()| format!("{bite}, in sync {} of a save", syncs + 1)))
    }

    /// Each disk holds its node in the sync of an append that spans sectors.
    async fn strike_in_an_append(&mut self, blow: Blow) -> Result<Bite> {
        let count = if self.fault.dice.bool() { 1 } else { NODES.len() };
        let mut victims = Victim::seize(&self.mostly_leader_first()[..count]).await?;
        let disks = victims.iter().map(Victim::disk).collect::<Result<Vec<_>>>()?;
        disks.iter().for_each(|disk| _ = disk.set(Mode::Ambush(Prey::Append, 0)));
        let held = || disks.iter().filter(|disk| disk.has_hit()).count();
        poll(LONGEST_AMBUSH, async || (held() > 0).then_some(())).await;
        self.begin(names(&victims));
        poll(LAST_APPENDS, async || (held() == count).then_some(())).await;
        let caught = held();
        let bite = self.hit(blow, &mut victims).await?;
        Ok((caught > 0).then(|| format!("{bite}, with {caught} in an append")))
    }

    /// The kill leaves an append that the node can read, and that is not on the disk. The blow falls
    /// in one of the first syncs of its next start.
    async fn strike_in_a_start(&mut self, blow: Blow) -> Result<Bite> {
        let mut victims = Victim::seize(&self.mostly_leader_first()[..1]).await?;
        let disk = victims[0].disk()?;
        let is_held = async || disk.has_hit().then_some(());
        disk.set(Mode::Ambush(Prey::Append, 0));
        let appending = poll(LONGEST_AMBUSH, is_held).await;
        self.begin(names(&victims));
        victims[0].process.signal(Signal::KILL);
        disk.set(Mode::Off);
        victims[0].process.reap().await?;
        disk.set(Mode::Ambush(Prey::Save, self.fault.dice.u32(..2 * SYNCS_IN_A_SAVE)));
        victims[0].process.start()?;
        let starting = poll(LONGEST_AMBUSH, is_held).await;
        let bite = self.hit(blow, &mut victims).await?;
        Ok(appending.and(starting).map(|()| format!("{bite}, in a start")))
    }

    /// A follower is kept down until it needs a snapshot, and then gets no packet that is large
    /// enough to carry one.
    async fn strike_in_a_transfer(&mut self, blow: Blow) -> Result<Bite> {
        let mut victims = Victim::seize(&self.by_role()).await?;
        let receiver = self.by_role()[1].host;
        let position = usize::from(receiver.0 - 1);
        self.begin(format!("a snapshot for {}", receiver.name()));
        let nodes = async || Some(World::status().await?.nodes);
        victims[position].process.kill().await?;
        let end_of_log =
            nodes().await.into_iter().flatten().filter_map(|node| node.last_log_index).max();
        let is_purged = async || {
            let purged = nodes().await?.into_iter().filter(|node| node.purged_index > end_of_log);
            (purged.count() == 2).then_some(())
        };
        poll(LONGEST_AMBUSH, is_purged).await;

        let large = format!("{} meta length > 1000", packets(&NODES, &[receiver]));
        let cut = Cut::make(self.fault.number, &[large]).await?;
        let sent = || self.world.facts(|facts| facts.snapshots_sent);
        let before = sent();
        victims[position].process.start()?;
        let caught = poll(LONGEST_AMBUSH, async || (sent() > before).then_some(())).await;
        let sender = usize::from(self.by_role()[0].host.0 - 1);
        let victim = victims.swap_remove(if self.fault.dice.bool() { sender } else { position });
        drop(victims);
        let name = victim.process.name.clone();
        let (mut victims, healing) = ([victim], cut.heal());
        let (bite, dropped) = tokio::try_join!(biased; self.hit(blow, &mut victims), healing)?;
        Ok(caught.filter(|()| dropped > 0).map(|()| format!("{name} {bite}, in mid-transfer")))
    }

    /// One host hears no replies until snapshots have been saved since its last writes. Then all
    /// nodes are struck. Its retries must be answered from the snapshots.
    async fn strike_before_the_replies(&mut self, blow: Blow) -> Result<Bite> {
        let mut victims = Victim::seize(&self.by_role()).await?;
        let cut = Cut::make(self.fault.number, &data(&NODES, &CLIENTS[1..])).await?;
        self.begin(format!("all nodes, with replies owed to {}", CLIENTS[1].name()));
        let saved = || self.world.facts(|facts| facts.snapshots_saved);
        let enough = saved() + NODES.len() as u64;
        let caught = poll(LONGEST_AMBUSH, async || (saved() >= enough).then_some(())).await;
        let (bite, dropped) = tokio::try_join!(biased; self.hit(blow, &mut victims), cut.heal())?;
        Ok(caught.filter(|()| dropped > 0).map(|()| format!("{bite}, after their snapshots")))
    }

    /// The leader is killed, to cause an election. A delay between the nodes leaves the time to
    /// strike after the vote, and before the winner's first message.
    async fn strike_a_voter(&mut self, blow: Blow) -> Result<Bite> {
        let (world, mut others) = (self.world, Victim::seize(&self.by_role()).await?);
        let mut leader = others.remove(usize::from(self.by_role()[0].host.0 - 1)).process;
        let (line, round_trip) = self.open_delay_line().await?;
        self.begin(format!("{}, and a node that then votes, at {round_trip}", leader.name));
        let since = world.recorder.clock.now();
        let has_voted = |victim: &Victim| {
            world.facts(|facts| facts.voted_at.get(&victim.process.name) > Some(&since))
        };
        let ambush = async {
            leader.kill().await?;
            let found = poll(LONGEST_AMBUSH, async || others.iter().position(has_voted)).await;
            let Some(position) = found else { return Ok(None) };
            let voter = &mut others[position..=position];
            let bite = self.hit(blow, voter).await?;
            anyhow::Ok(Some(format!("{} {bite}, after its vote", names(voter))))
        };
        let (bite, _) = line.carry_while(ambush).await?;
        leader.start()?;
        bite
    }

    /// Strikes them all at once, and brings them back after the fault's length.
    async fn hit(&mut self, blow: Blow, victims: &mut [Victim<'_>]) -> Result<String> {
        let signal = if blow == Blow::Pause { Signal::STOP } else { Signal::KILL };
        victims.iter().for_each(|victim| victim.process.signal(signal));
        for disk in victims.iter().filter_map(|victim| victim.disk) {
            disk.set(if blow == Blow::Power { Mode::Off } else { Mode::Normal });
        }
        sleep(self.fault.length).await;
        if blow == Blow::Pause {
            victims.iter().for_each(|victim| victim.process.signal(Signal::CONT));
            return Ok("paused".into());
        }
        let mut lost = 0;
        for victim in victims {
            victim.process.reap().await?;
            if blow == Blow::Power {
                lost += victim.disk()?.restore_power(&mut self.fault.dice);
            }
            victim.process.start()?;
        }
        Ok(if blow == Blow::Power { format!("lost {lost} bytes") } else { "killed".into() })
    }
}

fn names(victims: &[Victim]) -> String {
    victims.iter().map(|victim| &victim.process.name[..]).collect::<Vec<_>>().join(", ")
}
