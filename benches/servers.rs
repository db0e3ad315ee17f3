//! Three server processes with their data, and what they use.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::process::{Process, Status};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::hosts::{HOSTS, Hosts};

pub const START_TIMEOUT: Duration = Duration::from_secs(30);

/// `target/bench`. The system's temporary folder may be in memory, where a sync costs nothing.
pub fn output_dir() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let dir = program.ancestors().nth(2).context("no target folder")?.join("bench");
    std::fs::create_dir_all(&dir)?;
    Ok(dir)
}

pub struct Servers {
    commands: Vec<Command>,
    children: Vec<Child>,
    data: TempDir,
}

impl Servers {
    /// Each runs in the folder that is to hold the data, with arguments split at spaces. They
    /// follow `launcher`, whose first word is the program.
    pub fn start(
        hosts: Hosts,
        launcher: &[&str],
        arguments: impl Fn(usize) -> String,
    ) -> Result<Self> {
        let (program, leading) = launcher.split_first().context("no program to run")?;
        let mut this = Self {
            commands: Vec::new(),
            children: Vec::new(),
            data: TempDir::new_in(output_dir()?)?,
        };
        for host in HOSTS {
            let mut command = hosts.command(host, program)?;
            command.args(leading).args(arguments(host).split_whitespace()).current_dir(&this.data);
            // The environment must not change their defaults.
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            this.children.push(command.spawn().with_context(|| format!("cannot run {program}"))?);
            this.commands.push(command);
        }
        Ok(this)
    }

    pub fn signal(&self, host: usize, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.children[host]), signal)?)
    }

    pub fn kill(&mut self, host: usize) {
        _ = self.children[host].kill();
        _ = self.children[host].wait();
    }

    /// Kills it if it runs, and starts it on the same data.
    pub fn restart(&mut self, host: usize) -> Result<()> {
        self.kill(host);
        self.children[host] = self.commands[host].spawn()?;
        Ok(())
    }

    /// Of all three together.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.children.iter().map(|child| cpu_time(child.id())).sum()
    }

    /// Resident, in the largest of the three.
    pub fn memory_mib(&self) -> Result<f64> {
        self.largest(|status| status.vmrss)
    }

    pub fn peak_memory_mib(&self) -> Result<f64> {
        self.largest(|status| status.vmhwm)
    }

    /// The most that was resident since its start, or since this was last called.
    pub fn take_peak_memory_mib(&self, host: usize) -> Result<f64> {
        const RESET_PEAK: &str = "5";
        let peak = self.resident_mib(host, |status| status.vmhwm)?;
        std::fs::write(format!("/proc/{}/clear_refs", self.children[host].id()), RESET_PEAK)?;
        Ok(peak)
    }

    /// Allocated, for each of the three on average.
    pub fn disk_mib(&self) -> f64 {
        HOSTS.map(|host| self.disk_mib_of(host)).iter().sum::<f64>() / HOSTS.len() as f64
    }

    /// Allocated in the folder that has the host's number for its name.
    pub fn disk_mib_of(&self, host: usize) -> f64 {
        use std::os::unix::fs::MetadataExt;
        let files = WalkDir::new(self.data.path().join(host.to_string())).into_iter().flatten();
        let blocks: u64 = files.filter_map(|file| Some(file.metadata().ok()?.blocks())).sum();
        blocks as f64 / 2048.0
    }

    fn largest(&self, kib: fn(Status) -> Option<u64>) -> Result<f64> {
        HOSTS
            .into_iter()
            .try_fold(0.0, |largest, host| Ok(self.resident_mib(host, kib)?.max(largest)))
    }

    fn resident_mib(&self, host: usize, kib: fn(Status) -> Option<u64>) -> Result<f64> {
        let status = Process::new(self.children[host].id() as i32)?.status()?;
        Ok(kib(status).context("a server died")? as f64 / 1024.0)
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        (0..self.children.len()).for_each(|host| self.kill(host));
    }
}

pub fn cpu_time(pid: u32) -> Result<Duration> {
    let stat = Process::new(pid as i32)?.stat()?;
    Ok(Duration::from_secs(stat.utime + stat.stime) / procfs::ticks_per_second() as u32)
}
