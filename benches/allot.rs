//! Three coordinators with their default settings, unless a [`Setup`] says otherwise.

use std::process::{Command, Stdio};
use std::time::Duration;

use allot_client::cluster::{Admin, Node, Role};
use allot_client::{Client, ClientOptions};
use anyhow::{Context, Result};

use crate::hosts::{HOSTS, Hosts};
use crate::servers::{START_TIMEOUT, Servers};

pub struct Allot {
    pub servers: Servers,
    pub endpoints: Vec<String>,
    pub admin: Admin,
}

/// What differs from the defaults.
#[derive(Clone, Copy, Default)]
pub struct Setup {
    /// Added to every sync of every node.
    pub sync_delay: Option<Duration>,
    pub election_timeout: Option<Duration>,
}

impl Allot {
    pub async fn start(hosts: Hosts) -> Result<Self> {
        Self::start_with(hosts, Setup::default()).await
    }

    pub async fn start_with(hosts: Hosts, setup: Setup) -> Result<Self> {
        let (strace, program) = (setup.sync_delay.map(delay_syncs).unwrap_or_default(), program()?);
        let launcher = Vec::from_iter(strace.split_whitespace().chain([&*program]));
        let timeout =
            setup.election_timeout.map(|it| format!("--election-timeout {}ms", it.as_millis()));
        let timeout = timeout.unwrap_or_default();
        let endpoints = Vec::from(HOSTS.map(|host| format!("{}:7400", hosts.ip(host))));
        let servers = Servers::start(hosts, &launcher, |host| {
            let listen = &endpoints[host];
            format!(
                "--exit-with-stdin serve --insecure --id {host} --data-dir {host} --listen {listen} \
                 {timeout}"
            )
        })?;
        let admin = Admin::new(&endpoints, ClientOptions::default().insecure(true))?;
        let all_up = async {
            while admin.status().await.nodes.iter().any(|node| node.role == Role::Unreachable) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(START_TIMEOUT, all_up).await.context("Allot did not start")?;
        admin.init().await?;
        Ok(Self { servers, endpoints, admin })
    }

    pub async fn connect(&self) -> Result<Client> {
        connect(&self.endpoints).await
    }

    /// In the order of the hosts.
    pub async fn nodes(&self) -> Vec<Node> {
        self.admin.status().await.nodes
    }

    pub async fn leader(&self) -> Result<usize> {
        let leader = self.nodes().await.iter().position(|node| node.role == Role::Leader);
        leader.context("Allot has no leader")
    }

    pub async fn term(&self) -> Result<u64> {
        self.nodes().await.iter().filter_map(|node| node.term).max().context("no node answers")
    }

    /// By the node that has applied the most.
    pub async fn expired_leases(&self) -> Result<u64> {
        let mut most = 0;
        for host in HOSTS {
            most = most.max(self.metric(host, "allot_expired_leases_total").await? as u64);
        }
        Ok(most)
    }

    pub async fn metric(&self, host: usize, name: &str) -> Result<f64> {
        let mut curl = tokio::process::Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--max-time", "30"]);
        let page = curl.arg(format!("http://{}/metrics", self.endpoints[host])).output().await?;
        let page = String::from_utf8(page.stdout)?;
        let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("node {host} did not give {name}"))?.parse()?)
    }
}

/// A command that holds up each thread by itself, so that syncs overlap as they do on a device.
///
/// strace stops a thread at all of its calls until it has made one that is traced. Each new thread
/// calls `set_robust_list`, so tracing that leaves the others at full speed.
fn delay_syncs(delay: Duration) -> String {
    format!(
        "strace --daemonize --follow-forks --seccomp-bpf --output=/dev/null \
         --trace=fsync,fdatasync,set_robust_list --inject=fsync,fdatasync:delay_exit={}ms",
        delay.as_millis()
    )
}

pub async fn connect(endpoints: &[String]) -> Result<Client> {
    Ok(Client::connect_with(endpoints, ClientOptions::default().insecure(true)).await?)
}

/// The binary, as a client of these coordinators. It ends with this process.
pub fn command(endpoints: &[String]) -> Result<tokio::process::Command> {
    let mut command = Command::new(program()?);
    command.args(["--exit-with-stdin", "--endpoints", &endpoints.join(",")]);
    command.env_remove("ALLOT_TLS_DIR").stdin(Stdio::piped()).stderr(Stdio::piped());
    Ok(command.into())
}

pub fn program() -> Result<String> {
    Ok(std::env::current_exe()?.with_file_name("allot").to_string_lossy().into())
}
