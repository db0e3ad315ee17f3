//! Logs, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};
use std::panic::PanicHookInfo;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use tracing_subscriber::EnvFilter;

use crate::output::{clean, note};
use crate::stderr;

/// An abort may follow a panic, and would lose what is still queued.
const PANIC_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

pub fn queue_panics() {
    std::panic::set_hook(Box::new(report_panic));
}

/// Makes the line that stands for so many dropped ones.
pub fn describe_gap(lines: u64) -> String {
    let message = format!("dropped {lines} lines here, since standard error did not take them");
    unfiltered("WARN", "warning", &message)
}

pub fn start(format: Format) {
    // openraft logs each missed heartbeat. The server reports what matters of that itself.
    start_with(format, "info,openraft=off");
}

/// A coordinator inside a client speaks only through the errors that it returns.
pub fn start_for_client() {
    start_with(Format::Text, "info,openraft=off,allot_server=off");
}

fn start_with(format: Format, default_filter: &str) {
    let filter = EnvFilter::try_from_env("ALLOT_LOG").unwrap_or_else(|_| default_filter.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    let logs = logs.with_writer(|| Queued);
    match FORMAT.get_or_init(|| format) {
        Format::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
}

/// Counts the lines that standard error did not take.
pub fn dropped_lines() -> Arc<AtomicU64> {
    stderr::DROPPED_LINES.clone()
}

/// Reports the error that ends the process.
pub fn fatal(error: &anyhow::Error) {
    let line = unfiltered("ERROR", "error", &format!("{error:#}")) + "\n";
    stderr::write_last(line.as_bytes());
}

/// Makes a line in the log's format, for what no filter may hide.
fn unfiltered(json_level: &str, text_level: &str, message: &str) -> String {
    if FORMAT.get() != Some(&Format::Json) {
        return format!("{text_level}: {}", clean(message));
    }
    let timestamp = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    serde_json::json!({"timestamp": timestamp, "level": json_level, "message": message}).to_string()
}

fn report_panic(panic: &PanicHookInfo) {
    let (thread, backtrace) = (std::thread::current(), Backtrace::capture());
    note!("thread '{}' {panic}", thread.name().unwrap_or("<unnamed>"));
    if backtrace.status() == BacktraceStatus::Captured {
        note!("{backtrace}");
    }
    stderr::flush(PANIC_PATIENCE);
}

/// tracing writes each event in one call.
struct Queued;

impl io::Write for Queued {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        stderr::write(event);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
