//! `allot status`.

use allot_client::cluster::{self, Node};
use anyhow::{Result, ensure};

use crate::output::{self, Format};

pub async fn run(endpoints: &[String], format: Format) -> Result<()> {
    let status = cluster::status(endpoints).await?;
    if format.json {
        output::json(&status)?;
    } else {
        output::table(
            ["ID", "ADDRESS", "ROLE", "TERM", "APPLIED", "LAG", "VERSION"],
            status.nodes.iter().map(row),
        )?;
    }
    ensure!(status.problems.is_empty(), "{}", status.problems.join("; "));
    Ok(())
}

fn row(node: &Node) -> [String; 7] {
    let [id, term, applied, lag] = [node.id, node.term, node.applied_index, node.lag]
        .map(|number| number.map_or("-".into(), |number| number.to_string()));
    let version = node.version.clone().unwrap_or("-".into());
    [id, node.address.clone(), node.role.to_string(), term, applied, lag, version]
}
