//! A scan's state, progress and commits as plain data, converted from the protocol's messages.

use allot_proto::v1;

/// Where a scan stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum ScanState {
    /// It is waiting for its ref.
    Queued,
    /// Replicas are announcing their parts.
    Gathering,
    /// Replicas are reading.
    Running,
    /// Every task has exactly one commit.
    Done,
    /// It ended without a whole answer.
    Failed,
    /// It was stopped.
    Cancelled,
    /// A state newer than this version.
    Unknown,
}

display_in_lowercase!(ScanState);

/// A scan at a glance.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ScanSummary {
    /// The id that it was started with.
    pub id: String,
    /// A number that the cluster gives to no other scan.
    pub number: u64,
    /// The name in the certificate that started it. None without TLS.
    pub owner: Option<String>,
    /// Where it stands.
    pub state: ScanState,
    /// Why it failed.
    pub error: Option<String>,
    /// How many replicas it was started for.
    pub expected_replicas: u32,
    /// What it counts against the cluster's limits on memory.
    pub memory_bytes: u64,
    /// How far it has come.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub progress: Progress,
}

impl ScanSummary {
    pub(crate) fn new(summary: v1::ScanSummary) -> Self {
        let state = match summary.state() {
            v1::ScanState::Queued => ScanState::Queued,
            v1::ScanState::Gathering => ScanState::Gathering,
            v1::ScanState::Running => ScanState::Running,
            v1::ScanState::Done => ScanState::Done,
            v1::ScanState::Failed => ScanState::Failed,
            v1::ScanState::Cancelled => ScanState::Cancelled,
            v1::ScanState::Unspecified => ScanState::Unknown,
        };
        Self {
            id: summary.id,
            number: summary.scan,
            owner: non_empty(summary.owner),
            state,
            error: non_empty(summary.error),
            expected_replicas: summary.expected_replicas,
            memory_bytes: summary.memory_bytes,
            progress: Progress::new(summary.progress),
        }
    }
}

/// How far a scan has come. All 0 until it is planned.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Progress {
    /// Tasks in the plan.
    pub tasks: u32,
    /// Tasks with a commit.
    pub committed_tasks: u32,
    /// Those of them that it took over from the scan that it resumes.
    pub inherited_tasks: u32,
    /// Tasks that have used up their attempts.
    pub set_aside_tasks: u32,
    /// Tasks that are granted and not yet committed.
    pub held_tasks: u32,
    /// Bytes of data in the plan.
    pub bytes: u64,
    /// Bytes of data in the tasks with a commit.
    pub committed_bytes: u64,
}

impl Progress {
    pub(crate) fn new(progress: Option<v1::Progress>) -> Self {
        let progress = progress.unwrap_or_default();
        Self {
            tasks: progress.tasks,
            committed_tasks: progress.committed_tasks,
            inherited_tasks: progress.inherited_tasks,
            set_aside_tasks: progress.set_aside_tasks,
            held_tasks: progress.held_tasks,
            bytes: progress.bytes,
            committed_bytes: progress.committed_bytes,
        }
    }
}

/// A scan in detail.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ScanReport {
    /// The scan at a glance.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub summary: ScanSummary,
    /// What it is waiting for, in words. None once it has ended.
    pub waiting_for: Option<String>,
    /// What its ref holds or waits for now.
    pub storages: Vec<String>,
    /// In the order in which they first announced. Past 4,000, some that have left are left out.
    pub replicas: Vec<ReplicaReport>,
    /// The grants that are held now, oldest first. A task with backups has several.
    pub grants: Vec<Grant>,
    /// The tasks that have used up their attempts, in the order in which they did.
    pub failed_tasks: Vec<FailedTask>,
    /// None unless it resumes another scan.
    pub resumption: Option<Resumption>,
    /// The latest few replicas that could not join, and have not since.
    pub excuses: Vec<Excuse>,
    /// How many parts have an unclaimed task and no live holder.
    pub stranded_parts: u32,
}

impl ScanReport {
    pub(crate) fn new(description: v1::ScanDescription, failed: Vec<v1::FailedTask>) -> Self {
        let failed_task =
            |v1::FailedTask { part, begin, end, error }| FailedTask { part, begin, end, error };
        let excuse = |v1::Excuse { replica, reason, .. }| Excuse { replica, reason };
        let grant = |task: v1::GrantedTask| Grant {
            replica: task.replica.clone(),
            pinned: task.pinned,
            task: TaskRange::new(task),
        };
        Self {
            summary: ScanSummary::new(description.summary.unwrap_or_default()),
            waiting_for: non_empty(description.waiting_for),
            storages: description.storages,
            replicas: description.replicas.into_iter().map(ReplicaReport::new).collect(),
            grants: description.grants.into_iter().map(grant).collect(),
            failed_tasks: failed.into_iter().map(failed_task).collect(),
            resumption: description.resumption.map(|resumption| Resumption {
                why_nothing_inherited: non_empty(resumption.why_nothing),
                changed_parts: resumption.changed_parts,
                gone_parts: resumption.gone_parts,
                gone_names: resumption.gone_names,
            }),
            excuses: description.excuses.into_iter().map(excuse).collect(),
            stranded_parts: description.stranded_parts,
        }
    }
}

/// A task that has used up its attempts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct FailedTask {
    /// The part's name.
    pub part: String,
    /// The first mark.
    pub begin: u64,
    /// The mark after the last.
    pub end: u64,
    /// That of its last attempt.
    pub error: String,
}

/// What a scan did not take over from the one that it resumes. The parts are known once it is planned.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Resumption {
    /// Why it inherits nothing, if the cause is not in its parts.
    pub why_nothing_inherited: Option<String>,
    /// How many parts of the earlier scan now have other contents.
    pub changed_parts: u32,
    /// How many it does not read at all. Their commits no longer count.
    pub gone_parts: u32,
    /// The names of those, up to 1,000.
    pub gone_names: Vec<String>,
}

/// Why a replica could not join.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Excuse {
    /// Its name.
    pub replica: String,
    /// In its own words.
    pub reason: String,
}

/// One replica's share in a scan.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ReplicaReport {
    /// Its name.
    pub name: String,
    /// Whether it takes part now.
    pub live: bool,
    /// The number of its lease, while it is live.
    pub lease: Option<u64>,
    /// How many milliseconds that has left, unless it is renewed.
    pub lease_ends_in_ms: Option<u64>,
    /// Whether it announced before the scan was planned.
    pub gathered: bool,
    /// How many of its parts came too late, and hold data that the scan does not read.
    pub extra_parts: u32,
    /// How many of its parts were skipped for another part of the same name but other contents.
    pub differing_parts: u32,
    /// Its claims that were granted something.
    pub claims: u64,
    /// Those of them that were granted a backup.
    pub backups: u64,
    /// The tasks that it holds now.
    pub held_tasks: u32,
    /// The tasks that it has committed.
    pub committed_tasks: u32,
    /// The bytes of data in those.
    pub committed_bytes: u64,
    /// Why it is taken for broken, if it is.
    pub set_aside: Option<String>,
}

impl ReplicaReport {
    fn new(report: v1::ReplicaReport) -> Self {
        Self {
            name: report.name,
            live: report.live,
            lease: report.lease,
            lease_ends_in_ms: report.lease_ends_in_ms,
            gathered: report.gathered,
            extra_parts: report.extra_parts,
            differing_parts: report.differing_parts,
            claims: report.claims,
            backups: report.backups,
            held_tasks: report.held_tasks,
            committed_tasks: report.committed_tasks,
            committed_bytes: report.committed_bytes,
            set_aside: non_empty(report.set_aside),
        }
    }
}

/// A task that a replica holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Grant {
    /// Who holds it.
    pub replica: String,
    /// Whether it has pinned the task, so that nobody else can take over.
    pub pinned: bool,
    /// What it holds.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub task: TaskRange,
}

/// A task's marks, and the token that it was granted under.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct TaskRange {
    /// The part's name; for a MergeTree part, in its canonical spelling.
    pub part: String,
    /// The first mark.
    pub begin: u64,
    /// The mark after the last.
    pub end: u64,
    /// Higher for every later grant in the cluster.
    pub token: u64,
}

impl TaskRange {
    fn new(task: v1::GrantedTask) -> Self {
        Self { part: task.part, begin: task.begin, end: task.end, token: task.token }
    }
}

/// The one result that counts for some tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// Who read them.
    pub replica: String,
    /// One task today.
    pub tasks: Vec<TaskRange>,
    /// What the replica committed.
    pub output: Vec<u8>,
    /// Whether it was made in an earlier scan, which this one resumes. Such commits come first.
    pub inherited: bool,
    /// That of the part, if it has one.
    pub checksum: Option<String>,
}

impl Commit {
    pub(crate) fn new(record: v1::CommitRecord) -> Self {
        Self {
            replica: record.tasks.first().map(|task| task.replica.clone()).unwrap_or_default(),
            tasks: record.tasks.into_iter().map(TaskRange::new).collect(),
            output: record.output.into(),
            inherited: record.inherited,
            checksum: non_empty(record.checksum),
        }
    }
}

pub(crate) fn non_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}
