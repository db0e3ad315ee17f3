//! Finds and kills every process that this one goes on to start, however deep and in whatever
//! process group, so that none works on after a hold has ended.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, WaitOptions, getpid, wait};
use sysinfo::{Process, ProcessStatus};

use crate::output::note;
use crate::processes::{ProcessTable, pid_of};

pub struct Descendants {
    table: ProcessTable,
    /// Children from before this program ran, as a shell leaves for `> >(sort)`.
    spared: Vec<Pid>,
}

impl Descendants {
    /// On Linux, orphans then become this process's children, so that none drops out of sight.
    pub fn adopt() -> Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid()))?;
        let mut this = Self { table: ProcessTable::new()?, spared: Vec::new() };
        if has_children() {
            this.spared = this.list().into_iter().filter_map(pid_of).collect();
        }
        Ok(this)
    }

    /// Returns only once they are dead.
    pub fn kill(mut self) {
        let spares_some = !self.spared.is_empty();
        // One may fork between the listing and the kill, so this goes on until none is left.
        while has_children() {
            let listed = self.list();
            // A zombie is signalled too: it may be a first thread whose others still run.
            let is_immune =
                |process: &&&Process| !process.kill() && process.status() != ProcessStatus::Zombie;
            match (listed.iter().filter(is_immune).count(), listed.len()) {
                (_, 0) if spares_some => return,
                (immune @ 1.., all) if immune == all => {
                    return note!(
                        "allot: {immune} of COMMAND's processes are another user's, and run on"
                    );
                }
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    fn list(&mut self) -> Vec<&Process> {
        let (own, spared) = (getpid(), &self.spared);
        self.table.select(|line| {
            line.iter().take_while(|pid| !spared.contains(pid)).skip(1).any(|&pid| pid == own)
        })
    }
}

/// Reaps those that have exited.
pub fn has_children() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            running => return running.is_ok(),
        }
    }
}
