//! The coordinator behind Python's `allot.local()`. It lives for as long as some process is tied to it.
//!
//! Its standard input is a listening Unix socket. Each connection to that is a *tether*: it is sent the
//! coordinator's address, and stays open while its process needs the coordinator. So each side learns
//! at once of the other's death.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::{fs, io};

use allot_server::Node;
use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::run::embedded;

#[derive(clap::Args)]
pub struct Args {
    dir: PathBuf,
}

pub async fn run(Args { dir }: Args) -> Result<()> {
    crate::serve::allow_many_files();
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let cannot = || format!("cannot keep the record in {dir:?}");
    let trouble = |error| anyhow!(embedded::explain(error, "delete that folder")).context(cannot());
    allot_data::make_durable_folder(&dir).with_context(cannot)?;
    // The socket is named after the folder's inode, which no other folder gets while this is open.
    let _folder = fs::File::open(&dir).with_context(cannot)?;

    let started = Node::start_alone(dir.join("record"), embedded::LIMITS).await;
    let (node, address) = started.map_err(trouble)?;
    let (line, address_path) = (format!("{address}\n"), dir.join("address"));
    fs::write(&address_path, &line).with_context(cannot)?;
    let mut last_tether = None;
    let untied = async { last_tether = Some(serve_tethers(&listener, &line).await) };
    let ended = node.run(untied).await;
    _ = fs::remove_file(address_path);
    // It ends with this process, so whoever waits for that finds the folder free, and the error logged.
    std::mem::forget(last_tether.transpose()?);
    ended.map_err(trouble)
}

/// Returns the last, once its process has let go.
async fn serve_tethers(listener: &UnixListener, line: &str) -> io::Result<UnixStream> {
    let hold = async |mut tether: UnixStream| {
        _ = tether.write_all(line.as_bytes()).await;
        _ = tether.read_u8().await;
        tether
    };
    let mut held = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            accepted = listener.accept() => held.push(hold(accepted?.0)),
            Some(tether) = held.next() => if held.is_empty() { return Ok(tether) },
        }
    }
}
