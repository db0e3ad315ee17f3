//! Plays the leader: stamps entries, numbers writes and unwraps replies.

use std::collections::BTreeMap;

use allot_ledger::{Effects, Ledger, RULES, Reply, default_limits};
use allot_proto::internal::{Batch, Caller, Command, LedgerState, Limits, command};
use allot_proto::v1::{self, Names, operation::Kind as Op, outcome, read, read_reply};
use prost::Message;

pub type Result<T> = std::result::Result<T, v1::Error>;

/// Takes the value out of an `Ok(Variant(value))`, and passes a refusal on.
macro_rules! extract {
    ($variant:path, $result:expr) => {
        $result.map(|kind| match kind {
            $variant(value) => value,
            other => panic!("unexpected reply {other:?}"),
        })
    };
}
pub(crate) use extract;

/// Is shown each entry with its term, its effects and the ledger after it.
pub type Witness = Box<dyn FnMut(u64, &Batch, &Effects, &Ledger)>;

pub struct Driver {
    pub ledger: Ledger,
    pub limits: Limits,
    pub caller: Option<Caller>,
    /// The version that its entries name.
    pub rules: u32,
    pub term: u64,
    pub stamp_ms: u64,
    /// The last write of each lease.
    pub last_writes: BTreeMap<u64, v1::Write>,
    pub witness: Option<Witness>,
    nonces: u128,
}

impl Default for Driver {
    fn default() -> Self {
        let (ledger, limits) = (Ledger::default(), default_limits());
        Self {
            ledger,
            limits,
            caller: None,
            rules: RULES,
            term: 1,
            stamp_ms: 0,
            last_writes: BTreeMap::new(),
            nonces: 0,
            witness: None,
        }
    }
}

impl Driver {
    pub fn apply(&mut self, commands: Vec<Command>) -> Effects {
        let first_limits = Some(self.limits);
        let batch = Batch { rules: self.rules, stamp_ms: self.stamp_ms, first_limits, commands };
        let copy = self.witness.is_some().then(|| batch.clone());
        let effects = self.ledger.apply(self.term, batch).unwrap();
        if let Some((witness, batch)) = self.witness.as_mut().zip(copy) {
            witness(self.term, &batch, &effects, &self.ledger);
        }
        effects
    }

    pub fn send(&mut self, kind: command::Kind) -> Result<Reply> {
        match self
            .apply(vec![Command { kind: Some(kind), caller: self.caller.clone() }])
            .replies
            .remove(0)
        {
            Reply::Error(error) => Err(error),
            reply => Ok(reply),
        }
    }

    /// Lets time pass as an idle leader would, with an empty entry whenever the ledger wants one.
    pub fn pass_ms(&mut self, mut left_ms: u64) {
        while left_ms > 0 {
            let step_ms = self.ledger.next_tick_ms().unwrap_or(left_ms).min(left_ms);
            self.stamp_ms += step_ms;
            left_ms -= step_ms;
            self.apply(vec![]);
        }
    }

    pub fn open(&mut self, ttl_ms: Option<u64>) -> Result<u64> {
        self.nonces += 1;
        let open = v1::OpenLease { nonce: self.nonces.to_le_bytes().to_vec().into(), ttl_ms };
        extract!(Reply::Lease, self.send(command::Kind::OpenLease(open))).map(|lease| lease.id)
    }

    pub fn write(&mut self, write: v1::Write) -> Result<Vec<Result<outcome::Kind>>> {
        let reply = extract!(Reply::Write, self.send(command::Kind::Write(write)))?;
        let unwrap = |outcome: v1::Outcome| match outcome.kind.unwrap() {
            outcome::Kind::Error(error) => Err(error),
            kind => Ok(kind),
        };
        Ok(reply.outcomes.into_iter().map(unwrap).collect())
    }

    pub fn next_write(&mut self, lease: u64, kinds: Vec<Op>) -> v1::Write {
        let sequence = self.last_writes.get(&lease).map_or(1, |last| last.sequence + 1);
        let operations = kinds.into_iter().map(|kind| v1::Operation { kind: Some(kind) }).collect();
        let write = v1::Write { lease, sequence, operations };
        self.last_writes.insert(lease, write.clone());
        write
    }

    pub fn operate(&mut self, lease: u64, kind: Op) -> Result<outcome::Kind> {
        let write = self.next_write(lease, vec![kind]);
        self.write(write)?.remove(0)
    }

    pub fn read(&self, kind: read::Kind) -> Result<read_reply::Kind> {
        self.ledger.read(&v1::Read { wait_ms: 0, kind: Some(kind) }).reply
    }

    /// Replaces the ledger by what its snapshot's bytes restore to.
    pub fn restart(&mut self) {
        let bytes = self.ledger.save().encode_to_vec();
        self.ledger = Ledger::restore(LedgerState::decode(&bytes[..]).unwrap()).unwrap();
    }

    pub fn start(&mut self, lease: u64, start: v1::StartScan) -> Result<u64> {
        extract!(outcome::Kind::Started, self.operate(lease, Op::StartScan(start))).map(|s| s.scan)
    }

    pub fn resume(&mut self, lease: u64, resume: v1::ResumeScan) -> Result<u64> {
        extract!(outcome::Kind::Started, self.operate(lease, Op::ResumeScan(resume)))
            .map(|s| s.scan)
    }

    pub fn failed_tasks(&self, scan: u64) -> Result<Vec<v1::FailedTask>> {
        let list = read::Kind::ListFailedTasks(v1::ListFailedTasks { scan, cursor: 0 });
        extract!(read_reply::Kind::FailedTasks, self.read(list)).map(|page| page.tasks)
    }

    pub fn announce(
        &mut self,
        lease: u64,
        scan: u64,
        replica: &str,
        names: Names,
        parts: Vec<v1::Part>,
    ) -> Result<v1::Announced> {
        let (replica, names) = (replica.into(), names.into());
        let page = v1::Announce { scan, replica, names, parts, ..Default::default() };
        extract!(outcome::Kind::Announced, self.operate(lease, Op::Announce(page)))
    }

    pub fn claim(
        &mut self,
        lease: u64,
        scan: u64,
        replica: &str,
        byte_budget: u64,
        proposals: Vec<u32>,
    ) -> Result<v1::Claimed> {
        let claim = v1::Claim {
            scan,
            replica: replica.into(),
            byte_budget,
            proposals,
            ..Default::default()
        };
        extract!(outcome::Kind::Claimed, self.operate(lease, Op::Claim(claim)))
    }

    /// Checks that the plan says the same as spans.
    pub fn plan_pages(&self, lease: u64, scan: u64, replica: &str) -> Result<Vec<v1::PlanPage>> {
        let pages = self.plan_in_form(lease, scan, replica, false)?;
        let in_spans = self.plan_in_form(lease, scan, replica, true)?;
        let listed = pages.iter().flat_map(|page| &page.parts).flat_map(|part| {
            part.tasks.iter().map(|task| (part.part, part.holders.clone(), task.number, task.marks))
        });
        let spans =
            in_spans.iter().flat_map(|page| page.spans.iter().map(move |span| (page, span)));
        let spanned = spans.flat_map(|(page, span)| {
            let set = &page.holder_sets[span.holders as usize];
            let holders = (0..8 * set.len() as u32)
                .filter(|bit| set[*bit as usize / 8] >> (bit % 8) & 1 == 1);
            span.numbers().map(move |number| {
                (span.part, holders.clone().collect(), number, Some(span.task(number)))
            })
        });
        assert!(listed.eq(spanned), "{pages:?}\n{in_spans:?}");
        let [last, last_in_spans] =
            [&pages, &in_spans].map(|pages| pages.last().map(|page| (&page.replicas, page.bytes)));
        assert_eq!(last, last_in_spans);
        Ok(pages)
    }

    pub fn plan_in_form(
        &self,
        lease: u64,
        scan: u64,
        replica: &str,
        as_spans: bool,
    ) -> Result<Vec<v1::PlanPage>> {
        let mut pages: Vec<v1::PlanPage> = Vec::new();
        while pages.last().is_none_or(|page| page.next.is_some()) {
            let cursor = pages.last().and_then(|page| page.next);
            let get = v1::GetPlan { scan, replica: replica.into(), lease, cursor, as_spans };
            pages.push(extract!(read_reply::Kind::Plan, self.read(read::Kind::GetPlan(get)))?);
        }
        Ok(pages)
    }

    pub fn losses(
        &self,
        lease: u64,
        scan: u64,
        replica: &str,
        cursor: u32,
    ) -> Result<v1::LossPage> {
        let wait = v1::AwaitLosses { scan, replica: replica.into(), lease, cursor };
        extract!(read_reply::Kind::Losses, self.read(read::Kind::AwaitLosses(wait)))
    }

    pub fn describe(&self, scan: u64) -> Result<v1::ScanDescription> {
        let describe = read::Kind::DescribeScan(v1::DescribeScan { scan, after_token: 0 });
        extract!(read_reply::Kind::Description, self.read(describe))
    }

    pub fn collect(&self, scan: u64, cursor: u32) -> Result<v1::CommitPage> {
        let collect = read::Kind::Collect(v1::Collect { scan, cursor });
        extract!(read_reply::Kind::Commits, self.read(collect))
    }
}

pub fn refusal(error: v1::Error) -> String {
    format!("refused ({:?}): {}", error.code(), error.message)
}

pub const MARK_BYTES: u64 = 100;

pub fn range(begin: u64, end: u64) -> v1::MarkRange {
    v1::MarkRange { begin, end, bytes: end.abs_diff(begin).saturating_mul(MARK_BYTES) }
}

/// A part that is read whole.
pub fn part(name: &str, marks: u64) -> v1::Part {
    let ranges = (marks > 0).then(|| range(0, marks)).into_iter().collect();
    v1::Part { name: name.into(), marks, checksum: String::new(), ranges }
}

pub fn scan(replicas: usize, task_marks: u64) -> v1::StartScan {
    let task_size = Some(v1::start_scan::TaskSize::TaskMarks(task_marks));
    v1::StartScan { id: "q".into(), replicas: replicas as u32, task_size, ..Default::default() }
}
