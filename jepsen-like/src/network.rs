//! Five hosts, each a network namespace: three for the nodes and two for the clients. The harness's
//! own namespace routes between them and drops what a fault tells it to. Its own calls always pass.

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::delay_line::DEVICE_PREFIX;
use crate::sandbox::tool;

pub const PORT: u16 = 7400;
pub const NODES: [Host; 3] = [Host(1), Host(2), Host(3)];
pub const CLIENTS: [Host; 2] = [Host(4), Host(5)];

#[derive(Clone, Copy, PartialEq)]
pub struct Host(pub u8);

impl Host {
    pub fn name(self) -> String {
        if NODES.contains(&self) { format!("node{}", self.0) } else { format!("host{}", self.0) }
    }

    pub fn ip(self) -> String {
        format!("10.77.{}.2", self.0)
    }

    pub fn endpoint(self) -> String {
        format!("{}:{PORT}", self.ip())
    }

    /// Add a program and its arguments. It takes the place of `ip`, so signals reach it.
    pub fn command(self) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name()]);
        command
    }
}

pub async fn create() -> Result<()> {
    std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").context("cannot turn on routing")?;
    for host in NODES.into_iter().chain(CLIENTS) {
        let (name, ip, router) = (host.name(), host.ip(), format!("10.77.{}.1", host.0));
        for step in [
            format!("netns add {name}"),
            format!("link add name {name} up type veth peer name eth0 netns {name}"),
            format!("address add {router}/24 dev {name}"),
            format!("-n {name} address add {ip}/24 dev eth0"),
            format!("-n {name} link set eth0 up"),
            format!("-n {name} link set lo up"),
            format!("-n {name} route add default via {router}"),
        ] {
            tool("ip", &step).await?;
        }
    }
    Ok(())
}

/// The nftables expression for all packets from some hosts to others.
pub fn packets(from: &[Host], to: &[Host]) -> String {
    let set = |hosts: &[Host]| hosts.iter().map(|host| host.ip()).collect::<Vec<_>>().join(",");
    format!("ip saddr {{ {} }} ip daddr {{ {} }}", set(from), set(to))
}

pub fn both_ways(some: &[Host], others: &[Host]) -> Vec<String> {
    vec![packets(some, others), packets(others, some)]
}

/// Those packets that carry data. Connections stay open, and data still flows the other way.
pub fn data(from: &[Host], to: &[Host]) -> Vec<String> {
    let packets = packets(from, to);
    vec![format!("{packets} tcp flags & psh == psh"), format!("{packets} meta length > 100")]
}

/// One fault's rules. Each has a table of its own, so that they overlap and heal apart.
pub struct Cut(String);

impl Cut {
    pub async fn make(fault: u64, dropped: &[String]) -> Result<Self> {
        let table = format!("ip fault{fault}");
        let mut script = format!(
            "add table {table}; add counter {table} dropped; \
             add chain {table} cut {{ type filter hook forward priority 0; }};"
        );
        // A delayed packet is routed twice, and must be judged only once.
        script += &format!(" add rule {table} cut iifname \"{DEVICE_PREFIX}*\" accept;");
        for packets in dropped {
            script += &format!(" add rule {table} cut {packets} counter name dropped drop;");
        }
        tool("nft", &script).await?;
        Ok(Self(table))
    }

    /// Returns how many packets it dropped.
    pub async fn heal(self) -> Result<u64> {
        let counter = tool("nft", &format!("--json list counter {} dropped", self.0)).await?;
        tool("nft", &format!("delete table {}", self.0)).await?;
        let counter: serde_json::Value = serde_json::from_str(&counter)?;
        counter["nftables"][1]["counter"]["packets"].as_u64().context("nft printed no counter")
    }
}
