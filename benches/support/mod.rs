//! The cluster that the benchmarks run against.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

/// The binary. It ends with this process.
pub fn allot() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_allot"));
    command.arg("--exit-with-stdin").stdin(Stdio::piped()).stderr(Stdio::null());
    command
}

/// `allot dev`, on free ports.
pub struct Cluster {
    dev: Child,
    pub endpoints: Vec<String>,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let mut dev = allot().args(["dev", "--port", "0"]).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(dev.stdout.take().context("no pipe")?).lines();
        let ready = lines.next().context("no cluster")??;
        let endpoints = ready.trim_start_matches("ALLOT_ENDPOINTS=").split(',');
        Ok(Self { dev, endpoints: endpoints.map(Into::into).collect() })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.dev), Signal::TERM);
        _ = self.dev.wait();
    }
}

pub fn print_header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
