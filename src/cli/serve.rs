//! `allot serve`: one coordinator.

use std::path::{Path, PathBuf};

use allot_server::{Config, Node};
use anyhow::{Context, Result, anyhow};

use crate::{output, signals};

/// The first line of output begins with this, and goes on with the node's address.
pub const READY: &str = "listening on ";

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file with `id`, `listen` and `data_dir`
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub async fn run(Args { config: path }: Args) -> Result<()> {
    let config = read_config(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut stop_requests = signals::StopRequests::catch()?;
    let node = Node::start(config).await?;
    output::line(format_args!("{READY}{}", node.address()))?;
    Ok(node.run(async { _ = stop_requests.next().await }).await?)
}

fn read_config(path: &Path) -> Result<Config> {
    let text = crate::text::decode(&std::fs::read(path)?)?;
    let mut config: Config = toml::from_str(&text).map_err(|error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        anyhow!("line {line}: {}", error.message())
    })?;
    // Otherwise a start from another directory would find no data, and make a new, empty node.
    config.data_dir = path.parent().unwrap_or(path).join(&config.data_dir);
    Ok(config)
}
