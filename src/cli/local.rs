//! Child processes of this binary, and a cluster of three of them on this machine.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use allot_client::cluster::{Admin, Role};
use allot_client::{Client, ClientOptions};
use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;

/// Enough to replay a long log and hold an election.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// It is in this process's group, is killed when dropped, and exits if this process is killed.
pub struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    log: PathBuf,
}

impl Process {
    /// Standard error is added to the file `log`.
    pub fn spawn(
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        log: PathBuf,
    ) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("--exit-with-stdin")
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // Settings that are meant for a real cluster must not lead these processes to it, or its data.
        let is_setting =
            |name: &OsString| name != "ALLOT_LOG" && name.as_encoded_bytes().starts_with(b"ALLOT_");
        for name in std::env::vars_os().map(|(name, _)| name).filter(is_setting) {
            command.env_remove(name);
        }
        let mut child =
            command.stderr(File::options().append(true).create(true).open(&log)?).spawn()?;
        let stdout = ChildStdout::from_std(child.stdout.take().context("no pipe from the child")?)?;
        Ok(Self { child, output: BufReader::new(stdout).lines(), log })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line of its output, or None once it has exited with success. Safe to cancel.
    pub async fn next_line(&mut self) -> Result<Option<String>> {
        if let Some(line) = self.output.next_line().await? {
            return Ok(Some(line));
        }
        // `wait` would close standard input, and so race with the exit that is under way.
        let _stdin = self.child.stdin.take();
        let status = self.child.wait()?;
        if status.success() {
            return Ok(None);
        }
        let log = fs::read_to_string(&self.log)?;
        let why = log.lines().last().and_then(|line| line.strip_prefix("error: "));
        Err(why.map_or_else(|| anyhow!("{status}"), |why| anyhow!("{why}")))
    }

    /// Waits for it to exit. Safe to cancel.
    pub async fn finish(&mut self) -> Result<()> {
        while self.next_line().await?.is_some() {}
        Ok(())
    }

    /// kill -9.
    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Coordinator {
    pub id: u16,
    pub address: String,
    pub page: Option<String>,
    pub config: PathBuf,
    pub process: Process,
}

pub struct LocalCluster {
    pub nodes: Vec<Coordinator>,
}

impl LocalCluster {
    /// Founds the cluster in `dir`, or starts the one that is there. Port 0 takes any free ports.
    pub async fn start(dir: &Path, first_port: u16) -> Result<Self> {
        let mut this = Self { nodes: Vec::new() };
        for id in 1..=3 {
            let port = if first_port == 0 { 0 } else { first_port + (id - 1) };
            let started = start_node(dir, id, port).await;
            this.nodes.push(started.with_context(|| format!("coordinator {id} did not start"))?);
        }
        let status = this.admin()?.status().await;
        if status.nodes.iter().all(|node| node.role == Role::Uninitialized) {
            this.admin()?.init().await?;
        } else {
            let options = ClientOptions::default().connect_timeout(START_TIMEOUT);
            let connected = Client::connect_with(this.addresses(), options).await;
            connected.context(
                "the cluster did not come back. It needs the ports that it was made with",
            )?;
        }
        Ok(this)
    }

    pub fn admin(&self) -> Result<Admin> {
        Ok(Admin::new(self.addresses(), ClientOptions::default())?)
    }

    pub fn addresses(&self) -> Vec<&str> {
        self.nodes.iter().map(|node| &*node.address).collect()
    }
}

async fn start_node(dir: &Path, id: u16, port: u16) -> Result<Coordinator> {
    let config = dir.join(format!("node{id}.toml"));
    fs::write(
        &config,
        format!("id = {id}\nlisten = \"127.0.0.1:{port}\"\ndata_dir = \"node{id}\"\n"),
    )?;
    let arguments = ["serve".as_ref(), "--config".as_ref(), config.as_os_str()];
    let mut process = Process::spawn(arguments, config.with_extension("log"))?;
    let line = process.next_line().await?.unwrap_or_default();
    let addresses = line.strip_prefix(crate::serve::READY).context("it gave no address")?;
    let mut addresses = addresses.split(crate::serve::PAGE).map(String::from);
    let (address, page) = (addresses.next().unwrap_or_default(), addresses.next());
    Ok(Coordinator { id, address, page, config, process })
}
