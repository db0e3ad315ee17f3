//! Passes on a child's standard error, so that the child is not stuck when nobody reads ours.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio::runtime::Handle;

use crate::stderr;

const TAIL_BYTES: usize = 512;
/// A daemon that the child started may keep the pipe open for good.
const LAST_TEXT_WAIT: Duration = Duration::from_millis(500);
/// The most that an exited child can have left in its pipe.
const LARGEST_PIPE_BYTES: usize = 1 << 20;

pub struct Relay {
    /// None once it has ended.
    pipe: Option<ChildStderr>,
    tail: Vec<u8>,
}

impl Relay {
    pub fn of(child: &mut Child) -> Self {
        Self { pipe: child.stderr.take(), tail: Vec::new() }
    }

    /// Relays until the child's `exit`, and then what it has left in the pipe.
    pub async fn until<T, E>(&mut self, exit: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        tokio::pin!(exit);
        let exited = tokio::select! {
            exited = &mut exit => exited?,
            () = self.pass_all() => exit.await?,
        };
        // The wait for a slow reader comes afterwards, so that it does not use up this time.
        let rest = async {
            let mut bytes = 0;
            while self.pipe.is_some() && bytes < LARGEST_PIPE_BYTES {
                bytes += self.pass_some().await;
            }
        };
        _ = tokio::time::timeout(LAST_TEXT_WAIT, rest).await;
        stderr::room_to_relay().await;
        Ok(exited)
    }

    /// The end of the text, which tells the initiator why a task failed.
    pub fn tail(&self) -> String {
        String::from_utf8_lossy(&self.tail).trim().to_owned()
    }

    async fn pass_all(&mut self) {
        while self.pipe.is_some() {
            stderr::room_to_relay().await;
            self.pass_some().await;
        }
    }

    /// Returns how many bytes. Safe to cancel.
    async fn pass_some(&mut self) -> usize {
        let (Some(pipe), mut buffer) = (&mut self.pipe, [0; 8192]) else { return 0 };
        let Ok(count @ 1..) = pipe.read(&mut buffer).await else {
            self.pipe = None;
            return 0;
        };
        stderr::relay(&buffer[..count]);
        self.tail.extend(&buffer[..count]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        count
    }
}

impl Drop for Relay {
    /// A killed child's last words, and whatever a daemon goes on to say, are passed on too.
    fn drop(&mut self) {
        if let (Some(pipe), Ok(runtime)) = (self.pipe.take(), Handle::try_current()) {
            runtime.spawn(async { Self { pipe: Some(pipe), tail: Vec::new() }.pass_all().await });
        }
    }
}
