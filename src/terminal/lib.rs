//! What the `allot` and `allot-sql` commands have in common: connection flags, printing, logs and
//! signals. It is not an API.

#![allow(missing_docs, reason = "clap would show some of them as help")]

pub mod exit;
pub mod logs;
pub mod options;
pub mod output;
pub mod progress;
pub mod signals;
pub mod stderr;

use std::panic::{AssertUnwindSafe, catch_unwind};

use exit::Exit;

/// Runs a command to its end, reports its error, and ends the process with its status.
pub fn run(
    mut runtime: tokio::runtime::Builder,
    command: impl Future<Output = anyhow::Result<()>>,
) -> ! {
    let result = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = catch_unwind(AssertUnwindSafe(|| runtime.block_on(command)));
        // A long read on a blocking thread must not hold up the exit.
        runtime.shutdown_background();
        result.unwrap_or_else(|_| Err(Exit::PANIC.into()))
    });
    let Err(error) = result else { Exit::SUCCESS.finish() };
    if let Some(exit) = error.downcast_ref::<Exit>() {
        exit.finish();
    }
    logs::fatal(&error);
    Exit::FAILURE.finish()
}
