//! Three `allot serve` processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use allot_client::cluster::{Admin, Node, Role};
use allot_client::{Client, ClientOptions, Scan, ScanOptions};
use tempfile::TempDir;
use tonic::transport::Channel;

use super::{PATIENCE, Process, allot, raw, until};

const FIRST_PORT: usize = 17400;

pub struct Cluster {
    pub nodes: Vec<Process>,
    pub addresses: Vec<String>,
    pub dir: TempDir,
    config: String,
    has_tls: bool,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with_config("").await
    }

    pub async fn with_config(more_config: &str) -> Self {
        Self::uninitialized(more_config).await.founded().await
    }

    /// Commands have the certificate of the admin "ops", and clients that of "app".
    pub async fn with_tls() -> Self {
        let mut cluster = Self::without_nodes("");
        let host = cluster.host().to_owned();
        cluster
            .run(&format!("certs --coordinator {host} --admin ops --client app"))
            .succeeds()
            .await;
        (cluster.config, cluster.has_tls) = (format!("tls_dir = 'certs/{host}'"), true);
        cluster.with_nodes().await.founded().await
    }

    pub async fn uninitialized(more_config: &str) -> Self {
        Self::without_nodes(more_config).with_nodes().await
    }

    fn without_nodes(config: &str) -> Self {
        let (addresses, dir) = (Self::unused_addresses(), TempDir::new().unwrap());
        Self { nodes: Vec::new(), addresses, dir, config: config.into(), has_tls: false }
    }

    async fn with_nodes(mut self) -> Self {
        while self.nodes.len() < 3 {
            self.start_another().await;
        }
        self
    }

    async fn founded(self) -> Self {
        self.run("cluster init").succeeds().await;
        self
    }

    /// Starts an empty node with the next id, and returns its address.
    pub async fn start_another(&mut self) -> String {
        let node = self.nodes.len();
        let (id, address) = (node + 1, format!("{}:{}", self.host(), FIRST_PORT + node));
        let config = format!("id = {id}\nlisten = '{address}'\ndata_dir = 'data{node}'\n");
        fs::write(self.path(&format!("{node}.toml")), config + &self.config).unwrap();
        self.nodes.push(self.serve(node).await);
        if !self.addresses.contains(&address) {
            self.addresses.push(address.clone());
        }
        address
    }

    pub fn host(&self) -> &str {
        self.addresses[0].split(':').next().unwrap()
    }

    pub fn url(&self, node: usize, path: &str) -> String {
        format!("http://{}:{}/{path}", self.host(), FIRST_PORT + 100 + node)
    }

    pub async fn metric(&self, node: usize, name: &str) -> f64 {
        let text = raw::get(&self.url(node, "metrics")).await;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("{name} is not in:\n{text}")).parse().unwrap()
    }

    pub fn channel(&self, node: usize) -> Channel {
        raw::channel(&self.addresses[node], None)
    }

    pub fn channel_as(&self, node: usize, holder: &str) -> Channel {
        raw::channel(&self.addresses[node], Some(&self.path("certs").join(holder)))
    }

    /// On a loopback address of their own, so that no other test takes a port while its node is down.
    pub fn unused_addresses() -> Vec<String> {
        static NEXT: AtomicU8 = AtomicU8::new(2);
        let ([.., high, low], own) =
            (std::process::id().to_be_bytes(), NEXT.fetch_add(1, Ordering::Relaxed));
        (0..3).map(|node| format!("127.{high}.{low}.{own}:{}", FIRST_PORT + node)).collect()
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
        if self.has_tls && !arguments.starts_with("serve") {
            command.env("ALLOT_TLS_DIR", "certs/ops");
        }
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
        let options = self.as_holder("app", options.connect_timeout(PATIENCE));
        Client::connect_with(&self.addresses, options).await.unwrap()
    }

    /// Starts the scan "q", with a task for each mark.
    pub async fn scan(&self, replicas: u32) -> Scan {
        self.client().await.start_scan("q", ScanOptions::new(replicas).task_marks(1)).await.unwrap()
    }

    pub fn admin(&self) -> Admin {
        let options = self.as_holder("ops", ClientOptions::default().request_timeout(PATIENCE));
        Admin::new(&self.addresses, options).unwrap()
    }

    pub async fn status(&self) -> Vec<Node> {
        self.admin().status().await.nodes
    }

    pub async fn leader(&self) -> usize {
        until("a leader", async || {
            self.status().await.iter().position(|node| node.role == Role::Leader)
        })
        .await
    }

    pub async fn healthy(&self) {
        until("health", async || self.admin().status().await.problems.is_empty().then_some(()))
            .await;
    }

    fn as_holder(&self, holder: &str, options: ClientOptions) -> ClientOptions {
        if self.has_tls { options.tls_dir(self.path("certs").join(holder)) } else { options }
    }

    async fn serve(&self, node: usize) -> Process {
        let process = self.run(&format!("serve --config {node}.toml"));
        process.says("listening on").await;
        process
    }
}
