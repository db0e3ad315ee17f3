//! Scans that run behind a test, one after another. Any failed call or wrong total fails the test.

use allot_client::{Client, Error, Scan, ScanOptions};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{collect, join, one_at_a_time, soon};

const MARKS: u64 = 12;

pub struct Load {
    finished_scans: watch::Receiver<u64>,
    task: JoinHandle<()>,
}

impl Load {
    pub async fn start(client: Client) -> Self {
        let (finished, finished_scans) = watch::channel(0);
        let task = tokio::spawn(async move {
            loop {
                scan_once(&client).await.unwrap();
                finished.send_modify(|count| *count += 1);
            }
        });
        let mut load = Self { finished_scans, task };
        load.goes_on().await;
        load
    }

    /// Waits for the scan that is under way, and a whole one after it.
    pub async fn goes_on(&mut self) {
        let goal = *self.finished_scans.borrow() + 2;
        let reached = soon("scans", self.finished_scans.wait_for(|&count| count >= goal)).await;
        assert!(reached.is_ok(), "a scan has failed");
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn scan_once(client: &Client) -> Result<(), Error> {
    let scan = client.start_scan("load", ScanOptions::new(2).task_marks(1)).await?;
    tokio::try_join!(read(&scan, "a"), read(&scan, "b"))?;
    let mut marks: Vec<_> = collect(&scan).await?.into_iter().flat_map(|one| one.output).collect();
    marks.sort_unstable();
    assert_eq!(marks, Vec::from_iter(0..MARKS as u8));
    scan.close().await
}

async fn read(scan: &Scan, name: &str) -> Result<(), Error> {
    let replica = join(scan, one_at_a_time(name), MARKS).await;
    while let Some(task) = replica.next().await? {
        let mark = task.marks().start as u8;
        task.commit([mark]).await?;
    }
    Ok(())
}
