//! `allot-sql replicas` and `allot-sql forget`.

use allot_client::Client;
use allot_sql::internal::{Card, Link, QueryName, Roster, Transport};
use allot_terminal::output::{self, Format};
use allot_transport::describe;
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use futures::future::try_join_all;
use serde::Serialize;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct ForgetArgs {
    /// Queries no longer wait for this replica, and no longer count files that only it has
    #[arg(long, value_name = "NAME")]
    replica: Option<String>,

    /// Stops the query with this id if it runs, and drops its results
    #[arg(long)]
    id: Option<String>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    address: String,
    tables: Vec<String>,
    /// Why it does not answer.
    error: Option<String>,
    scans: Option<u64>,
    held_bytes: Option<u64>,
}

async fn ask(name: String, Card { address, tables }: Card, transport: &Transport) -> Result<Entry> {
    let health = Link::new(&name, &address, transport)?.health().await;
    let (error, health) = (health.as_ref().err().map(describe), health.ok());
    let (scans, held_bytes) = health.map(|it| (it.scans, it.held_bytes)).unzip();
    Ok(Entry { name, address, tables, error, scans, held_bytes })
}

pub async fn list(client: &Client, transport: &Transport, format: Format) -> Result<()> {
    let cards = Roster(client).all().await?;
    let entries =
        try_join_all(cards.into_iter().map(|(name, card)| ask(name, card, transport))).await?;
    if format.json {
        return output::json(&serde_json::json!({"replicas": entries}));
    }
    let row = |Entry { name, address, tables, error, scans, held_bytes }| {
        let scans = scans.map(|it| it.to_string()).unwrap_or_default();
        let held = held_bytes.map(|it| ByteSize(it).to_string()).unwrap_or_default();
        [
            name,
            address,
            tables.join(", "),
            scans,
            held,
            error.map_or("up".into(), |why| format!("missing: {why}")),
        ]
    };
    output::table(
        ["REPLICA", "ADDRESS", "TABLES", "SCANS", "HELD", "STATE"],
        entries.into_iter().map(row),
    )
}

pub async fn forget(client: &Client, transport: &Transport, args: ForgetArgs) -> Result<()> {
    if let Some(id) = args.id {
        ensure!(
            QueryName::of_id(&id)?.forget(client).await?,
            "there is no query with the id {id:?}"
        );
    }
    if let Some(name) = args.replica {
        let card = Roster(client)
            .get(&name)
            .await?
            .with_context(|| format!("there is no replica {name:?}"))?;
        let entry = ask(name.clone(), card, transport).await?;
        ensure!(
            entry.error.is_some(),
            "replica {name:?} is running, at {}. Stop it first",
            entry.address
        );
        Roster(client).remove(&name).await?;
    }
    Ok(())
}
