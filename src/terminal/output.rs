//! Printing. Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use rustix::process::Signal;
use same_file::Handle;
use serde::Serialize;

use crate::exit::Exit;
use crate::stderr;

/// As on a terminal, or after `2>&1`.
static STREAMS_ARE_ONE: LazyLock<bool> =
    LazyLock::new(|| Handle::stdout().ok() == Handle::stderr().ok());

/// A result waits for earlier notes only until their reader has taken nothing for this long.
const NOTES_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Prints JSON
    #[arg(long)]
    pub json: bool,
}

/// Like `eprintln!`, but it neither waits for standard error nor panics if that is closed.
#[macro_export]
macro_rules! note {
    ($($arguments:tt)*) => {
        $crate::stderr::write(format!("{}\n", format_args!($($arguments)*)).as_bytes())
    };
}
pub use note;

/// Prints a line of the result, and flushes it.
pub fn line(text: impl Display) -> Result<()> {
    print(|stdout| writeln!(stdout, "{text}"))
}

pub fn print(write: impl FnOnce(&mut io::StdoutLock) -> io::Result<()>) -> Result<()> {
    // Earlier notes come first. On one stream, whatever holds them up would hold up this line too.
    stderr::flush(if *STREAMS_ARE_ONE { Duration::MAX } else { NOTES_PATIENCE });
    let mut stdout = io::stdout().lock();
    let is_terminal = stdout.is_terminal();
    let write = || write(&mut stdout).and_then(|()| stdout.flush());
    match if is_terminal { stderr::beside_bar(write) } else { write() } {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(Exit::by(Signal::PIPE).into())
        }
        written => written.context("cannot write the output"),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value)?)
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| clean(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    line(table.trim_fmt())
}

/// A time in words, to the whole second.
pub fn seconds(ms: u64) -> String {
    humantime::format_duration(Duration::from_secs(ms / 1000)).to_string()
}

/// Escapes control characters, so that users' text stays on its line and cannot drive the terminal.
pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => cleaned.extend(character.escape_default()),
            false => cleaned.push(character),
        }
    }
    cleaned
}
