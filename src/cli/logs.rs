//! Logs, on standard error.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing_subscriber::EnvFilter;

use crate::output::{clean, note};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

pub fn start(format: Format) {
    // openraft logs each missed heartbeat. The server reports what matters of that itself.
    let filter =
        EnvFilter::try_from_env("ALLOT_LOG").unwrap_or_else(|_| "info,openraft=off".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    match FORMAT.get_or_init(|| format) {
        Format::Text => logs.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init(),
        Format::Json => logs.with_writer(io::stderr).json().flatten_event(true).init(),
    }
}

/// Reports the error that ends the process, whatever the filter.
pub fn fatal(error: &anyhow::Error) {
    let message = format!("{error:#}");
    if FORMAT.get() == Some(&Format::Json) {
        let timestamp = humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
        note!(
            "{}",
            serde_json::json!({"timestamp": timestamp, "level": "ERROR", "message": message})
        );
    } else {
        note!("error: {}", clean(&message));
    }
}
