//! Runs one seed in user, network, mount and process namespaces of its own.
//!
//! So it needs no root and cannot reach the host's network. It is the first process there, and exits
//! when its standard input closes; the kernel then ends all the others, and with them the mounts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use allot_chaos::history::Workload;
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::kind::Kind;

const NAMESPACES: [&str; 7] =
    ["--user", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--mount-proc"];
/// A fresh tmpfs, because `ip netns` keeps its names under it.
pub const SCRATCH: &str = "/run";

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub seed: u64,
    pub time: Duration,
    pub faults: Vec<Kind>,
    pub workload: Workload,
    pub allot: PathBuf,
    pub dir: PathBuf,
}

/// Fails, and says what to do, unless this machine can make all of these faults.
pub async fn check_machine(faults: &[Kind], workload: Workload) -> Result<()> {
    let needs_nft = faults.iter().any(|kind| kind.needs_nftables());
    let nft = needs_nft.then_some(("nft", "nftables"));
    for (tool, package) in [("unshare", "util-linux"), ("ip", "iproute2")].into_iter().chain(nft) {
        let found = which::which_in(tool, Some(search_path()), "/");
        ensure!(found.is_ok(), "the program {tool} is missing. Install the package {package}");
    }
    let entered = unshare().arg("true").output().await?;
    ensure!(
        entered.status.success(),
        "this user may not make namespaces ({}). Run it as root, in a container with --privileged, \
         or on Ubuntu after `sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
        String::from_utf8_lossy(&entered.stderr).trim()
    );
    if workload == Workload::Jobs || faults.iter().any(|kind| kind.needs_fuse()) {
        File::options().read(true).write(true).open("/dev/fuse").context(
            "faults of the disk, and the workload jobs, need /dev/fuse. Install the package fuse3 and run `modprobe fuse`, \
             or leave them out of --faults",
        )?;
    }
    if faults.iter().any(|kind| kind.needs_tun()) {
        File::options().read(true).write(true).open("/dev/net/tun").context(
            "delays need /dev/net/tun. Run `modprobe tun`, or leave them out of --faults",
        )?;
    }
    Ok(())
}

/// Returns once the trial has written its history.
pub async fn run(trial: &Trial) -> Result<()> {
    let mut command = unshare();
    command.arg(std::env::current_exe()?).arg("inside").arg(serde_json::to_string(trial)?);
    // Ctrl-C ends only this process, and that ends the rest.
    let mut child =
        command.arg(own_namespaces()?).process_group(0).stdin(Stdio::piped()).spawn()?;
    let _lifeline = child.stdin.take();
    let status = child.wait().await?;
    ensure!(status.success(), "the run of seed {} ended with {status}", trial.seed);
    Ok(())
}

/// The first step inside. `outside` names the namespaces of the process that called [`run`].
pub async fn settle_in(outside: &str) -> Result<()> {
    let own = own_namespaces()?;
    if std::process::id() != 1 || own.split(' ').any(|name| outside.contains(name)) {
        bail!("this is no sandbox. Use `allot-chaos run`");
    }
    std::thread::spawn(|| {
        _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(1);
    });
    tool("mount", &format!("-t tmpfs chaos {SCRATCH}")).await.map(drop)
}

/// Runs a program with arguments split at spaces, and returns what it printed.
pub async fn tool(program: &str, arguments: &str) -> Result<String> {
    let mut command = Command::new(program);
    let output = command.args(arguments.split_whitespace()).stdin(Stdio::null()).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let error = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {arguments}` failed: {}", error.trim());
    Ok(String::from_utf8(output.stdout)?)
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(NAMESPACES).env("PATH", search_path());
    command
}

/// A user's PATH often lacks the folders that `ip` and `nft` are in.
fn search_path() -> std::ffi::OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    path
}

fn own_namespaces() -> Result<String> {
    let name = |kind| fs::read_link(Path::new("/proc/self/ns").join(kind));
    Ok(format!("{} {}", name("net")?.display(), name("mnt")?.display()))
}
