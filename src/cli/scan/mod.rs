//! `allot scan`: the initiator's commands.

mod show;
mod start;
mod wait;

pub use show::{some_of, task_name};

use allot_client::Client;
use anyhow::Result;

use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Records a new scan, which then waits for its replicas
    #[command(after_help = "Example:\n  allot scan start nightly --replicas 3 --ref east,west")]
    Start(start::Start),
    /// Replaces a scan by a new one that keeps its commits, and reads only what is new, changed or left
    #[command(
        after_help = "Example:\n  allot scan resume nightly --keep-going --redo 2024/a.parquet"
    )]
    Resume(start::Resume),
    /// Prints each commit, from the first. Succeeds only when the scan is done
    #[command(after_help = "Example:\n  allot scan wait nightly --json")]
    Wait(Subject),
    /// Lists the scans that have not been closed
    #[command(after_help = "Example:\n  allot scan list --json")]
    List(Format),
    /// Shows who holds what, and what the scan is waiting for
    #[command(after_help = "Example:\n  allot scan show nightly")]
    Show(Subject),
    /// Stops a scan and all work on it
    #[command(after_help = "Example:\n  allot scan cancel nightly")]
    Cancel {
        /// The scan's id
        id: String,
    },
    /// Gives up a planned scan's ref early, if its replicas can do without
    #[command(after_help = "Example:\n  allot scan release-ref nightly")]
    ReleaseRef {
        /// The scan's id
        id: String,
    },
    /// Drops an ended scan with its commits, and frees its id
    #[command(after_help = "Example:\n  allot scan close nightly")]
    Close {
        /// The scan's id
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Subject {
    /// The scan's id
    id: String,

    #[command(flatten)]
    format: Format,
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Start(start) => start.run(client).await,
        Command::Resume(resume) => resume.run(client).await,
        Command::Wait(Subject { id, format }) => wait::run(&client.scan(&id).await?, format).await,
        Command::List(format) => show::list(&client.scans().await?, format),
        Command::Show(Subject { id, format }) => {
            show::report(&client.scan(&id).await?, format).await
        }
        Command::Cancel { id } => Ok(client.scan(&id).await?.cancel().await?),
        Command::ReleaseRef { id } => Ok(client.scan(&id).await?.release_ref().await?),
        Command::Close { id } => Ok(client.scan(&id).await?.close().await?),
    }
}
