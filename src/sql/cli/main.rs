//! The `allot-sql` command. It holds arguments and printing.

mod alone;
mod engine;
mod json_floats;
#[cfg(test)]
#[path = "../../cli/manual.rs"]
mod manual;
mod print;
mod query;
mod roster;
mod serve;
mod session;
mod statement;

use allot_sql::internal::Transport;
use allot_terminal::options::{Access, closing};
use allot_terminal::{exit, logs};
use anyhow::Result;
use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HELP: &str = "\
Examples:
  allot-sql query --table sales=./sales 'select region, sum(amount) from sales group by 1'
  allot-sql serve --replica a --table sales=/data/sales

Exit status:
  0        Success. For `query`: what it printed is the whole answer
  1        An error, which standard error names
  2        Wrong usage
  128 + N  Stopped by signal N, or by a closed pipe (141)";

/// Runs one SQL query across replicas, so that every row counts exactly once.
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
    /// Runs a query on the replicas that serve its tables, or alone on tables of its own
    #[command(after_help = query::HELP)]
    Query(query::Args),
    /// Runs a replica, which serves tables of Parquet files until it is stopped
    #[command(after_help = serve::HELP)]
    Serve(serve::Args),
    /// Lists the replicas that queries wait for, and whether they answer
    #[command(after_help = "Example:\n  allot-sql replicas --json")]
    Replicas(allot_terminal::output::Format),
    /// Removes a replica that is gone for good, or a query with all that it has read
    #[command(
        after_help = "Examples:\n  allot-sql forget --replica c\n  allot-sql forget --id daily"
    )]
    Forget(roster::ForgetArgs),
}

fn main() {
    let cli = Cli::parse();
    logs::queue_panics();
    logs::start_for_client();
    if cli.exit_with_stdin {
        exit::exit_with_stdin();
    }
    // DataFusion computes on threads of its own.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(engine::cores().div_ceil(4));
    allot_terminal::run(runtime, run(cli))
}

async fn run(Cli { access, command, .. }: Cli) -> Result<()> {
    match command {
        Command::Query(args) => query::run(&access, args).await,
        Command::Serve(args) => serve::run(&access, args).await,
        Command::Replicas(format) => {
            roster::list(&access.connect(true).await?, &transport(&access), format).await
        }
        Command::Forget(args) => {
            let client = access.connect(true).await?;
            closing(client, async |client| roster::forget(client, &transport(&access), args).await)
                .await
        }
    }
}

fn transport(access: &Access) -> Transport {
    Transport { tls_dir: access.tls_dir.clone(), insecure: access.insecure.unwrap_or(false) }
}
