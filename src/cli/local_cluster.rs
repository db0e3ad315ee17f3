//! A cluster of three coordinators on this machine, for `allot dev` and `allot demo`.
//!
//! Each coordinator is a child process that runs `allot serve` on a loopback port. Their settings,
//! data and logs lie in one folder, so a later start from that folder brings the same cluster back.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_client::cluster::{Admin, Role};
use allot_client::{Client, ClientOptions};
use anyhow::{Context, Result};

use crate::subprocess::Process;

/// Enough to replay a long log and hold an election.
const START_TIMEOUT: Duration = Duration::from_secs(30);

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
