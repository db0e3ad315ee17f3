//! Where three servers run.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, ensure};

pub const HOSTS: [usize; 3] = [0, 1, 2];

#[derive(Clone, Copy, PartialEq)]
pub enum Hosts {
    Loopback,
    /// A network namespace each, on one bridge.
    Namespaces,
}

impl Hosts {
    /// Starts this program anew in namespaces that end with it, unless it is there already.
    pub fn enter_sandbox() -> Result<Self> {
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
            run(&format!("ip link add to{host} up type veth peer name eth0 netns {host}"))?;
            run(&format!("ip -n {host} address add {}/24 dev eth0", Self::Namespaces.ip(host)))?;
            run(&format!("ip -n {host} link set eth0 up"))?;
            run(&format!("ip -n {host} link set lo up"))?;
        }
        Ok(Self::Namespaces)
    }

    /// On loopback it is this process's own, so that the usual ports are free.
    pub fn ip(self, host: usize) -> String {
        let [.., high, low] = std::process::id().to_be_bytes();
        match self {
            Self::Loopback => format!("127.{high}.{low}.{}", host + 101),
            Self::Namespaces => format!("10.79.0.{}", host + 1),
        }
    }

    /// It also ends a [cut](Self::cut_off).
    pub fn command(self, host: usize, program: &str) -> Result<Command> {
        if self == Self::Loopback {
            return Ok(Command::new(program));
        }
        run(&format!("ip link set to{host} master lan"))?;
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &host.to_string(), program]);
        Ok(command)
    }

    /// Its packets vanish, both ways, with no error.
    pub fn cut_off(self, host: usize) -> Result<()> {
        ensure!(self == Self::Namespaces, "only a namespace can be cut off");
        run(&format!("ip link set to{host} nomaster"))
    }
}

fn run(line: &str) -> Result<()> {
    ensure!(Command::new("sh").args(["-c", line]).status()?.success(), "`{line}` failed");
    Ok(())
}
