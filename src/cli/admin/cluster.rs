//! `allot cluster`.

use std::time::{Duration, Instant};

use allot_client::cluster::Admin;
use allot_client::{Error, ErrorKind};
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
        #[command(flatten)]
        patience: Patience,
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
        Command::Init { patience, if_needed } => init(admin, patience, if_needed).await,
        Command::Handover { id } => {
            output::line(format!("node {} leads", admin.hand_over(id).await?))
        }
    }
}

async fn init(admin: &Admin, patience: Patience, if_needed: bool) -> Result<()> {
    match patience.found(async || admin.init().await).await {
        Ok(()) => output::line("the cluster is ready"),
        // A founding that was cut short can leave a node spoken for by a cluster with no members.
        Err(error)
            if if_needed
                && error.kind() == ErrorKind::AlreadyExists
                && !admin.status().await.members.is_empty() =>
        {
            output::line("the cluster exists already")
        }
        Err(error) => Err(error.into()),
    }
}

#[derive(clap::Args)]
pub struct Patience {
    /// Waits up to this long for all the endpoints to run
    #[arg(long, value_name = "TIME", default_value = "0s", hide_default_value = true)]
    wait: humantime::Duration,
}

impl Patience {
    pub async fn found<T>(&self, attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
        let (began, mut noted) = (Instant::now(), String::new());
        loop {
            let why = match attempt().await {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable && began.elapsed() < *self.wait =>
                {
                    error.to_string()
                }
                outcome => return outcome,
            };
            if why != noted {
                note!("waiting: {}", clean(&why));
                noted = why;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
