//! Three `allot serve` processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use allot_client::cluster::{Admin, Node, Role};
use allot_client::{Client, ClientOptions, Scan, ScanOptions};
use allot_proto::v1::coordinator_client::CoordinatorClient;
use tempfile::TempDir;
use tonic::transport::Channel;

use super::process::allot_at;
use super::relay::Relay;
use super::{PATIENCE, Process, raw, this_version, until};

const FIRST_PORT: usize = 17400;

pub struct Cluster {
    pub nodes: Vec<Process>,
    pub addresses: Vec<String>,
    pub dir: TempDir,
    /// If there are any, each node advertises its own.
    pub relays: Vec<Relay>,
    /// What the next node to start runs.
    pub node_program: PathBuf,
    logs_digests: bool,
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

    /// It is not founded yet.
    pub async fn behind_relays(more_config: &str) -> Self {
        let mut cluster = Self::without_nodes(more_config);
        for node in 0..3 {
            let address = format!("{}:{}", cluster.host(), FIRST_PORT + 50 + node);
            cluster.relays.push(Relay::new(address.clone(), cluster.listen_address(node)));
            cluster.addresses[node] = address;
        }
        cluster.with_nodes().await
    }

    /// It is not founded yet. Its nodes log the hashes of their ledgers.
    pub async fn of_program(node_program: PathBuf, more_config: &str) -> Self {
        Self { node_program, logs_digests: true, ..Self::without_nodes(more_config) }
            .with_nodes()
            .await
    }

    fn without_nodes(config: &str) -> Self {
        Self {
            nodes: Vec::new(),
            addresses: Self::unused_addresses(),
            dir: TempDir::new().unwrap(),
            relays: Vec::new(),
            node_program: this_version(),
            logs_digests: false,
            config: config.into(),
            has_tls: false,
        }
    }

    async fn with_nodes(mut self) -> Self {
        while self.nodes.len() < 3 {
            self.start_another().await;
        }
        self
    }

    pub async fn founded(self) -> Self {
        self.run("cluster init").succeeds().await;
        self
    }

    /// Starts an empty node with the next id, and returns its address.
    pub async fn start_another(&mut self) -> String {
        let node = self.nodes.len();
        self.configure(node, "");
        self.nodes.push(self.serve(node).await);
        if node >= 3 {
            self.addresses.push(self.listen_address(node));
        }
        self.listen_address(node)
    }

    /// For its next start.
    pub fn configure(&self, node: usize, more_config: &str) {
        let (id, listen) = (node + 1, self.listen_address(node));
        let mut config = format!("id = {id}\nlisten = '{listen}'\ndata_dir = 'data{node}'\n");
        config.extend(
            self.relays.get(node).map(|relay| format!("advertise = '{}'\n", relay.address)),
        );
        let config = format!("{config}{}\n{more_config}", self.config);
        fs::write(self.path(&format!("{node}.toml")), config).unwrap();
    }

    pub fn listen_address(&self, node: usize) -> String {
        format!("{}:{}", self.host(), FIRST_PORT + node)
    }

    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.path(&format!("data{node}"))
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

    pub async fn restart_with_open_files(&mut self, node: usize, files: u64) {
        self.nodes[node].kill();
        let mut serve = Command::new("prlimit");
        serve.arg(format!("--nofile={files}")).arg(this_version());
        serve.args(["serve", "--config", &format!("{node}.toml")]);
        self.nodes[node] = Process::spawn(serve.current_dir(&self.dir));
        self.nodes[node].says("listening on").await;
    }

    /// Runs in the cluster's directory.
    pub fn command(&self, arguments: &str) -> Command {
        self.command_of(&this_version(), arguments)
    }

    pub fn command_of(&self, program: &Path, arguments: &str) -> Command {
        let mut command = allot_at(program, arguments);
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
        let program = this_version().with_file_name("examples").join(name);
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

    pub async fn client_as(&self, holder: &str) -> Client {
        let options = self.as_holder(holder, ClientOptions::default().connect_timeout(PATIENCE));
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

    /// Waits for a problem that has this text.
    pub async fn reports(&self, text: &str) -> String {
        let has_it = |problem: &String| problem.contains(text);
        until(text, async || self.admin().status().await.problems.into_iter().find(has_it)).await
    }

    /// The highest.
    pub async fn term(&self) -> u64 {
        self.status().await.iter().filter_map(|node| node.term).max().unwrap()
    }

    /// Connects to each node until it refuses.
    pub async fn use_up_connections(&self) -> Vec<CoordinatorClient<Channel>> {
        let mut seated = Vec::new();
        for node in 0..3 {
            until("the limit", async || {
                let mut caller = CoordinatorClient::new(self.channel(node));
                let refusal = caller.call(raw::find_scan("q", 0)).await.err();
                seated.push(caller);
                refusal
            })
            .await;
        }
        seated
    }

    fn as_holder(&self, holder: &str, options: ClientOptions) -> ClientOptions {
        if self.has_tls { options.tls_dir(self.path("certs").join(holder)) } else { options }
    }

    async fn serve(&self, node: usize) -> Process {
        let mut serve = self.command_of(&self.node_program, &format!("serve --config {node}.toml"));
        if self.logs_digests {
            serve.env("ALLOT_LOG", "warn,allot_server=info,allot_server::state_machine=debug");
            serve.env("ALLOT_LOG_DIGESTS", "true");
        }
        let process = Process::spawn(&mut serve);
        process.says("listening on").await;
        process
    }
}
