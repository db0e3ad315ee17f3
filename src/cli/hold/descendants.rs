//! Everything that this process goes on to start, however deep and in whatever process group.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{WaitOptions, wait};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use crate::output::note;

pub struct Descendants {
    system: System,
    /// Children from before this program ran, as a shell leaves for `> >(sort)`.
    spared: Vec<Pid>,
}

impl Descendants {
    /// On Linux, orphans then become this process's children, so that none drops out of sight.
    pub fn adopt() -> Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut this = Self { system: System::new()?, spared: Vec::new() };
        if has_children() {
            this.spared = this.list().into_iter().map(Process::pid).collect();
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
        let only_parents = ProcessRefreshKind::nothing().without_tasks();
        _ = self.system.refresh_processes_specifics(ProcessesToUpdate::All, true, only_parents);
        let (own, all) = (Pid::from_u32(std::process::id()), self.system.processes());
        let descends = |process: &&Process| {
            let line = std::iter::successors(Some(process.pid()), |pid| all.get(pid)?.parent());
            line.take(all.len())
                .take_while(|pid| !self.spared.contains(pid))
                .skip(1)
                .any(|pid| pid == own)
        };
        all.values().filter(descends).collect()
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
