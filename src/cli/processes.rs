//! Looks at this machine: which process descends from which, and whether a program can be run.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, bail};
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

pub fn check_runnable(program: &OsStr) -> Result<()> {
    match (which::which(program), Path::new(program).is_file()) {
        (Ok(_), _) => Ok(()),
        (Err(_), false) => bail!("cannot run {program:?}: there is no such program"),
        (Err(_), true) if program.as_encoded_bytes().contains(&b'/') => {
            bail!("cannot run {program:?}: it is not executable. Try `chmod +x`")
        }
        (Err(_), true) => bail!(
            "cannot run {program:?}: it is not in PATH. For the file here, write {:?}",
            Path::new(".").join(program)
        ),
    }
}
