//! A node's threads, as tasks that first wait for its disk and then do their work in one piece.
//!
//! So a slow or stalled disk holds up a thread's whole job, and two jobs never interleave. A crash can
//! still fall inside a job, since the disk can fail at any one of its syncs.

use std::io;
use std::time::Duration;

use allot_server::seams::{Threads, Worker};
use tokio::sync::mpsc;

use super::disk::Disk;

pub struct Tasks(pub Disk);

impl Threads for Tasks {
    fn run(&self, job: Box<dyn FnOnce() + Send>) {
        let disk = self.0.clone();
        tokio::spawn(async move {
            disk.take_time().await;
            job();
        });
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
                disk.take_time().await;
                step();
            }
        });
        Ok(Box::new(Bell(wakes)))
    }
}

struct Bell(mpsc::Sender<()>);

impl Worker for Bell {
    fn wake(&self) {
        _ = self.0.try_send(());
    }
}
