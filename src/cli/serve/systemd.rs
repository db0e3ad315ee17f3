//! Tells a service manager that the coordinator is ready, as sd_notify(3) does.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result};

pub fn notify_ready() -> Result<()> {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let send = || UnixDatagram::unbound()?.send_to_addr(b"READY=1\n", &address(&socket)?);
    send().map(drop).with_context(|| format!("cannot notify systemd at NOTIFY_SOCKET={socket:?}"))
}

fn address(socket: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = socket.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(socket)
}
