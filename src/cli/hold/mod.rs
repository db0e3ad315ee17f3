//! `allot ref` and `allot move`: run a COMMAND while holding storages, as flock does with a file.

mod descendants;
mod supervise;
pub mod watchdog;

use std::ffi::OsString;

use allot_client::{Client, HoldOptions, Move};
use anyhow::{Context, Result};

use crate::exit::{Exit, until_stopped};
use crate::options::{Access, Lease, closing, with};
use crate::output::note;
use supervise::supervise;

pub const REF_HELP: &str = "\
COMMAND gets ALLOT_TOKEN, and its exit status is passed on. It is killed, with its children, if the
ref is in doubt or this process dies. If the ref cannot be released, the status is 1.

Example:
  allot ref east west --timeout 1m -- tar czf backup.tgz east west";

pub const MOVE_HELP: &str = "\
COMMAND gets ALLOT_TOKEN, ALLOT_MOVE and ALLOT_NOTE, and its exit status is passed on. It is killed,
with its children, if the move is in doubt or this process dies. Unless it succeeds, the move is
abandoned: it keeps everyone out until it is adopted and finished, or released.

Examples:
  allot move east west --timeout 1m -- mv east/2024.parquet west/
  allot move --adopt 7 -- ./finish-move.sh";

/// A note or a label may be longer, but one that is made up for the user must fit any limit.
const DESCRIPTION_BYTES: usize = 160;

#[derive(clap::Args)]
pub struct RefArgs {
    /// The storages, all of which are taken in one step
    #[arg(value_name = "STORAGE", value_delimiter = ',', required = true)]
    storages: Vec<String>,

    #[command(flatten)]
    wrapper: Wrapper,
}

#[derive(clap::Args)]
pub struct MoveArgs {
    /// The storages, all of which are taken in one step
    #[arg(value_name = "STORAGE", value_delimiter = ',', required_unless_present = "adopt")]
    storages: Vec<String>,

    /// Takes over this abandoned move instead, past the queue, in order to finish it
    #[arg(long, value_name = "MOVE", conflicts_with_all = ["storages", "note"])]
    adopt: Option<u64>,

    /// Tells whoever may adopt the move what it was doing [default: the COMMAND]
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,

    #[command(flatten)]
    wrapper: Wrapper,
}

#[derive(clap::Args)]
struct Wrapper {
    /// Gives up after waiting this long [default: never]
    #[arg(long, value_name = "TIME")]
    timeout: Option<humantime::Duration>,

    /// Tells others who holds or waits [default: the program, this process's id and the host]
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,

    #[command(flatten)]
    lease: Lease,

    /// What to run, without a shell
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Wrapper {
    /// A mistyped COMMAND would otherwise wait its turn, and then abandon a move.
    async fn connect(&self, access: &Access) -> Result<Client> {
        crate::processes::check_runnable(&self.command[0])?;
        self.lease.connect(access).await
    }

    fn options(&self) -> HoldOptions {
        let label = self.label.clone().unwrap_or_else(|| {
            let system = rustix::system::uname();
            let (pid, host) = (std::process::id(), system.nodename().to_string_lossy());
            format!("{}, pid {pid} on {host}", describe(&self.command[..1]))
        });
        with(
            HoldOptions::default().label(label),
            HoldOptions::timeout,
            self.timeout.map(Into::into),
        )
    }
}

fn describe(command: &[OsString]) -> String {
    let mut text = command.join(" ".as_ref()).to_string_lossy().into_owned();
    text.truncate(text.floor_char_boundary(DESCRIPTION_BYTES));
    text
}

pub async fn run_ref(access: &Access, RefArgs { storages, wrapper }: RefArgs) -> Result<()> {
    closing(wrapper.connect(access).await?, async |client| {
        let held = until_stopped(async { Ok(client.hold_ref(storages, wrapper.options()).await?) })
            .await?;
        let status = supervise(&held, &wrapper.command, &[]).await?;
        held.release()
            .await
            .context("the ref could not be released, so data may have moved while COMMAND ran")?;
        Exit::like(status)
    })
    .await
}

pub async fn run_move(access: &Access, args: MoveArgs) -> Result<()> {
    closing(args.wrapper.connect(access).await?, async |client| {
        let moving = until_stopped(begin(client, &args)).await?;
        let number = moving.number();
        let environment = [("ALLOT_MOVE", &*number.to_string()), ("ALLOT_NOTE", moving.note())];
        let way_out =
            format!("Finish it with `allot move --adopt {number} -- COMMAND`. If its data is in order, an admin can run `allot storage release {number}`");
        let abandoned = |_: &_| {
            note!("move {number} is abandoned, and keeps everyone out of its storages. {way_out}")
        };
        supervise(&moving, &args.wrapper.command, &environment)
            .await
            .and_then(Exit::like)
            .inspect_err(abandoned)?;
        moving.finish().await.with_context(|| {
            format!("move {number} could not be released, and may be abandoned. {way_out}")
        })
    })
    .await
}

async fn begin(
    client: &Client,
    MoveArgs { storages, adopt, note, wrapper }: &MoveArgs,
) -> Result<Move> {
    if let Some(number) = *adopt {
        return Ok(client.adopt_move(number, wrapper.options()).await?);
    }
    let granted = client.hold_move(storages, wrapper.options()).await?;
    Ok(granted.begin(note.clone().unwrap_or_else(|| describe(&wrapper.command))).await?)
}
