//! `allot member`.

use allot_client::cluster::{Admin, Member};
use anyhow::{Result, ensure};

use crate::output::{self, Format, clean};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lists the members. It needs no quorum
    #[command(after_help = "Example:\n  allot member list --json")]
    List(Format),
    /// Adds a running, empty node. It votes once it has caught up
    #[command(after_help = "Example:\n  allot member add host4:7400")]
    Add {
        /// Where the new node is
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
    /// Removes a member, unless the rest would have no quorum
    #[command(after_help = "Example:\n  allot member remove 3")]
    Remove {
        /// The member's id, which cannot be used again
        id: u64,
    },
    /// Puts a running, empty node in a member's place
    #[command(after_help = "Example:\n  allot member replace 3 host3:7400")]
    Replace {
        /// The old member's id. The new node needs another
        id: u64,
        /// Where the new node is, which may be where the old one was
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
}

pub async fn run(admin: &Admin, command: Command) -> Result<()> {
    match command {
        Command::List(format) => list(admin, format).await,
        Command::Add { address } => {
            admin.add_member(&address).await?;
            output::line(format!("{} is a member", clean(&address)))
        }
        Command::Remove { id } => {
            admin.remove_member(id).await?;
            output::line(format!("member {id} is removed. Stop its node, and delete its data"))
        }
        Command::Replace { id, address } => {
            admin.replace_member(id, &address).await?;
            output::line(format!("{} has taken the place of member {id}", clean(&address)))
        }
    }
}

async fn list(admin: &Admin, format: Format) -> Result<()> {
    let status = admin.status().await;
    ensure!(!status.members.is_empty(), "{}", status.problems.join("; "));
    if format.json {
        return output::json(&serde_json::json!({ "members": status.members }));
    }
    let row = |member: Member| {
        [member.id.to_string(), member.address, if member.votes { "yes" } else { "not yet" }.into()]
    };
    output::table(["ID", "ADDRESS", "VOTES"], status.members.into_iter().map(row))
}
