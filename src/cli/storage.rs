//! `allot storage`: shows who holds and waits for each storage, sets quotas, and releases abandoned
//! moves.

use allot_client::{Client, HoldReport, Queue, QuotaChange, StorageSummary};
use anyhow::Result;

use crate::lease;
use crate::options::with;
use crate::output::{self, Format, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lists the storages that are held, awaited or configured, or lately were
    #[command(after_help = "Example:\n  allot storage list --json")]
    List(Format),
    /// Shows who holds a storage and who waits, for how long and why
    #[command(after_help = "Example:\n  allot storage show east")]
    Show {
        /// The storage's name
        storage: String,

        #[command(flatten)]
        format: Format,
    },
    /// Ends an abandoned move without finishing it. Put its data in order first
    #[command(after_help = "Example:\n  allot storage release 7")]
    Release {
        /// The move's number, as `storage show` gives it
        #[arg(value_name = "MOVE")]
        number: u64,
    },
    /// Sets how many grants in a row each kind gets while the other waits, and prints the quotas
    #[command(allow_negative_numbers = true)]
    #[command(
        after_help = "Examples:\n  allot storage quota east --ref-quota 50\n  allot storage quota --default --move-quota 4"
    )]
    Quota(Quota),
}

#[derive(clap::Args)]
pub struct Quota {
    /// The storage's name
    #[arg(required_unless_present = "default")]
    storage: Option<String>,

    /// Means every storage that has no quota of its own
    #[arg(long, conflicts_with_all = ["storage", "reset"])]
    default: bool,

    /// Refs in a row while a move waits; 0 lets moves go first always
    #[arg(long, value_name = "N")]
    ref_quota: Option<u32>,

    /// Moves in a row while a ref waits; 0 lets refs go first always
    #[arg(long, value_name = "N")]
    move_quota: Option<u32>,

    /// Makes the storage follow the defaults again
    #[arg(long)]
    reset: bool,

    #[command(flatten)]
    format: Format,
}

pub async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::List(Format { json: true }) => output::json(&client.storages().await?),
        Command::List(_) => summaries(&client.storages().await?.storages),
        Command::Show { storage, format: Format { json: true } } => {
            output::json(&client.storage(&storage).await?)
        }
        Command::Show { storage, .. } => {
            let report = client.storage(&storage).await?;
            summaries(&[report.summary])?;
            if report.holds.is_empty() {
                return Ok(());
            }
            output::line("")?;
            output::table(
                ["HOLD", "STATE", "FOR", "TOKEN", "LEASE", "STORAGES", "WHO", "WHY"],
                report.holds.iter().map(hold_row),
            )
        }
        Command::Release { number } => {
            client.release_abandoned_move(number).await?;
            note!("released move {number}");
            Ok(())
        }
        Command::Quota(quota) => quota.run(client).await,
    }
}

impl Quota {
    async fn run(self, client: &Client) -> Result<()> {
        if self.reset || self.ref_quota.or(self.move_quota).is_some() {
            let change = self
                .storage
                .as_ref()
                .map_or_else(QuotaChange::of_defaults, QuotaChange::of_storage);
            let change = with(change, QuotaChange::ref_quota, self.ref_quota);
            let change = with(change, QuotaChange::move_quota, self.move_quota);
            client.set_quotas(if self.reset { change.reset() } else { change }).await?;
        }
        let (refs, moves) = match &self.storage {
            Some(name) => client
                .storage(name)
                .await
                .map(|report| (report.summary.refs.quota, report.summary.moves.quota))?,
            None => client
                .storages()
                .await
                .map(|list| (list.default_ref_quota, list.default_move_quota))?,
        };
        match self.format.json {
            true => output::json(&serde_json::json!({ "ref_quota": refs, "move_quota": moves })),
            false => output::line(format_args!("ref quota {refs}, move quota {moves}")),
        }
    }
}

fn summaries(storages: &[StorageSummary]) -> Result<()> {
    let row = |storage: &StorageSummary| {
        let counts = |queue: Queue| format!("{} held, {} waiting", queue.held, queue.waiting);
        let strike = |queue: Queue| format!("{} of {}", queue.strike, queue.quota);
        let StorageSummary { name, refs, moves, unfinished_moves, .. } = storage;
        [
            name.clone(),
            counts(*refs),
            strike(*refs),
            counts(*moves),
            strike(*moves),
            unfinished_moves.to_string(),
        ]
    };
    output::table(
        ["STORAGE", "REFS", "IN A ROW", "MOVES", "IN A ROW", "UNFINISHED"],
        storages.iter().map(row),
    )
}

fn hold_row(hold: &HoldReport) -> [String; 8] {
    let waiting = hold.waiting_for.as_ref().map(|what| format!("waits for {what}"));
    [
        format!("{} {}", hold.kind, hold.number),
        hold.state.to_string(),
        output::seconds(hold.for_ms),
        hold.token.map_or("-".into(), |token| token.to_string()),
        lease::cell(hold.lease, hold.lease_ends_in_ms),
        hold.storages.join(", "),
        hold.owner.iter().fold(hold.label.clone(), |label, owner| format!("{owner}: {label}")),
        waiting.or(hold.note.clone()).unwrap_or_default(),
    ]
}
