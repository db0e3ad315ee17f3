//! Three coordinators with their default settings.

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
    admin: Admin,
}

impl Allot {
    pub async fn start(hosts: Hosts) -> Result<Self> {
        let endpoints = Vec::from(HOSTS.map(|host| format!("{}:7400", hosts.ip(host))));
        let servers = Servers::start(hosts, &program()?, |host| {
            let listen = &endpoints[host];
            format!(
                "--exit-with-stdin serve --insecure --id {host} --data-dir {host} --listen {listen}"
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

    pub async fn term(&self) -> Result<u64> {
        self.nodes().await.iter().filter_map(|node| node.term).max().context("no node answers")
    }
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

fn program() -> Result<String> {
    Ok(std::env::current_exe()?.with_file_name("allot").to_string_lossy().into())
}
