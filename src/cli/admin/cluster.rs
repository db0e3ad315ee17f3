//! `allot cluster`.

use std::time::{Duration, Instant};

use allot_client::ErrorKind;
use allot_client::cluster::Admin;
use anyhow::Result;

use crate::output::{self, clean, note};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Founds a cluster of all the endpoints, which must be running and new
    #[command(
        after_help = "Example:\n  allot cluster init --endpoints host1:7400,host2:7400,host3:7400"
    )]
    Init {
        /// Waits up to this long for all the endpoints to run
        #[arg(long, value_name = "TIME", default_value = "0s", hide_default_value = true)]
        wait: humantime::Duration,
        /// Succeeds, and changes nothing, if an endpoint already belongs to a cluster
        #[arg(long)]
        if_needed: bool,
    },
    /// Makes another member the leader, without an election's wait
    #[command(after_help = "Example:\n  allot cluster handover 2")]
    Handover {
        /// Its id [default: the one with the most of the log]
        id: Option<u64>,
    },
}

pub async fn run(admin: &Admin, command: Command) -> Result<()> {
    match command {
        Command::Init { wait, if_needed } => init(admin, *wait, if_needed).await,
        Command::Handover { id } => {
            output::line(format!("node {} leads", admin.hand_over(id).await?))
        }
    }
}

async fn init(admin: &Admin, wait: Duration, if_needed: bool) -> Result<()> {
    let (began, mut noted) = (Instant::now(), String::new());
    loop {
        let Err(error) = admin.init().await else { return output::line("the cluster is ready") };
        match error.kind() {
            // A founding that was cut short can leave a node spoken for by a cluster with no members.
            ErrorKind::AlreadyExists if if_needed && !admin.status().await.members.is_empty() => {
                return output::line("the cluster exists already");
            }
            ErrorKind::Unavailable if began.elapsed() < wait => {}
            _ => return Err(error.into()),
        }
        if std::mem::replace(&mut noted, error.to_string()) != noted {
            note!("waiting: {}", clean(&noted));
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
