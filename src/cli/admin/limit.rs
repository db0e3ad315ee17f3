//! `allot limit`.

use allot_client::cluster::{Admin, Limit};
use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;

use crate::output::{self, Format, clean, note};

const SIZE_SUFFIX: &str = "_bytes";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lists the limits, and how much of each is used
    #[command(after_help = "Example:\n  allot limit list --json")]
    List(Format),
    /// Changes limits, at once and for the whole cluster
    #[command(after_help = "Example:\n  allot limit set leases=20000 output_bytes=128KiB")]
    Set {
        /// As `allot limit list` names them
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = parse)]
        values: Vec<(String, u64)>,
    },
}

pub async fn run(admin: &Admin, command: Command) -> Result<()> {
    match command {
        Command::List(Format { json: true }) => {
            output::json(&serde_json::json!({ "limits": admin.limits().await? }))
        }
        Command::List(_) => print(admin.limits().await?),
        Command::Set { values } => {
            let mut limits = admin.set_limits(values.clone()).await?;
            limits.retain(|limit| values.iter().any(|(name, _)| *name == limit.name));
            print(limits)
        }
    }
}

fn parse(text: &str) -> Result<(String, u64)> {
    let (name, value) = text.split_once('=').context("it has no `=`")?;
    let (name, value) = (name.trim().replace('-', "_"), value.trim());
    let value = match name.ends_with(SIZE_SUFFIX) {
        true => value.parse::<ByteSize>().map_err(|error| anyhow!(error))?.as_u64(),
        false => value.parse()?,
    };
    Ok((name, value))
}

fn print(limits: Vec<Limit>) -> Result<()> {
    let row = |Limit { name, value, used, in_force, .. }: &Limit| {
        let show = |number: u64| match name.ends_with(SIZE_SUFFIX) {
            true => ByteSize(number).to_string(),
            false => number.to_string(),
        };
        let limit = match in_force < value {
            true => format!("{} (set to {})", show(*in_force), show(*value)),
            false => show(*value),
        };
        [name.clone(), limit, used.map_or("-".into(), show)]
    };
    output::table(["NAME", "LIMIT", "USED"], limits.iter().map(row))?;
    for Limit { name, cause, .. } in &limits {
        cause
            .iter()
            .for_each(|cause| note!("`{name}` is lower than it is set to: {}", clean(cause)));
    }
    Ok(())
}
