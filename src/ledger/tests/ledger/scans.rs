//! Runs the stories in `tests/scripts/scans`. `UPDATE_GOLDENFILES=1` records their output.
//!
//! Each client has its own lease, opened at its first command; `b.2` is a second process that calls
//! itself replica `b`. After every command the ledger is saved and restored, so each story also tests
//! snapshots.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write as _;

use allot_proto::v1::{self, Names, Verdict, operation::Kind as Op, outcome, read, read_reply};

use crate::driver::{self, Driver, Result, extract};
use crate::notation::{part, start};

#[derive(goldenscript::Command)]
enum Command {
    /// Sets limits. It must come first.
    Limits(Vec<(String, u64)>),
    /// Makes later entries name this version of the rules, and shows the one in force.
    Rules(u32),
    Lease {
        client: String,
        #[arg(key)]
        ttl_ms: Option<u64>,
    },
    Renew(Vec<String>),
    /// Closes a client's lease.
    Quit(String),
    /// Ends a client's lease, with no lease of its own.
    End(String),
    Leases,
    /// Sends a client's last write again, or the one `back` before it.
    Resend {
        client: String,
        #[arg(key, optional)]
        back: u64,
    },
    /// Lets milliseconds pass.
    Wait(u64),
    /// Lets milliseconds pass with no entry, as when the leader is frozen.
    Freeze(u64),
    /// Lets milliseconds pass with no leader, and elects one.
    Elect(u64),
    /// Shows when the ledger wants its next entry.
    Tick,
    Start(String, #[arg(key, many, optional)] Vec<(String, u64)>),
    /// Starts a scan that waits for these replicas.
    StartNamed(String, Vec<String>),
    /// Resumes a scan, and redoes these parts. `number` is that of an earlier scan of its id.
    Resume(String, #[arg(optional)] Vec<String>, #[arg(key, many, optional)] Vec<(String, u64)>),
    Excuse(String, String, String),
    Cancel(String),
    /// Cancels a scan, closes it and starts another, in one write with no lease.
    WithoutLease(String),
    Close(String),
    Announce {
        scan: String,
        client: String,
        #[arg(key, optional)]
        files: bool,
        #[arg(key, optional)]
        more: bool,
        #[arg(key, optional)]
        rejoin: bool,
        #[arg(key, optional)]
        offset: u32,
        #[arg(key)]
        terms: Option<String>,
        #[arg(optional)]
        parts: Vec<String>,
    },
    Leave(String, String),
    Plan(String, Vec<String>),
    Claim {
        scan: String,
        client: String,
        #[arg(key)]
        budget: Option<u64>,
        #[arg(key, optional)]
        most: u32,
        #[arg(key, optional)]
        slots: u32,
        #[arg(optional)]
        proposals: Vec<u32>,
    },
    /// A claim that takes a backup if nothing is free.
    BackUp {
        scan: String,
        client: String,
        #[arg(key, optional)]
        spare: u32,
        #[arg(key, optional)]
        again: bool,
    },
    Pin(String, String, u64),
    /// Asks which of a client's grants others have ended.
    Losses(String, String),
    Commit {
        scan: String,
        client: String,
        #[arg(key, optional)]
        output_bytes: usize,
        tokens: Vec<u64>,
    },
    GiveBack(String, String, u64),
    Fail(String, String, u64, String),
    /// Asks whether a claim would be granted something.
    Work(String, String),
    Collect {
        scan: String,
        #[arg(key, optional)]
        cursor: u32,
    },
    Show(String),
}

#[derive(Default)]
struct Story {
    driver: Driver,
    leases: BTreeMap<String, u64>,
    scans: BTreeMap<String, u64>,
    /// The scan of the present command.
    scan: u64,
}

impl goldenscript::Runner for Story {
    type Command = Command;

    fn run(
        &mut self,
        command: &Command,
        _: &goldenscript::Context,
    ) -> std::result::Result<String, Box<dyn Error>> {
        let output = self.play(command).unwrap_or_else(driver::refusal);
        self.driver.restart();
        Ok(output)
    }
}

impl Story {
    fn play(&mut self, command: &Command) -> Result<String> {
        match command {
            Command::Limits(limits) => self.set_limits(limits),
            Command::Rules(rules) => {
                self.driver.rules = *rules;
                self.driver.apply(vec![]);
                return Ok(format!("rules {}", self.driver.ledger.rules()));
            }
            Command::End(client) => {
                let end = v1::EndLease { lease: self.leases[client] };
                return self.without_lease(vec![Op::EndLease(end)]);
            }
            Command::Leases => {
                let list = self.driver.read(read::Kind::ListLeases(v1::ListLeases { after: 0 }));
                let line = |v1::LeaseReport { lease, ends_in_ms, holds, .. }| {
                    format!("lease {lease} ends in {ends_in_ms} ms: {}\n", holds.join(", "))
                };
                return Ok(extract!(read_reply::Kind::Leases, list)?
                    .leases
                    .into_iter()
                    .map(line)
                    .collect());
            }
            Command::StartNamed(id, names) => {
                let start = Some(start(id, &[("replicas".into(), names.len() as u64)]).0);
                let names = v1::ReplicaNames { names: names.clone() };
                let kind = Some(v1::scan_option::Kind::ReplicaNames(names));
                let with = v1::StartScanWith { start, options: vec![v1::ScanOption { kind }] };
                let started = self
                    .as_initiator(|driver, lease| driver.operate(lease, Op::StartScanWith(with)));
                self.scans.insert(id.clone(), extract!(outcome::Kind::Started, started)?.scan);
            }
            Command::WithoutLease(id) => {
                let scan = self.select(id);
                return self.without_lease(vec![
                    Op::CancelScan(v1::CancelScan { scan }),
                    Op::CloseScan(v1::CloseScan { scan }),
                    Op::StartScan(driver::scan(1, 1)),
                ]);
            }
            Command::Lease { client, ttl_ms } => {
                self.leases.insert(client.clone(), self.driver.open(*ttl_ms)?);
            }
            Command::Renew(clients) => {
                for client in clients {
                    let write = self.driver.next_write(self.leases[client], vec![]);
                    self.driver.write(write)?;
                }
            }
            Command::Quit(client) => {
                return self.operate(client, Op::CloseLease(v1::CloseLease {}));
            }
            Command::Resend { client, back } => {
                let mut write = self.driver.last_writes[&self.leases[client]].clone();
                write.sequence -= back;
                let outcome = self.driver.write(write)?.remove(0)?;
                return Ok(self.outcome(client, outcome));
            }
            Command::Wait(ms) => self.driver.pass_ms(*ms),
            Command::Freeze(ms) | Command::Elect(ms) => {
                self.driver.term += u64::from(matches!(command, Command::Elect(_)));
                self.driver.stamp_ms += ms;
                self.driver.apply(vec![]);
            }
            Command::Tick => {
                return Ok(format!("next tick: {:?}", self.driver.ledger.next_tick_ms()));
            }
            Command::Start(id, settings) => {
                let operation = match start(id, settings) {
                    (start, options) if options.is_empty() => Op::StartScan(start),
                    (start, options) => {
                        Op::StartScanWith(v1::StartScanWith { start: Some(start), options })
                    }
                };
                let started = self.as_initiator(|driver, lease| driver.operate(lease, operation));
                self.scans.insert(id.clone(), extract!(outcome::Kind::Started, started)?.scan);
            }
            Command::Resume(id, redo, settings) => return self.resume(id, redo, settings),
            Command::Excuse(scan, client, reason) => {
                let (scan, replica, reason) = (self.select(scan), replica(client), reason.clone());
                return self.operate(client, Op::Excuse(v1::Excuse { scan, replica, reason }));
            }
            Command::Cancel(id) | Command::Close(id) => {
                let scan = self.select(id);
                let operation = match command {
                    Command::Cancel(_) => Op::CancelScan(v1::CancelScan { scan }),
                    _ => Op::CloseScan(v1::CloseScan { scan }),
                };
                self.as_initiator(|driver, lease| driver.operate(lease, operation))?;
            }
            Command::Announce { scan, client, files, more, rejoin, offset, terms, parts } => {
                let page = v1::Announce {
                    scan: self.select(scan),
                    replica: replica(client),
                    names: if *files { Names::Files } else { Names::MergeTree }.into(),
                    offset: *offset,
                    parts: parts.iter().map(|text| part(text)).collect(),
                    more: *more,
                    rejoin: *rejoin,
                };
                let operation = match terms.clone() {
                    Some(terms) => {
                        Op::AnnounceOnTerms(v1::AnnounceOnTerms { page: Some(page), terms })
                    }
                    None => Op::Announce(page),
                };
                return self.operate(client, operation);
            }
            Command::Leave(scan, client) => {
                let leave = v1::Leave { scan: self.select(scan), replica: replica(client) };
                return self.operate(client, Op::Leave(leave));
            }
            Command::Plan(scan, clients) => {
                self.select(scan);
                return clients.iter().map(|client| self.plan(client)).collect();
            }
            Command::Claim { scan, client, budget, most, slots, proposals } => {
                let claim = v1::Claim {
                    scan: self.select(scan),
                    replica: replica(client),
                    byte_budget: budget.unwrap_or(1 << 30),
                    proposals: proposals.clone(),
                    backup: None,
                    most_tasks: *most,
                    slots: *slots,
                };
                return self.operate(client, Op::Claim(claim));
            }
            Command::BackUp { scan, client, spare, again } => {
                let claim = v1::Claim {
                    scan: self.select(scan),
                    replica: replica(client),
                    byte_budget: 1,
                    backup: Some(v1::Backup { spare: *spare, again: *again }),
                    ..Default::default()
                };
                return self.operate(client, Op::Claim(claim));
            }
            Command::Pin(scan, client, token) => {
                let pin = v1::Pin { scan: self.select(scan), token: *token };
                return self.operate(client, Op::Pin(pin));
            }
            Command::Losses(scan, client) => {
                let scan = self.select(scan);
                let page = self.driver.losses(self.leases[client], scan, &replica(client), 0)?;
                return Ok(format!("{client}: lost tokens {:?}", page.tokens));
            }
            Command::Commit { scan, client, output_bytes, tokens } => {
                let scan = self.select(scan);
                for &token in tokens {
                    let output = vec![0; *output_bytes].into();
                    self.operate(client, Op::Commit(v1::Commit { scan, token, output }))?;
                }
            }
            Command::GiveBack(scan, client, token) => {
                let back = v1::GiveBack { scan: self.select(scan), token: *token };
                return self.operate(client, Op::GiveBack(back));
            }
            Command::Fail(scan, client, token, error) => {
                let fail =
                    v1::Fail { scan: self.select(scan), token: *token, error: error.clone() };
                return self.operate(client, Op::Fail(fail));
            }
            Command::Work(scan, client) => {
                let (scan, lease) = (self.select(scan), self.leases[client]);
                let wait = v1::AwaitWork { scan, replica: replica(client), lease, backup: None };
                let work = extract!(
                    read_reply::Kind::Work,
                    self.driver.read(read::Kind::AwaitWork(wait))
                )?;
                return Ok(format!("{client}: claimable={} done={}", work.claimable, work.done));
            }
            Command::Collect { scan, cursor } => return self.collect(scan, *cursor),
            Command::Show(scan) => return self.show(scan),
        }
        Ok(String::new())
    }

    fn resume(&mut self, id: &str, redo: &[String], settings: &[(String, u64)]) -> Result<String> {
        let value = |key| settings.iter().find(|(name, _)| name == key).map(|&(_, value)| value);
        let changes = settings.iter().filter(|(name, _)| !["number", "more"].contains(&&**name));
        let (changes, options) = start(id, &Vec::from_iter(changes.cloned()));
        let resume = v1::ResumeScan {
            scan: value("number").unwrap_or(self.select(id)),
            changes: Some(changes),
            changes_spec: value("spec_bytes").is_some(),
            options,
            redo: redo.to_vec(),
            more: value("more").is_some(),
        };
        let number = self.as_initiator(|driver, lease| driver.resume(lease, resume))?;
        self.scans.insert(id.into(), number);
        Ok(format!("{id} is scan {number}"))
    }

    fn set_limits(&mut self, settings: &[(String, u64)]) {
        let limits = &mut self.driver.limits;
        for (name, value) in settings {
            *match name.as_str() {
                "leases" => &mut limits.leases,
                "scans" => &mut limits.scans,
                "replicas_per_scan" => &mut limits.replicas_per_scan,
                "failures_per_task" => &mut limits.failures_per_task,
                "grants_per_write" => &mut limits.grants_per_write,
                "name_bytes" => &mut limits.name_bytes,
                "scan_memory_bytes" => &mut limits.scan_memory_bytes,
                "admission_memory_bytes" => &mut limits.admission_memory_bytes,
                "total_memory_bytes" => &mut limits.total_memory_bytes,
                "default_task_bytes" => &mut limits.default_task_bytes,
                "default_tasks_per_scan" => &mut limits.default_tasks_per_scan,
                other => panic!("unknown limit {other}"),
            } = *value;
        }
    }

    fn select(&mut self, id: &str) -> u64 {
        self.scan = self.scans.get(id).copied().unwrap_or(999);
        self.scan
    }

    /// An initiator lives for one request, which shows that a scan needs none.
    fn as_initiator<T>(&mut self, act: impl FnOnce(&mut Driver, u64) -> Result<T>) -> Result<T> {
        let lease = self.driver.open(None)?;
        let result = act(&mut self.driver, lease);
        self.driver.operate(lease, Op::CloseLease(v1::CloseLease {}))?;
        result
    }

    fn without_lease(&mut self, operations: Vec<Op>) -> Result<String> {
        let write = self.driver.next_write(0, operations);
        let line =
            |outcome: Result<_>| outcome.map_or_else(driver::refusal, |_| "done".into()) + "\n";
        Ok(self.driver.write(write)?.into_iter().map(line).collect())
    }

    fn operate(&mut self, client: &str, operation: Op) -> Result<String> {
        if !self.leases.contains_key(client) {
            self.leases.insert(client.into(), self.driver.open(None)?);
        }
        let outcome = self.driver.operate(self.leases[client], operation)?;
        Ok(self.outcome(client, outcome))
    }

    fn outcome(&self, client: &str, outcome: outcome::Kind) -> String {
        let claimed = match outcome {
            outcome::Kind::Claimed(claimed) => claimed,
            outcome::Kind::Announced(late) if late.extra_parts > 0 => {
                return format!("{client}: {} parts hold data that is not read", late.extra_parts);
            }
            _ => return String::new(),
        };
        if claimed.done {
            return format!("{client}: done");
        }
        let held = self.driver.describe(self.scan).unwrap().grants;
        let mut text = String::new();
        for grant in &claimed.grants {
            let task = held.iter().find(|task| task.token == grant.token).unwrap();
            let what = if claimed.backup { "a backup of task" } else { "task" };
            writeln!(text, "{client}: granted {what} {}, {}", grant.task, granted(task)).unwrap();
        }
        if claimed.grants.is_empty() {
            writeln!(text, "{client}: nothing now").unwrap();
        }
        let taken: Vec<_> = claimed.taken.iter().map(|run| run.begin..run.end).collect();
        text + &format!(
            "{client}: tasks {taken:?} are taken, {} bytes are free",
            claimed.free_bytes
        )
    }

    fn plan(&self, client: &str) -> Result<String> {
        let page =
            self.driver.plan_pages(self.leases[client], self.scan, &replica(client))?.remove(0);
        if page.parts.is_empty() {
            return Ok(format!("{client}: no parts, the scan is {:?}\n", page.state()));
        }
        let line = |part: &v1::PartPlan| {
            let start = format!("{client}: part {}:", part.part);
            if part.verdict() != Verdict::Read {
                let line = format!("{start} skip, {:?} {}", part.verdict(), part.other_part);
                return format!("{}\n", line.trim_end());
            }
            let task = |task: &v1::Task| {
                let marks = task.marks.unwrap();
                format!(" {}=[{}..{}]", task.number, marks.begin, marks.end)
            };
            let holders: Vec<_> =
                part.holders.iter().map(|&i| &*page.replicas[i as usize]).collect();
            let tasks: String = part.tasks.iter().map(task).collect();
            format!("{start} read{tasks} (held by {})\n", holders.join(", "))
        };
        Ok(page.parts.iter().map(line).collect())
    }

    fn collect(&mut self, scan: &str, cursor: u32) -> Result<String> {
        let scan = self.select(scan);
        let page = self.driver.collect(scan, cursor)?;
        let line = |commit: &v1::CommitRecord| {
            let kind = if commit.inherited { "inherited commit" } else { "commit" };
            format!("{kind} by {}: {}\n", commit.tasks[0].replica, granted(&commit.tasks[0]))
        };
        let end = if page.done { "done" } else { "not done" };
        Ok(page.commits.iter().map(line).collect::<String>() + end)
    }

    fn show(&mut self, id: &str) -> Result<String> {
        let scan = self.select(id);
        let description = self.driver.describe(scan)?;
        let summary = description.summary.unwrap();
        let mut text = format!("{id}: {:?}", summary.state());
        if !summary.error.is_empty() {
            text += &format!(": {}", summary.error);
        }
        if !description.waiting_for.is_empty() {
            text += &format!(", waiting for {}", description.waiting_for);
        }
        if !description.storages.is_empty() {
            text += &format!("\n  its ref is on {:?}", description.storages);
        }
        if let Some(it) = description.resumption {
            let inherited = summary.progress.unwrap().inherited_tasks;
            text += &format!(
                "\n  inherited={inherited} changed={} gone={:?}",
                it.changed_parts, it.gone_names
            );
            text.extend(
                (!it.why_nothing.is_empty()).then(|| format!(", since {}", it.why_nothing)),
            );
        }
        for v1::FailedTask { part, begin, end, error } in self.driver.failed_tasks(scan)? {
            text += &format!("\n  set aside {part}[{begin}..{end}]: {error}");
        }
        for replica in description.replicas {
            let v1::ReplicaReport { name, live, gathered, extra_parts, .. } = &replica;
            text +=
                &format!("\n  {name}: live={live} gathered={gathered} extra_parts={extra_parts}");
            text += &format!(" held={} committed={}", replica.held_tasks, replica.committed_tasks);
            text.extend(
                (!replica.set_aside.is_empty()).then(|| format!(", {}", replica.set_aside)),
            );
        }
        Ok(text)
    }
}

fn replica(client: &str) -> String {
    client.split('.').next().unwrap().to_owned()
}

fn granted(task: &v1::GrantedTask) -> String {
    format!("{}[{}..{}] token={}", task.part, task.begin, task.end, task.token)
}

pub fn story(driver: Driver) -> impl goldenscript::Runner {
    Story { driver, ..Story::default() }
}

#[test]
fn stories_play_as_recorded() {
    crate::play_all("tests/scripts/scans", story);
}
