//! `allot cluster`.

use allot_client::cluster::Admin;
use anyhow::Result;

use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Founds a cluster of all the endpoints, which must be running and new
    #[command(
        after_help = "Example:\n  allot cluster init --endpoints host1:7400,host2:7400,host3:7400"
    )]
    Init,
    /// Makes another member the leader, without an election's wait
    #[command(after_help = "Example:\n  allot cluster handover 2")]
    Handover {
        /// Its id [default: the one with the most of the log]
        id: Option<u64>,
    },
}

pub async fn run(admin: &Admin, command: Command) -> Result<()> {
    match command {
        Command::Init => {
            admin.init().await?;
            output::line("the cluster is ready")
        }
        Command::Handover { id } => {
            output::line(format!("node {} leads", admin.hand_over(id).await?))
        }
    }
}
