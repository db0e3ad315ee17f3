//! This machine's processes, and who started whom.

use anyhow::Result;
use rustix::process::Pid;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

pub struct ProcessTable(System);

impl ProcessTable {
    pub fn new() -> Result<Self> {
        Ok(Self(System::new()?))
    }

    /// Those whose line fits: their own id, then their parent's, and so on.
    pub fn select(&mut self, fits: impl Fn(&[Pid]) -> bool) -> Vec<&Process> {
        let only_parents = ProcessRefreshKind::nothing().without_tasks();
        _ = self.0.refresh_processes_specifics(ProcessesToUpdate::All, true, only_parents);
        let all = self.0.processes();
        let has_fitting_line = |process: &&Process| {
            let line = std::iter::successors(Some(*process), |child| all.get(&child.parent()?));
            // Ids that were reused during the listing could form a cycle.
            fits(&line.take(all.len()).filter_map(pid_of).collect::<Vec<_>>())
        };
        all.values().filter(has_fitting_line).collect()
    }
}

pub fn pid_of(process: &Process) -> Option<Pid> {
    Pid::from_raw(process.pid().as_u32() as i32)
}
