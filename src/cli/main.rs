//! The `allot` command. It holds arguments and printing, and uses the client crate as any program would.

mod admin;
mod demo;
mod dev;
#[cfg(test)]
#[path = "../data/fuzzing.rs"]
mod fuzzing;
mod hold;
mod lease;
mod local_cluster;
#[cfg(test)]
mod manual;
mod processes;
mod run;
mod scan;
mod serve;
mod storage;
mod subprocess;
mod tethered;
mod work;

use allot_terminal::{exit, logs, options, output, signals, stderr};
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use options::{Access, closing};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HELP: &str = "\
Examples:
  allot run nightly --files 'in/*.gz' --output-dir out -- ./clean {}
  allot demo

Exit status:
  0        Success. For `run`, `scan wait` and `work`: the scan is done. For `status`: all is well
  1        An error, which standard error names
  2        Wrong usage
  128 + N  Stopped by signal N, or by a closed pipe (141)";

/// Lets replicas share one read, so that every range of the data counts exactly once.
#[derive(Parser)]
#[command(version, after_help = HELP)]
struct Cli {
    /// Exits when standard input closes, so that a killed parent leaves no process behind
    #[arg(long, global = true, hide = true)]
    exit_with_stdin: bool,

    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    access: Access,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a COMMAND for each of many files. It resumes where it stopped, and spreads over machines
    #[command(after_help = run::HELP)]
    Run(Box<run::Args>),
    /// Shows a scan surviving a slow replica, and the deaths of another, its leader and its initiator
    #[command(after_help = "Example:\n  allot demo --dir ./sales --sum amount")]
    Demo(demo::Args),
    /// Runs three coordinators on this machine
    #[command(after_help = "Example:\n  allot dev --dir ./allot-dev")]
    Dev(dev::Args),
    /// Runs one coordinator
    #[command(after_help = "Example:\n  allot serve --config node1.toml")]
    Serve(Box<serve::Args>),
    /// Makes a CA, and certificates for coordinators, admins and clients
    #[command(after_help = admin::certs::HELP)]
    Certs(admin::certs::Args),
    /// Founds a cluster, and moves its leadership
    #[command(subcommand, after_help = "Example:\n  allot cluster handover")]
    Cluster(admin::cluster::Command),
    /// Lists, adds, removes and replaces coordinators
    #[command(subcommand, after_help = "Example:\n  allot member list")]
    Member(admin::member::Command),
    /// Saves the ledger to a file, and founds a new cluster from one
    #[command(subcommand, after_help = "Example:\n  allot backup save allot.backup")]
    Backup(admin::backup::Command),
    /// Shows and changes the cluster's limits
    #[command(subcommand, after_help = "Example:\n  allot limit list")]
    Limit(admin::limit::Command),
    /// Confines clients to their own scans and storages, and revokes certificates
    #[command(subcommand, after_help = admin::access::HELP)]
    Access(admin::access::Command),
    /// Shows the coordinators, and says what is wrong and what to do. Succeeds only if all is well
    #[command(after_help = "Example:\n  allot status --wait 1m")]
    Status(admin::status::Args),
    /// Starts, follows and ends scans
    #[command(subcommand, after_help = "Example:\n  allot scan start nightly --replicas 3")]
    Scan(scan::Command),
    /// Joins a scan as a replica, and reads Parquet files or runs a COMMAND for each task
    #[command(after_help = work::HELP)]
    Work(Box<work::Args>),
    /// Runs a COMMAND while no data moves in or out of the storages
    #[command(after_help = hold::REF_HELP)]
    Ref(hold::RefArgs),
    /// Runs a COMMAND that moves data, while no scan reads the storages
    #[command(after_help = hold::MOVE_HELP)]
    Move(hold::MoveArgs),
    /// Shows storages' queues, sets their quotas, and releases abandoned moves
    #[command(subcommand, after_help = "Example:\n  allot storage list")]
    Storage(storage::Command),
    /// Shows the clients' leases, and ends that of a client that is dead
    #[command(subcommand, after_help = "Example:\n  allot lease list")]
    Lease(lease::Command),
    /// Prints a script that completes commands and flags in a shell
    #[command(after_help = "Example:\n  allot completions bash > /etc/bash_completion.d/allot")]
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Watchdog(hold::watchdog::Args),
    #[command(hide = true)]
    Reaper,
    #[command(hide = true)]
    Tethered(tethered::Args),
}

fn main() {
    let cli = Cli::parse();
    logs::queue_panics();
    if cli.exit_with_stdin {
        exit::exit_with_stdin();
    }

    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if matches!(cli.command, Command::Serve(_) | Command::Run(_) | Command::Tethered(_)) {
        runtime.worker_threads(serve::threads());
    }
    allot_terminal::run(runtime, run(cli))
}

async fn run(Cli { access, command, .. }: Cli) -> Result<()> {
    // A coordinator's log format is among its settings.
    if !matches!(command, Command::Serve(_)) {
        logs::start_for_client();
    }
    match command {
        Command::Run(args) => run::run(&access, *args).await,
        Command::Demo(args) => demo::run(args).await,
        Command::Dev(args) => dev::run(args).await,
        Command::Serve(args) => serve::run(access, *args).await,
        Command::Certs(args) => admin::certs::run(args),
        Command::Cluster(command) => admin::cluster::run(&access.admin()?, command).await,
        Command::Member(command) => admin::member::run(&access.admin()?, command).await,
        Command::Backup(command) => admin::backup::run(&access, command).await,
        Command::Limit(command) => admin::limit::run(&access.admin()?, command).await,
        Command::Access(command) => admin::access::run(&access.admin()?, command).await,
        Command::Status(args) => admin::status::run(&access.admin()?, args).await,
        Command::Scan(command) => {
            let client = access.connect(!matches!(command, scan::Command::Wait(_))).await?;
            closing(client, async |client| scan::run(client, command).await).await
        }
        Command::Work(args) => work::run(&access, *args).await,
        Command::Ref(args) => hold::run_ref(&access, args).await,
        Command::Move(args) => hold::run_move(&access, args).await,
        Command::Storage(command) => {
            let client = access.connect(true).await?;
            closing(client, async |client| storage::run(client, command).await).await
        }
        Command::Lease(command) => {
            let client = access.connect(true).await?;
            closing(client, async |client| lease::run(client, command).await).await
        }
        Command::Completions { shell } => print_completions(shell),
        Command::Watchdog(args) => hold::watchdog::run(args).await,
        Command::Reaper => work::reap(),
        Command::Tethered(args) => tethered::run(args).await,
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // clap_complete would offer what is hidden too.
    let all = Cli::command();
    let mut shown = clap::Command::new("allot")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments().filter(|flag| !flag.is_hide_set()))
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, "allot", &mut script);
    output::line(String::from_utf8(script)?)
}
