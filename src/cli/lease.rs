//! `allot lease`: lists the clients' leases with what each holds, and ends that of a dead client.

use allot_client::{Client, LeaseReport};
use anyhow::{Context, Result, bail};

use crate::output::{self, Format, note, seconds};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lists the live leases, with what each holds and when it ends unless it is renewed
    #[command(after_help = "Example:\n  allot lease list --json")]
    List(Format),
    /// Ends the lease of a client that is dead, which frees its tasks and refs and abandons its moves
    #[command(after_help = "Example:\n  allot lease end 12 --force")]
    End {
        /// The lease's number, as `lease list`, `storage show` and `scan show` give it
        #[arg(value_name = "LEASE")]
        number: u64,

        /// Ends it. Without this, the command only says what it holds and what ending it risks
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::List(Format { json: true }) => {
            output::json(&serde_json::json!({ "leases": client.leases().await? }))
        }
        Command::List(_) => print(&client.leases().await?),
        Command::End { number, force: true } => {
            client.end_lease(number).await?;
            note!("ended lease {number}");
            Ok(())
        }
        Command::End { number, .. } => {
            let lease = client.leases().await?.into_iter().find(|lease| lease.number == number);
            let lease = lease.with_context(|| {
                format!("there is no lease {number}: it has ended, or never was")
            })?;
            let unaware = seconds(lease.length_ms.div_ceil(4000) * 1000);
            print(&[lease])?;
            bail!(
                "lease {number} was not ended. If its holder is alive, it would not know for up to \
                 {unaware}, and would go on reading or moving data while others are let in. Make \
                 sure that its process is dead, and add --force"
            )
        }
    }
}

/// For a column of another table.
pub fn cell(number: Option<u64>, ends_in_ms: Option<u64>) -> String {
    let lease = number.zip(ends_in_ms);
    lease.map_or("-".into(), |(number, ms)| format!("{number}, ends in {}", seconds(ms)))
}

fn print(leases: &[LeaseReport]) -> Result<()> {
    let row = |lease: &LeaseReport| {
        [
            lease.number.to_string(),
            lease.owner.clone().unwrap_or("-".into()),
            humantime::format_duration(std::time::Duration::from_millis(lease.length_ms))
                .to_string(),
            seconds(lease.ends_in_ms),
            lease.holds.join(", "),
        ]
    };
    output::table(["LEASE", "OWNER", "LENGTH", "ENDS IN", "HOLDS"], leases.iter().map(row))
}
