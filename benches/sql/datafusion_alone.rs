//! DataFusion with no Allot, for `make bench-sql`: the same build, with the same allocator.
//!
//! `datafusion-alone DIR` takes each folder in DIR for a table, and runs each line of standard input as a query.
//! It prints the answer as CSV, and then a line with a form feed.

use std::io::{BufRead, Write};

use allot_sql::datafusion::arrow::csv;
use allot_sql::datafusion::prelude::SessionContext;
use anyhow::{Context, Result};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let context = SessionContext::new();
    for folder in std::fs::read_dir(std::env::args_os().nth(1).context("give a folder")?)? {
        let folder = folder?;
        let (name, path) = (folder.file_name(), folder.path());
        context
            .register_parquet(
                name.to_string_lossy().as_ref(),
                path.to_string_lossy(),
                Default::default(),
            )
            .await?;
    }
    for query in std::io::stdin().lock().lines() {
        let batches = context.sql(&query?).await?.collect().await?;
        let mut writer = csv::Writer::new(std::io::stdout().lock());
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writeln!(writer.into_inner(), "\x0c")?;
    }
    Ok(())
}
