//! `allot serve`: one coordinator.

mod settings;
mod systemd;

use std::path::PathBuf;

use allot_server::Node;
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::options::Access;
use crate::{logs, output, signals};
use settings::Settings;

/// The line of output begins with this, and goes on with the node's address.
pub const READY: &str = "listening on ";
/// This follows, with the status page's URL, if there is one.
pub const PAGE: &str = ", with a status page at ";

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of the settings below, with `_` for `-`. Variables override it, and flags those
    #[arg(long, value_name = "FILE", env = "ALLOT_CONFIG")]
    config: Option<PathBuf>,

    /// Checks the settings and the certificate, and exits
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    settings: Settings,
}

/// Threads that wake each other cost more than they give, unless each has a core to spare beside
/// those of the log's writer and the kernel.
pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4))
}

/// The usual 1,024 would allow only a few hundred clients.
pub fn allow_many_files() {
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}

pub async fn run(access: Access, args: Args) -> Result<()> {
    let mut settings = args.settings;
    (settings.tls_dir, settings.insecure) = (access.tls_dir, access.insecure);
    if let Some(path) = &args.config {
        let file = Settings::read(path).with_context(|| format!("cannot read {}", path.display()));
        settings = settings.over(file?);
    }
    logs::start(settings.log_format.unwrap_or(logs::Format::Text));
    let config = settings.into_config()?;
    if args.check {
        Node::check(&config).await?;
        return output::line("the settings are valid");
    }

    allow_many_files();
    let mut stop_requests = signals::StopRequests::catch()?;
    let node = Node::start(config).await?;
    let page = node.page_address().map(|page| format!("{PAGE}http://{page}/"));
    let line = format!("{READY}{}{}", node.address(), page.unwrap_or_default());
    // Standard output may be the log's pipe, and full.
    let printed = tokio::task::spawn_blocking(|| output::line(line));
    systemd::notify_ready()?;
    let mut outcome = Ok(());
    let stop = async {
        tokio::select! {
            _ = stop_requests.next() => {}
            Ok(Err(error)) = printed => outcome = Err(error),
        }
    };
    node.run(stop).await?;
    outcome
}
