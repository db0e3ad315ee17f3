//! The `allot` command. It holds arguments and printing, and uses the client crate as any program would.

mod demo;
mod dev;
mod hold;
mod local;
mod options;
mod output;
mod parquet;
mod processes;
mod scan;
mod serve;
mod signals;
mod status;
mod storage;
mod text;
mod work;

use std::io::{self, IsTerminal};

use allot_client::Client;
use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use options::closing;
use output::{clean, note};
use signals::Exit;

/// Lets replicas share one read, so that every range of the data counts exactly once.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The coordinators. Any one will do, except for `cluster init`
    #[arg(
        long,
        global = true,
        env = "ALLOT_ENDPOINTS",
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        default_value = "127.0.0.1:7400,127.0.0.1:7401,127.0.0.1:7402",
        display_order = 100
    )]
    endpoints: Vec<String>,

    /// Exits when standard input closes, so that a killed parent leaves no process behind
    #[arg(long, global = true, hide = true)]
    exit_with_stdin: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Shows a scan surviving a slow replica, and the deaths of another, its leader and its initiator
    #[command(after_help = "Example:\n  allot demo --dir ./sales --sum amount")]
    Demo(demo::Args),
    /// Runs three coordinators on this machine
    #[command(after_help = "Example:\n  allot dev --dir ./allot-dev")]
    Dev(dev::Args),
    /// Runs one coordinator
    #[command(after_help = "Example:\n  allot serve --config node1.toml")]
    Serve(serve::Args),
    /// Creates a cluster
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Shows the coordinators, their roles and lag. Succeeds only if all is well
    Status(output::Format),
    /// Starts, follows and ends scans
    #[command(subcommand)]
    Scan(scan::Command),
    /// Joins a scan as a replica, and reads Parquet files or runs a COMMAND for each task
    #[command(after_help = work::HELP)]
    Work(work::Args),
    /// Runs a COMMAND while no data moves in or out of the storages
    #[command(after_help = hold::REF_HELP)]
    Ref(hold::RefArgs),
    /// Runs a COMMAND that moves data, while no scan reads the storages
    #[command(after_help = hold::MOVE_HELP)]
    Move(hold::MoveArgs),
    /// Shows storages' queues, sets their quotas, and releases abandoned moves
    #[command(subcommand)]
    Storage(storage::Command),
    #[command(hide = true)]
    Watchdog(hold::watchdog::Args),
    #[command(hide = true)]
    Reaper,
}

#[derive(Subcommand)]
enum ClusterCommand {
    /// Founds a cluster of all the endpoints, which must be running and new
    #[command(
        after_help = "Example:\n  allot cluster init --endpoints host1:7400,host2:7400,host3:7400"
    )]
    Init,
}

fn main() {
    let cli = Cli::parse();
    // openraft logs each missed heartbeat. The server reports what matters of that itself.
    let filter =
        EnvFilter::try_from_env("ALLOT_LOG").unwrap_or_else(|_| "info,openraft=off".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();
    if cli.exit_with_stdin {
        std::thread::spawn(|| {
            _ = io::copy(&mut io::stdin(), &mut io::sink());
            Exit::FAILURE.finish()
        });
    }

    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(cli));
        // A long read on a blocking thread must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { Exit::SUCCESS.finish() };
    if let Some(exit) = error.downcast_ref::<Exit>() {
        exit.finish();
    }
    note!("error: {}", clean(&format!("{error:#}")));
    Exit::FAILURE.finish()
}

async fn run(Cli { endpoints, command, .. }: Cli) -> Result<()> {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Dev(args) => dev::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Cluster(ClusterCommand::Init) => {
            allot_client::cluster::init(&endpoints).await?;
            output::line("the cluster is ready")
        }
        Command::Status(format) => status::run(&endpoints, format).await,
        Command::Scan(command) => {
            closing(Client::connect(&endpoints).await?, async |client| {
                scan::run(client, command).await
            })
            .await
        }
        Command::Work(args) => work::run(&endpoints, args).await,
        Command::Ref(args) => hold::run_ref(&endpoints, args).await,
        Command::Move(args) => hold::run_move(&endpoints, args).await,
        Command::Storage(command) => {
            closing(Client::connect(&endpoints).await?, async |client| {
                storage::run(client, command).await
            })
            .await
        }
        Command::Watchdog(args) => hold::watchdog::run(args).await,
        Command::Reaper => work::reap(),
    }
}
