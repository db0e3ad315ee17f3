//! The lines of `history.jsonl`.

use serde::{Deserialize, Serialize};

/// Since the run began, on the one monotonic clock that all its processes share.
pub type Micros = u64;
pub const SECOND: Micros = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub at: Micros,
    /// A client has a new name after each restart. A node keeps its own.
    pub process: String,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Began {
        seed: u64,
        workload: Workload,
    },
    /// Written before the call is made.
    Invoked {
        op: u64,
        call: Call,
    },
    Returned {
        op: u64,
        outcome: Outcome,
    },
    FaultBegan {
        fault: u64,
        kind: String,
        target: String,
        alone: bool,
    },
    /// `bite` is the evidence that the fault hit something.
    FaultEnded {
        fault: u64,
        bite: Option<String>,
    },
    /// The node has opened its data, which has this term, and listens.
    Started {
        member: u64,
        term: u64,
        /// A node that is killed at the end of its repair never says that it is repaired.
        #[serde(default)]
        is_repairing: bool,
    },
    /// The node has given a candidate its vote.
    Voted {
        member: u64,
        term: u64,
    },
    FoundDamage,
    Repaired,
    Leading {
        term: u64,
    },
    /// A leader has stopped serving, because it hears from no majority.
    LostQuorum,
    /// A hash of the node's whole ledger, just after it applied this entry.
    State {
        index: u64,
        digest: u64,
    },
    SavedSnapshot,
    SendingSnapshot,
    ReceivedSnapshot,
    /// A replica's lease has run out, and it joins this scan again.
    LostLease {
        scan: String,
    },
    /// The next three are noted under the name of a job, while none of its runs is alive.
    InputWritten {
        name: String,
        version: u32,
    },
    OutputDeleted {
        name: String,
    },
    /// What the folder then shows. An output that is not whole has no origin.
    RunEnded {
        end: RunEnd,
        outputs: Vec<(String, Option<Origin>)>,
        hidden: u32,
    },
    Crashed {
        how: String,
    },
    Hung {
        waiting_for: String,
    },
    /// The harness itself was not run for a while, so neither may the nodes have been.
    MachineStalled,
    /// Every fault is over, all work is finished, and the nodes have caught up.
    Settled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// Scans over replicas with diverging parts
    Scans,
    /// Refs and moves on overlapping storages
    Holds,
    /// Scans with refs, over files that really move
    Moving,
    /// The three at once
    #[default]
    All,
    /// `allot run` over files that change, on a machine that is killed and loses power
    Jobs,
}

impl Workload {
    pub fn has(self, part: Self) -> bool {
        self == part || (self == Self::All && part != Self::Jobs)
    }

    pub fn has_scans(self) -> bool {
        self.has(Self::Scans) || self.has(Self::Moving)
    }

    pub fn has_moves(self) -> bool {
        self.has(Self::Holds) || self.has(Self::Moving)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunEnd {
    Succeeded,
    Failed,
    Killed,
    PowerCut,
}

/// The version of the input that an output is from, and the attempt that made it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub version: u32,
    pub token: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// `total` is what its outputs must add up to, where that is known beforehand.
    StartScan {
        scan: String,
        storages: Vec<String>,
        total: Option<u64>,
    },
    /// Invoked once the scan has its ref and the parts are listed.
    Join {
        scan: String,
        parts: Vec<Part>,
    },
    NextTask {
        scan: String,
    },
    Pin {
        scan: String,
        task: Task,
    },
    Commit {
        scan: String,
        commit: Commit,
    },
    CountCommits {
        scan: String,
    },
    /// Succeeds only if the scan is done.
    Collect {
        scan: String,
    },
    CloseScan {
        scan: String,
    },
    Hold {
        kind: HoldKind,
        storages: Vec<String>,
    },
    BeginMove {
        number: u64,
    },
    AdoptMove {
        number: u64,
    },
    Release {
        number: u64,
        trusted_until: Micros,
    },
    /// One client counts upwards, in a storage's quota.
    SetCounter {
        value: u32,
    },
    ReadCounter,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded(Reply),
    /// The call certainly did nothing. `kind` names an `ErrorKind`.
    Failed {
        kind: String,
        why: String,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Task(Task),
    Commits(Vec<Commit>),
    Count(u32),
    Held { number: u64, token: u64, trusted_until: Micros },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldKind {
    Ref,
    Move,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    pub marks: u64,
    /// The data in it, as the workload made it: checkers need not understand names.
    pub blocks: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub part: String,
    pub begin: u64,
    pub end: u64,
    pub token: u64,
}

impl Task {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.part == other.part && self.begin < other.end && other.begin < self.end
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub task: Task,
    pub output: u64,
}
