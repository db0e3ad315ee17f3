//! Three servers, each in a network namespace of its own, on one bridge.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const HOSTS: [usize; 3] = [0, 1, 2];

pub fn ip(host: usize) -> String {
    format!("10.79.0.{}", host + 1)
}

/// Starts this program anew in namespaces that end with it, unless it is there already.
pub fn enter_sandbox() -> Result<()> {
    if std::env::var_os("IN_SANDBOX").is_none() {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--net", "--mount-proc", "--pid", "--kill-child"]);
        unshare.arg(std::env::current_exe()?).args(std::env::args_os().skip(1));
        return Err(unshare.env("IN_SANDBOX", "1").exec().into());
    }
    ensure!(std::process::id() == 1, "this is no sandbox");
    run("mount -t tmpfs run /run")?;
    run("ip link add lan up type bridge")?;
    run("ip address add 10.79.0.100/24 dev lan")?;
    for host in HOSTS {
        run(&format!("ip netns add {host}"))?;
        run(&format!("ip link add to{host} up master lan type veth peer name eth0 netns {host}"))?;
        run(&format!("ip -n {host} address add {}/24 dev eth0", ip(host)))?;
        run(&format!("ip -n {host} link set eth0 up"))?;
        run(&format!("ip -n {host} link set lo up"))?;
    }
    Ok(())
}

pub struct Servers {
    children: Vec<Child>,
    _data: TempDir,
}

impl Servers {
    /// Each runs in the folder that is to hold the data, with arguments split at spaces.
    pub fn start(program: &str, arguments: impl Fn(usize) -> String) -> Result<Self> {
        let data = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let start = |host: usize| -> Result<Child> {
            run(&format!("ip link set to{host} master lan"))?;
            let mut command = Command::new("ip");
            command.args(["netns", "exec", &host.to_string(), program]);
            command.args(arguments(host).split_whitespace()).current_dir(&data);
            Ok(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
        };
        Ok(Self { children: HOSTS.into_iter().map(start).collect::<Result<_>>()?, _data: data })
    }

    pub fn signal(&self, host: usize, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.children[host]), signal)?)
    }

    /// Its packets vanish, both ways, with no error.
    pub fn cut_off(&self, host: usize) -> Result<()> {
        run(&format!("ip link set to{host} nomaster"))
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for child in &mut self.children {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

fn run(line: &str) -> Result<()> {
    ensure!(Command::new("sh").args(["-c", line]).status()?.success(), "`{line}` failed");
    Ok(())
}
