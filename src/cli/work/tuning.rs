//! The flags that say how a worker claims tasks and runs them.

use std::fmt::Display;
use std::num::NonZeroU16;
use std::str::FromStr;

use allot_client::{ExecutorOptions, Names, ReplicaOptions};
use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;

use super::open_files;
use crate::options::with;

#[derive(clap::Args)]
#[command(next_help_heading = "Tuning")]
pub struct Tuning {
    /// Tasks to run at once [default: 1 with a COMMAND, otherwise one for each core, or 128
    /// for objects]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroU16>,

    /// Row groups of one task to read at once [default: 8]
    #[arg(long, value_name = "N", conflicts_with = "command")]
    threads: Option<NonZeroU16>,

    /// Fails a task that has run for this long, and kills its COMMAND [default: none]
    #[arg(long, value_name = "TIME", value_parser = above_zero::<humantime::Duration>)]
    task_timeout: Option<humantime::Duration>,

    /// When idle, races slow, frozen or dead replicas for their tasks. COMMAND may then run twice at
    /// once, and the loser is killed [always on without a COMMAND]
    #[arg(long)]
    backups: bool,

    /// How long to stay idle before backing up a task that another is reading [default: the median
    /// time of this worker's tasks]
    #[arg(long, value_name = "TIME")]
    backup_delay: Option<humantime::Duration>,

    /// The most data that one claim asks for [default: 1GiB. With a COMMAND, and without this flag
    /// or the next two, a worker claims only the tasks that it is about to start]
    #[arg(long, value_name = "SIZE", value_parser = above_zero::<ByteSize>)]
    byte_budget: Option<ByteSize>,

    /// Asks for the whole budget also near the end of the scan
    #[arg(long)]
    no_shrink_budget: bool,

    /// Takes a scan of at most this size in one claim; 0 turns that off [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    short_scan: Option<ByteSize>,

    /// Claims only when a job is idle
    #[arg(long)]
    no_prefetch: bool,
}

impl Tuning {
    pub fn check(&self, has_command: bool) -> Result<()> {
        let is_idle_flag = self.backup_delay.is_some() && has_command && !self.backups;
        ensure!(
            !is_idle_flag,
            "--backup-delay would do nothing: with a COMMAND it needs --backups"
        );
        Ok(())
    }

    pub fn replica(&self, name: &str, names: Names, has_command: bool) -> ReplicaOptions {
        // A COMMAND's cost need not follow its bytes.
        let goes_by_bytes =
            self.byte_budget.is_some() || self.short_scan.is_some() || self.no_shrink_budget;
        let options = ReplicaOptions::new(name, names)
            .just_in_time(has_command && !goes_by_bytes)
            .backups(self.backups || !has_command)
            .shrink_budget(!self.no_shrink_budget)
            .prefetch(!self.no_prefetch);
        let options =
            with(options, ReplicaOptions::backup_delay, self.backup_delay.map(Into::into));
        let options =
            with(options, ReplicaOptions::byte_budget, self.byte_budget.map(|size| size.0));
        with(options, ReplicaOptions::short_scan_bytes, self.short_scan.map(|size| size.0))
    }

    pub fn executor(&self, has_command: bool, uses_store: bool) -> ExecutorOptions {
        let count = |count: NonZeroU16| count.get().into();
        let jobs = match self.jobs.map(count) {
            jobs if has_command => Some(open_files::make_room_for(jobs.unwrap_or(1), uses_store)),
            // A task on an object spends most of its time waiting for the store.
            None if uses_store => Some(allot_data::REQUESTS_AT_ONCE),
            jobs => jobs,
        };
        let threads = self.threads.map(count).or(has_command.then_some(1));
        let options = with(ExecutorOptions::default(), ExecutorOptions::slots, jobs);
        let options = with(options, ExecutorOptions::threads_per_slot, threads);
        with(options, ExecutorOptions::task_timeout, self.task_timeout.map(Into::into))
    }
}

/// Some programs take 0 for no limit. Here it would let nothing through.
pub fn above_zero<T: FromStr<Err: Display> + Default + PartialEq>(text: &str) -> Result<T> {
    let value = text.parse().map_err(|error| anyhow!("{error}"))?;
    ensure!(value != T::default(), "it must be above 0. For the default, leave the flag out");
    Ok(value)
}
