//! Starts scans and collects them. After a kill it takes over those of its former self.

use allot_client::{Error, Scan, ScanOptions};

use super::data::{STORAGES, TOTAL};
use super::{Actor, done};
use crate::history::{Call, Commit, Reply, Task, Workload};

impl Actor<'_> {
    pub(super) async fn initiate(&self, workload: Workload) {
        let prefix = format!("{}.", self.orders.name);
        loop {
            let is_last_look = !self.is_open();
            let Ok(scans) = self.client.find_scans(&prefix).await else { continue };
            match scans.into_iter().next() {
                Some(open) => _ = self.follow(open).await,
                None if is_last_look => return,
                None => _ = self.run_scan(workload).await,
            }
            self.pause(20..150).await;
        }
    }

    async fn run_scan(&self, workload: Workload) -> Result<(), Error> {
        let id = format!("{}.{}", self.process(), self.calls.get());
        let options = ScanOptions::new(STORAGES.len() as u32).task_marks(self.roll(1..4));
        let (options, storages, total) = match workload {
            Workload::Moving => {
                (options.hold_ref(STORAGES), STORAGES.map(Into::into).into(), Some(TOTAL))
            }
            _ => (options.spec(self.roll(0..u64::MAX).to_le_bytes()), Vec::new(), None),
        };
        let call = Call::StartScan { scan: id.clone(), storages, total };
        self.follow(self.call(call, self.client.start_scan(&id, options), done).await?).await
    }

    async fn follow(&self, scan: Scan) -> Result<(), Error> {
        let id = || scan.id().to_owned();
        self.pause(0..60).await;
        let count = |report: &allot_client::ScanReport| {
            Reply::Count(report.summary.progress.committed_tasks)
        };
        _ = self.call(Call::CountCommits { scan: id() }, scan.report(), count).await;
        let whole = |commits: &Vec<Commit>| Reply::Commits(commits.clone());
        _ = self.call(Call::Collect { scan: id() }, collect(&scan), whole).await;
        self.call(Call::CloseScan { scan: id() }, scan.close(), done).await
    }
}

async fn collect(scan: &Scan) -> Result<Vec<Commit>, Error> {
    let (mut commits, mut all) = (scan.commits(), Vec::new());
    while let Some(commit) = commits.next().await? {
        // No replica commits this, so the checkers will object to it.
        let output = commit.output.try_into().map_or(u64::MAX, u64::from_le_bytes);
        all.extend(commit.tasks.into_iter().map(|task| {
            let task =
                Task { part: task.part, begin: task.begin, end: task.end, token: task.token };
            Commit { task, output }
        }));
    }
    Ok(all)
}
