//! `allot status`.

use std::time::{Duration, Instant};

use allot_client::cluster::{Admin, Node};
use anyhow::Result;

use crate::exit::Exit;
use crate::output::{self, Format, clean, note};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Waits up to this long for all to be well, as between the steps of a rolling restart
    #[arg(long, value_name = "TIME", default_value = "0s", hide_default_value = true)]
    wait: humantime::Duration,

    #[command(flatten)]
    format: Format,
}

pub async fn run(admin: &Admin, Args { wait, format }: Args) -> Result<()> {
    let (began, mut status) = (Instant::now(), admin.status().await);
    while !status.problems.is_empty() && began.elapsed() < *wait {
        tokio::time::sleep(RETRY_PAUSE).await;
        status = admin.status().await;
    }
    if format.json {
        output::json(&status)?;
    } else {
        output::table(
            ["ID", "ADDRESS", "ROLE", "TERM", "APPLIED", "LAG", "VERSION", "RULES"],
            status.nodes.iter().map(|node| row(node, status.rules)),
        )?;
    }
    status.warnings.iter().for_each(|warning| note!("warning: {}", clean(warning)));
    status.problems.iter().for_each(|problem| note!("error: {}", clean(problem)));
    if status.problems.is_empty() { Ok(()) } else { Err(Exit::FAILURE.into()) }
}

fn row(node: &Node, in_force: Option<u32>) -> [String; 8] {
    let [id, term, applied, lag] = [node.id, node.term, node.applied_index, node.lag]
        .map(|number| number.map_or("-".into(), |number| number.to_string()));
    let version = node.version.clone().unwrap_or("-".into());
    let mut rules = match (node.rules, in_force) {
        (Some(known), Some(in_force)) if known > in_force => format!("{in_force}, knows {known}"),
        (known, _) => known.map_or("-".into(), |known| known.to_string()),
    };
    rules.extend(node.held_rules.map(|held| format!(", holds at {held}")));
    [id, node.address.clone(), node.role.to_string(), term, applied, lag, version, rules]
}
