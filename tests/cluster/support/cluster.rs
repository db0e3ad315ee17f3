//! Three `allot serve` processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use allot_client::cluster::{self, Node, Role};
use allot_client::{Client, ClientOptions, Scan, ScanOptions};
use tempfile::TempDir;

use super::{PATIENCE, Process, allot, until};

pub struct Cluster {
    pub nodes: Vec<Process>,
    pub addresses: Vec<String>,
    pub dir: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with_config("").await
    }

    pub async fn with_config(more_config: &str) -> Self {
        let cluster = Self::uninitialized(more_config).await;
        cluster.run("cluster init").succeeds().await;
        cluster
    }

    pub async fn uninitialized(more_config: &str) -> Self {
        let addresses = Self::unused_addresses();
        let mut cluster = Self { nodes: Vec::new(), addresses, dir: TempDir::new().unwrap() };
        for (node, address) in cluster.addresses.iter().enumerate() {
            let config = format!(
                "id = {}\nlisten = '{address}'\ndata_dir = 'data{node}'\n{more_config}",
                node + 1
            );
            fs::write(cluster.path(&format!("{node}.toml")), config).unwrap();
        }
        for node in 0..3 {
            cluster.nodes.push(cluster.serve(node).await);
        }
        cluster
    }

    /// On a loopback address of their own, so that no other test takes a port while its node is down.
    pub fn unused_addresses() -> Vec<String> {
        static NEXT: AtomicU8 = AtomicU8::new(2);
        let ([.., high, low], own) =
            (std::process::id().to_be_bytes(), NEXT.fetch_add(1, Ordering::Relaxed));
        (0..3).map(|node| format!("127.{high}.{low}.{own}:{}", 17400 + node)).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub async fn restart(&mut self, node: usize) {
        self.nodes[node].kill();
        self.nodes[node] = self.serve(node).await;
    }

    /// Runs in the cluster's directory.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = allot(arguments);
        command.env("ALLOT_ENDPOINTS", self.addresses.join(",")).current_dir(&self.dir);
        command
    }

    pub fn run(&self, arguments: &str) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Runs with a shell script as the COMMAND.
    pub fn wrap(&self, arguments: &str, script: &str) -> Process {
        Process::spawn(self.command(&format!("{arguments} -- sh -c")).arg(script))
    }

    pub fn work(&self, arguments: &str, script: &str) -> Process {
        self.wrap(&format!("work {arguments}"), script)
    }

    /// `cargo test` builds the examples, unless it is told to build only certain targets.
    pub fn example(&self, name: &str, arguments: &[&str]) -> Process {
        let program = Path::new(env!("CARGO_BIN_EXE_allot")).with_file_name("examples").join(name);
        Process::spawn(
            Command::new(program)
                .args(arguments)
                .env("ALLOT_ENDPOINTS", &self.addresses[0])
                .current_dir(&self.dir),
        )
    }

    pub async fn client(&self) -> Client {
        self.client_with(ClientOptions::default()).await
    }

    pub async fn client_with(&self, options: ClientOptions) -> Client {
        Client::connect_with(&self.addresses, options.connect_timeout(PATIENCE)).await.unwrap()
    }

    /// Starts the scan "q", with a task for each mark.
    pub async fn scan(&self, replicas: u32) -> Scan {
        self.client().await.start_scan("q", ScanOptions::new(replicas).task_marks(1)).await.unwrap()
    }

    pub async fn status(&self) -> Vec<Node> {
        cluster::status(&self.addresses).await.unwrap().nodes
    }

    pub async fn leader(&self) -> usize {
        until("a leader", async || {
            self.status().await.iter().position(|node| node.role == Role::Leader)
        })
        .await
    }

    pub async fn healthy(&self) {
        until("health", async || {
            cluster::status(&self.addresses).await.unwrap().problems.is_empty().then_some(())
        })
        .await;
    }

    async fn serve(&self, node: usize) -> Process {
        let process = self.run(&format!("serve --config {node}.toml"));
        process.says("listening on").await;
        process
    }
}
