//! Serves every scan: from its folder if the scan has a ref, and otherwise from made-up MergeTree
//! parts, in which it lags and has merged in its own way.

use std::ops::Range;
use std::time::Duration;

use allot_client::{Error, Names, Replica, ReplicaOptions, Scan};
use anyhow::Result;
use fastrand::Rng;
use futures::{TryStreamExt, stream};

use super::data::MARKS_PER_FILE;
use super::{Actor, done};
use crate::history::{Call, Commit, Part, Reply, Task};

const BLOCKS: u64 = 8;
const BYTES_PER_MARK: u64 = 100;

impl Actor<'_> {
    pub(super) async fn serve_scans(&self, storage: &str) -> Result<()> {
        let scans = stream::try_unfold(self.client.watch_scans(""), |mut watch| async {
            Ok(Some((watch.next().await?, watch)))
        });
        scans.try_for_each_concurrent(None, |scan| self.serve(scan, storage)).await
    }

    async fn serve(&self, scan: Scan, storage: &str) -> Result<()> {
        let names = if scan.has_ref() { Names::Files } else { Names::MergeTree };
        // Small claims and hasty backups make for many races.
        let options = ReplicaOptions::new(storage, names)
            .short_scan_bytes(0)
            .byte_budget(self.roll(1..6) * BYTES_PER_MARK)
            .backup_delay(Duration::from_millis(self.roll(0..30)));
        let mut joining = None;
        let list = async || {
            let parts = match scan.spec().try_into() {
                Ok(seed) => diverged(u64::from_le_bytes(seed) ^ self.orders.position as u64),
                Err(_) => self
                    .orders
                    .data
                    .list(storage)
                    .expect("no folder is removed")
                    .into_iter()
                    .map(file)
                    .collect(),
            };
            let announced = parts.iter().map(|part| {
                allot_client::Part::new(&part.name, part.marks, part.marks * BYTES_PER_MARK)
            });
            let announced = announced.collect();
            joining = Some(self.invoke(Call::Join { scan: scan.id().into(), parts }));
            Ok::<_, Error>(announced)
        };
        let joined = scan.join(options, list).await;
        joining.into_iter().for_each(|op| self.complete(op, joined.as_ref().map(done)));
        if let Ok(replica) = joined {
            _ = self.read_tasks(&scan, &replica, storage).await;
        }
        Ok(())
    }

    async fn read_tasks(&self, scan: &Scan, replica: &Replica, storage: &str) -> Result<(), Error> {
        let id = || scan.id().to_owned();
        let granted =
            |task: &Option<_>| task.as_ref().map(describe).map_or(Reply::Done, Reply::Task);
        while let Some(task) =
            self.call(Call::NextTask { scan: id() }, replica.next(), granted).await?
        {
            // It goes on also with a task that it has lost, which only the ledger then refuses.
            self.pause(if self.roll(0..8) == 0 { 30..100 } else { 1..15 }).await;
            let pin = Call::Pin { scan: id(), task: describe(&task) };
            if self.roll(0..30) == 0 {
                let Ok(()) = self.call(pin, task.pin(), done).await else { continue };
                self.pause(30..150).await;
            }
            let Range { start, end } = task.marks();
            let output = match scan.has_ref().then(|| self.orders.data.read(storage, task.part())) {
                None => self.roll(0..1 << 32),
                Some(Ok(marks)) => marks[start as usize..end as usize].iter().sum(),
                Some(Err(error)) => {
                    _ = task.fail(error.to_string()).await;
                    continue;
                }
            };
            let call =
                Call::Commit { scan: id(), commit: Commit { task: describe(&task), output } };
            _ = self.call(call, task.commit(output.to_le_bytes()), done).await;
        }
        Ok(())
    }
}

fn describe(task: &allot_client::Task) -> Task {
    let Range { start: begin, end } = task.marks();
    Task { part: task.part().into(), begin, end, token: task.token() }
}

fn file(name: String) -> Part {
    Part { blocks: name.parse().into_iter().collect(), name, marks: MARKS_PER_FILE }
}

/// The first few blocks. Merges follow one binary tree, so that a cover always exists.
fn diverged(seed: u64) -> Vec<Part> {
    let mut dice = Rng::with_seed(seed);
    let (held, mut first, mut parts) = (dice.u64(BLOCKS / 2..=BLOCKS), 0u64, Vec::new());
    while first < held {
        let level = dice.u32(..3).min(first.trailing_zeros()).min((held - first).ilog2());
        let blocks = Vec::from_iter(first + 1..=first + (1 << level));
        let name = format!("all_{}_{}_{level}", first + 1, first + (1 << level));
        parts.push(Part { name, marks: 2 << level, blocks });
        first += 1 << level;
    }
    parts
}
