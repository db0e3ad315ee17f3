//! `allot dev`: three coordinator processes on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use futures::future::join_all;

use crate::exit::{Exit, until_stopped};
use crate::local_cluster::{Coordinator, LocalCluster};
use crate::output::{self, clean, note};

#[derive(clap::Args)]
pub struct Args {
    /// Keeps the data and the logs here, for the next run too [default: a folder that is removed on exit]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Serves on this port and the next two; 0 takes any free ones
    #[arg(long, value_name = "P", default_value_t = 7400, value_parser = clap::value_parser!(u16).range(..=65533))]
    port: u16,
}

pub async fn run(Args { dir, port }: Args) -> Result<()> {
    let served = until_stopped(async {
        match dir {
            Some(dir) => serve(&dir, port).await,
            None => {
                serve(tempfile::Builder::new().prefix("allot-dev-").tempdir()?.path(), port).await
            }
        }
    });
    // Being stopped is how it is meant to end.
    served.await.or_else(|error| error.downcast::<Exit>().map(drop))
}

async fn serve(dir: &Path, port: u16) -> Result<()> {
    std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let mut cluster = LocalCluster::start(dir, port).await?;
    for Coordinator { id, address, process, .. } in &cluster.nodes {
        note!("coordinator {id} is on {address}, pid {}", process.pid());
    }
    if let Some(page) = &cluster.nodes[0].page {
        note!("the status page is at {page}");
    }
    note!("data and logs are in {}; Ctrl-C stops the cluster", clean(&dir.to_string_lossy()));
    output::line(format_args!("ALLOT_ENDPOINTS={}", cluster.addresses().join(",")))?;

    let watch = async |Coordinator { id, config, process, .. }: &mut Coordinator| {
        let why =
            process.finish().await.map_or_else(|error| error.to_string(), |()| "stopped".into());
        let restart = format!("allot serve --config {}", config.display());
        note!("coordinator {id} is down ({}). To restart it: {}", clean(&why), clean(&restart));
    };
    join_all(cluster.nodes.iter_mut().map(watch)).await;
    bail!("all three coordinators are down")
}
