//! A node's threads, as tasks that first wait for its disk and then do their work in one piece.
//!
//! So a slow or stalled disk holds up a thread's whole job, and two jobs never interleave. A crash can
//! still fall inside a job, since the disk can fail at any one of its syncs.

use std::io;
use std::time::{Duration, Instant};

use allot_server::seams::{Threads, Worker};
use tokio::sync::mpsc;

use super::disk::Disk;
use super::system_calls::turn_clocks_back;

pub struct Tasks(pub Disk);

impl Threads for Tasks {
    fn run(&self, job: Box<dyn FnOnce() + Send>) {
        let disk = self.0.clone();
        tokio::spawn(async move { perform(&disk, job).await });
    }

    fn dedicate(
        &self,
        _: &str,
        interval: Option<Duration>,
        mut step: Box<dyn FnMut() + Send>,
    ) -> io::Result<Box<dyn Worker>> {
        let ((wakes, mut woken), disk) = (mpsc::channel(1), self.0.clone());
        tokio::spawn(async move {
            let mut is_wanted = true;
            while is_wanted {
                let wake = tokio::time::timeout(interval.unwrap_or(Duration::MAX), woken.recv());
                is_wanted = wake.await != Ok(None);
                perform(&disk, &mut step).await;
            }
        });
        Ok(Box::new(Bell(wakes)))
    }
}

/// To the job it seems that its first sync has taken all the time.
async fn perform(disk: &Disk, job: impl FnOnce()) {
    let began = Instant::now();
    disk.take_time().await;
    turn_clocks_back(began.elapsed());
    job();
    turn_clocks_back(Duration::ZERO);
}

struct Bell(mpsc::Sender<()>);

impl Worker for Bell {
    fn wake(&self) {
        _ = self.0.try_send(());
    }
}
