//! Everything that this process has started, however deep and in whatever process group.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{WaitOptions, wait};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use crate::output::note;

/// Kills them all when it is dropped, and returns only once they are dead.
pub struct Descendants(System);

impl Descendants {
    /// On Linux, orphans then become this process's children, so that none drops out of sight.
    pub fn adopt() -> Result<Self> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self(System::new()?))
    }

    /// Returns, for each that is alive, whether it could be killed.
    fn kill(&mut self) -> Vec<bool> {
        let system = &mut self.0;
        _ = system.refresh_processes_specifics(
            ProcessesToUpdate::All,
            true,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        let own = Pid::from_u32(std::process::id());
        let descends = |process: &&Process| {
            let ancestors =
                std::iter::successors(process.parent(), |&pid| system.process(pid)?.parent());
            ancestors.take(system.processes().len()).any(|ancestor| ancestor == own)
        };
        let alive =
            system.processes().values().filter(|process| process.status() != ProcessStatus::Zombie);
        alive.filter(descends).map(Process::kill).collect()
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        // One may fork between the listing and the kill, so this goes on until no child is left.
        while let Ok(reaped) = wait(WaitOptions::NOHANG) {
            if reaped.is_none() {
                let killed = self.kill();
                if !killed.is_empty() && !killed.contains(&true) {
                    return note!(
                        "allot: {} of COMMAND's processes are another user's, and run on",
                        killed.len()
                    );
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
