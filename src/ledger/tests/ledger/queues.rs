//! Runs the stories in `tests/scripts/queues`. `UPDATE_GOLDENFILES=1` records their output.
//!
//! `ref R1 a b` asks for storages `a` and `b` (by default `s`) as the client `R1`, with a lease of
//! its own that is renewed until it is told to `die`. After every command the grants, timeouts and
//! scan states that it led to are shown, and the ledger is saved and restored.

use std::collections::BTreeMap;
use std::error::Error;

use allot_proto::v1::start_scan::Ref;
use allot_proto::v1::{self, HoldKind, Names, operation::Kind as Op, outcome, read, read_reply};

use crate::driver::{self, Driver, Result, extract};

#[derive(goldenscript::Command)]
enum Command {
    /// Sets limits. It must come first.
    Limits {
        #[arg(key)]
        storages: u64,
        #[arg(key)]
        hold_memory_bytes: u64,
    },
    Ref(String, #[arg(key = "timeout_ms")] Option<u64>, #[arg(optional)] Vec<String>),
    Move(String, #[arg(key = "timeout_ms")] Option<u64>, #[arg(optional)] Vec<String>),
    /// Asks for no storage at all.
    Nothing(String),
    /// Takes up to `count` refs on `s` under one name, each before the one before is released.
    Relay(String, u32),
    Begin(String, String),
    Release(Vec<String>),
    /// Releases another client's hold.
    Steal(String, String),
    Abandon(String),
    /// Stops renewing a client's lease.
    Die(String),
    /// The first client adopts the move of the second.
    Adopt(String, String),
    Force(String),
    Quota {
        storage: Option<String>,
        #[arg(key)]
        refs: Option<u32>,
        #[arg(key)]
        moves: Option<u32>,
        #[arg(key, optional)]
        reset: bool,
    },
    /// Lets milliseconds pass.
    Wait(u64),
    Tick,
    List,
    Show(String),
    Scan {
        id: String,
        #[arg(key)]
        share: Option<String>,
        #[arg(key)]
        stall_ms: Option<u64>,
        #[arg(optional)]
        storages: Vec<String>,
    },
    /// The scan's one replica announces one task.
    Announce(String),
    /// It claims and commits that.
    Finish(String),
    Cancel(String),
    ReleaseRef(String),
}

#[derive(Default)]
struct Story {
    driver: Driver,
    leases: BTreeMap<String, u64>,
    dead: Vec<String>,
    holds: BTreeMap<String, u64>,
    waiting: Vec<String>,
    /// Each scan's number, and what was last said of it.
    scans: BTreeMap<String, (u64, String)>,
}

impl goldenscript::Runner for Story {
    type Command = Command;

    fn run(
        &mut self,
        command: &Command,
        _: &goldenscript::Context,
    ) -> std::result::Result<String, Box<dyn Error>> {
        let own = self.play(command).unwrap_or_else(|error| vec![driver::refusal(error)]);
        let lines = [own, self.news_of_holds(), self.news_of_scans()].concat();
        self.driver.restart();
        Ok(lines.join("\n"))
    }
}

impl Story {
    fn play(&mut self, command: &Command) -> Result<Vec<String>> {
        match command {
            &Command::Limits { storages, hold_memory_bytes } => {
                (self.driver.limits.storages, self.driver.limits.hold_memory_bytes) =
                    (storages, hold_memory_bytes);
            }
            Command::Ref(client, timeout_ms, storages)
            | Command::Move(client, timeout_ms, storages) => {
                let kind = if matches!(command, Command::Ref(..)) {
                    HoldKind::Ref
                } else {
                    HoldKind::Move
                };
                let storages =
                    if storages.is_empty() { vec!["s".into()] } else { storages.clone() };
                self.request(client, kind, storages, *timeout_ms)?;
            }
            Command::Nothing(client) => _ = self.request(client, HoldKind::Ref, vec![], None)?,
            Command::Relay(client, count) => return self.relay(client, *count),
            Command::Begin(client, note) => {
                self.operate(
                    client,
                    Op::BeginMove(v1::BeginMove { hold: self.holds[client], note: note.clone() }),
                )?;
            }
            Command::Release(clients) => {
                clients.iter().try_for_each(|client| self.release(client, self.holds[client]))?
            }
            Command::Steal(thief, owner) => self.release(thief, self.holds[owner])?,
            Command::Abandon(client) => {
                self.waiting.retain(|waiter| waiter != client);
                self.operate(
                    client,
                    Op::AbandonHold(v1::AbandonHold { hold: self.holds[client] }),
                )?;
            }
            Command::Die(client) => self.dead.push(client.clone()),
            Command::Adopt(client, mover) => {
                let adopt = v1::AdoptMove { hold: self.holds[mover], label: client.clone() };
                let adopted =
                    extract!(outcome::Kind::Hold, self.operate(client, Op::AdoptMove(adopt)))?;
                self.holds.insert(client.clone(), adopted.hold);
                return Ok(vec![format!(
                    "{client} adopted, token={} note={:?}",
                    adopted.token(),
                    adopted.note
                )]);
            }
            Command::Force(mover) => {
                _ = self.operate(
                    "operator",
                    Op::ForceRelease(v1::ForceRelease { hold: self.holds[mover] }),
                )?
            }
            Command::Quota { storage, refs, moves, reset } => {
                let set = v1::SetQuotas {
                    storage: storage.clone(),
                    ref_quota: *refs,
                    move_quota: *moves,
                    reset: *reset,
                };
                self.operate("operator", Op::SetQuotas(set))?;
            }
            Command::Wait(ms) => self.wait(*ms)?,
            Command::Tick => {
                return Ok(vec![format!("next tick: {:?}", self.driver.ledger.next_tick_ms())]);
            }
            Command::List => {
                let page = self.driver.read(read::Kind::ListStorages(v1::ListStorages::default()));
                let storages = extract!(read_reply::Kind::Storages, page)?.storages;
                return Ok(vec![format!(
                    "known: {:?}",
                    Vec::from_iter(storages.iter().map(|storage| &storage.name))
                )]);
            }
            Command::Show(storage) => return self.show(storage),
            Command::Scan { id, share, stall_ms, storages } => {
                let own = (!storages.is_empty())
                    .then(|| Ref::Storages(v1::Storages { names: storages.clone() }));
                let r#ref = share.as_ref().map(|other| Ref::ShareWith(self.scans[other].0)).or(own);
                let start = v1::StartScan {
                    id: id.clone(),
                    stall_ms: *stall_ms,
                    r#ref,
                    ..driver::scan(1, 1)
                };
                let started = extract!(
                    outcome::Kind::Started,
                    self.operate("initiator", Op::StartScan(start))
                )?;
                self.scans.insert(id.clone(), (started.scan, String::new()));
            }
            Command::Announce(id) => {
                let lease = self.lease("replica")?;
                self.driver.announce(
                    lease,
                    self.scans[id].0,
                    "a",
                    Names::Files,
                    vec![driver::part("p", 1)],
                )?;
            }
            Command::Finish(id) => {
                let scan = self.scans[id].0;
                let token = self.driver.claim(self.leases["replica"], scan, "a", 1, vec![])?.grants
                    [0]
                .token;
                self.operate("replica", Op::Commit(v1::Commit { scan, token, output: "".into() }))?;
            }
            Command::Cancel(id) => {
                _ = self.operate(
                    "operator",
                    Op::CancelScan(v1::CancelScan { scan: self.scans[id].0 }),
                )?
            }
            Command::ReleaseRef(id) => {
                self.operate(
                    "operator",
                    Op::ReleaseScanRef(v1::ReleaseScanRef { scan: self.scans[id].0 }),
                )?;
            }
        }
        Ok(vec![])
    }

    fn lease(&mut self, client: &str) -> Result<u64> {
        if !self.leases.contains_key(client) {
            self.leases.insert(client.into(), self.driver.open(None)?);
        }
        Ok(self.leases[client])
    }

    fn operate(&mut self, client: &str, operation: Op) -> Result<outcome::Kind> {
        let lease = self.lease(client)?;
        self.driver.operate(lease, operation)
    }

    fn request(
        &mut self,
        client: &str,
        kind: HoldKind,
        storages: Vec<String>,
        timeout_ms: Option<u64>,
    ) -> Result<v1::Hold> {
        let request =
            v1::RequestHold { kind: kind.into(), storages, timeout_ms, label: client.into() };
        let hold = extract!(outcome::Kind::Hold, self.operate(client, Op::RequestHold(request)))?;
        self.holds.insert(client.into(), hold.hold);
        self.waiting.push(client.into());
        Ok(hold)
    }

    fn release(&mut self, client: &str, hold: u64) -> Result<()> {
        self.waiting.retain(|waiter| waiter != client);
        self.operate(client, Op::ReleaseHold(v1::ReleaseHold { hold })).map(drop)
    }

    fn relay(&mut self, client: &str, count: u32) -> Result<Vec<String>> {
        for passed in 0..count {
            let before = self.holds.get(client).copied();
            let granted =
                self.request(client, HoldKind::Ref, vec!["s".into()], None)?.token.is_some();
            before.map(|hold| self.release(client, hold)).transpose()?;
            self.waiting.retain(|waiter| waiter != client);
            if !granted {
                self.waiting.push(client.into());
                return Ok(vec![format!("{passed} refs pass, and the next waits")]);
            }
        }
        Ok(vec![format!("{count} refs pass")])
    }

    fn wait(&mut self, mut left_ms: u64) -> Result<()> {
        while left_ms > 0 {
            let step_ms = left_ms.min(5000);
            for (_, &lease) in self.leases.iter().filter(|(client, _)| !self.dead.contains(client))
            {
                let renewal = self.driver.next_write(lease, vec![]);
                self.driver.write(renewal)?;
            }
            self.driver.pass_ms(step_ms);
            left_ms -= step_ms;
        }
        Ok(())
    }

    fn show(&self, storage: &str) -> Result<Vec<String>> {
        let describe = read::Kind::DescribeStorage(v1::DescribeStorage {
            storage: storage.into(),
            after_hold: 0,
        });
        let description = extract!(read_reply::Kind::Storage, self.driver.read(describe))?;
        let summary = description.summary.unwrap();
        let [refs, moves] = [summary.refs, summary.moves]
            .map(|queue| format!("{}/{}", queue.unwrap().strike, queue.unwrap().quota));
        let line = |hold: &v1::HoldReport| {
            let line = format!(
                "  {}: {:?} for {} ms {}",
                hold.label,
                hold.state(),
                hold.for_ms,
                hold.waiting_for
            );
            line.trim_end().replace(" ms storage", " ms, on storage")
        };
        let head = format!("{storage}: refs in a row {refs}, moves in a row {moves}");
        Ok([head].into_iter().chain(description.holds.iter().map(line)).collect())
    }

    /// Grants come in the order in which they were made.
    fn news_of_holds(&mut self) -> Vec<String> {
        let mut news = Vec::new();
        self.waiting.retain(|client| {
            let wait = read::Kind::AwaitHold(v1::AwaitHold {
                hold: self.holds[client],
                lease: self.leases[client],
            });
            news.push(match extract!(read_reply::Kind::Hold, self.driver.read(wait)) {
                Ok(v1::Hold { token: None, .. }) => return true,
                Ok(hold) => (hold.token(), format!("{client} granted, token={}", hold.token())),
                Err(error) => (0, format!("{client} {}", driver::refusal(error))),
            });
            false
        });
        news.sort();
        news.into_iter().map(|(_, line)| line).collect()
    }

    fn news_of_scans(&mut self) -> Vec<String> {
        let mut news = Vec::new();
        for (id, (number, said)) in &mut self.scans {
            let summary = self.driver.describe(*number).unwrap().summary.unwrap();
            let line = format!("scan {id} is {:?} {}", summary.state(), summary.error)
                .trim_end()
                .to_owned();
            if std::mem::replace(said, line.clone()) != line {
                news.push(line);
            }
        }
        news
    }
}

pub fn story(driver: Driver) -> impl goldenscript::Runner {
    Story { driver, ..Story::default() }
}

#[test]
fn stories_play_as_recorded() {
    crate::play_all("tests/scripts/queues", story);
}
