//! Starts a scan that counts the lines with a word in them, and adds up the replicas' counts.
//!
//!     cargo run --example initiator -- SCAN_ID REPLICAS WORD
//!
//! Run it again after killing it, and it takes the same scan over.

use allot_client::{Client, ErrorKind, ScanOptions};
use anyhow::{Result, bail};

#[tokio::main]
async fn main() -> Result<()> {
    let [_, id, replicas, word] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: initiator SCAN_ID REPLICAS WORD");
    };
    let endpoints = std::env::var("ALLOT_ENDPOINTS").unwrap_or("127.0.0.1:7400".into());
    let client = Client::connect(endpoints.split(',')).await?;

    let options = ScanOptions::new(replicas.parse()?).spec(word.as_str());
    let scan = match client.start_scan(id, options).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => client.scan(id).await?,
        started => started?,
    };
    if scan.spec() != word.as_bytes() {
        bail!("scan {id:?} is already looking for another word");
    }

    // The loop ends without an error only if every task has its one commit.
    let mut total = 0;
    let mut commits = scan.commits();
    while let Some(commit) = commits.next().await? {
        total += String::from_utf8(commit.output)?.parse::<u64>()?;
    }
    println!("{total}");

    scan.close().await?;
    client.close().await;
    Ok(())
}
