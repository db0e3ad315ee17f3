//! The few things that faults aim by, kept up to date as the history is written.

use std::collections::{HashMap, HashSet};

use super::record::{Call, Event, Micros, Outcome, Record};

#[derive(Default)]
pub struct Facts {
    pub term: u64,
    pub leader: String,
    pub snapshots_saved: u64,
    pub snapshots_sent: u64,
    /// For a client that makes one call at a time, when it invoked the last that succeeded.
    pub served_from: HashMap<String, Micros>,
    /// The clients whose last call has begun a move.
    pub moving: HashSet<String>,
    /// When each node last said that it had started.
    pub started_at: HashMap<String, Micros>,
    /// When each node last said that it had voted.
    pub voted_at: HashMap<String, Micros>,
    /// When each node last said that its data is damaged.
    pub damaged_at: HashMap<String, Micros>,
    /// The nodes that have said so, and not yet that they are repaired.
    pub unrepaired: HashSet<String>,
    /// When a fault last began or ended.
    pub last_fault_at: Micros,
    /// Whether something has crashed or hung.
    pub is_broken: bool,
    last_calls: HashMap<String, (Micros, Call)>,
}

impl Facts {
    pub fn learn(&mut self, Record { at, process, event }: &Record) {
        let client = process.split('.').next().unwrap_or_default();
        match event {
            &Event::Leading { term } if term >= self.term => {
                (self.term, self.leader) = (term, process.clone());
            }
            Event::Started { is_repairing, .. } => {
                self.started_at.insert(process.clone(), *at);
                self.unrepaired.retain(|node| node != process || *is_repairing);
            }
            Event::FaultBegan { .. } | Event::FaultEnded { .. } => self.last_fault_at = *at,
            Event::Voted { .. } => _ = self.voted_at.insert(process.clone(), *at),
            Event::FoundDamage => {
                self.damaged_at.insert(process.clone(), *at);
                self.unrepaired.insert(process.clone());
            }
            Event::Repaired => _ = self.unrepaired.remove(process),
            Event::SavedSnapshot => self.snapshots_saved += 1,
            Event::SendingSnapshot => self.snapshots_sent += 1,
            Event::Crashed { .. } | Event::Hung { .. } => self.is_broken = true,
            Event::Invoked { call, .. } => {
                self.last_calls.insert(client.into(), (*at, call.clone()));
                self.moving.remove(client);
            }
            Event::Returned { outcome: Outcome::Succeeded(_), .. } => {
                let Some((client, (invoked, call))) = self.last_calls.remove_entry(client) else {
                    return;
                };
                if matches!(call, Call::BeginMove { .. }) {
                    self.moving.insert(client.clone());
                }
                self.served_from.insert(client, invoked);
            }
            _ => {}
        }
    }
}
