//! What a process gives to DataFusion: threads, memory, and a replica's tables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use allot_data::Scratch;
use allot_sql::internal::{Settings, Transport};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::builder::{OsStringValueParser, TypedValueParser};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::runtime::{Builder, Handle};

/// Planning recurses as deeply as the query nests.
const STACK_BYTES: usize = 16 << 20;
const LEAST_MEMORY: ByteSize = ByteSize::mib(1);

#[derive(clap::Args)]
pub struct Engine {
    /// A table of Parquet files: a folder, an s3://, gs:// or az:// URL, a file, a glob or @LIST. Repeat it for more
    #[arg(long = "table", value_name = "NAME=DIR_OR_URL", value_parser = OsStringValueParser::new().try_map(table))]
    pub tables: Vec<(String, OsString)>,

    /// Accepts a table of which this process has no file
    #[arg(long)]
    allow_empty: bool,

    /// Tells files apart by all their bytes, and not by their footers or ETags. Give it to all replicas or none
    #[arg(long)]
    hash_contents: bool,

    /// How many threads compute [default: one for each core]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    jobs: Option<u16>,

    /// The memory for joins, sorts, groups and partial results. More goes to TMPDIR, or fails the query [default: half of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
}

fn table(word: OsString) -> Result<(String, OsString)> {
    let mut halves =
        word.as_bytes().splitn(2, |&byte| byte == b'=').filter(|half| !half.is_empty());
    let (name, place) = halves.next().zip(halves.next()).context("it must read NAME=DIR_OR_URL")?;
    Ok((String::from_utf8(name.into())?, OsStr::from_bytes(place).into()))
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

impl Engine {
    pub fn jobs(&self) -> usize {
        self.jobs.map_or_else(cores, usize::from)
    }

    pub fn memory_bytes(&self) -> Result<usize> {
        let bytes = self.memory.map_or_else(half_of_machine, |memory| Ok(memory.as_u64()))?;
        ensure!(bytes >= LEAST_MEMORY.as_u64(), "--memory must be at least {LEAST_MEMORY}");
        Ok(bytes.try_into()?)
    }

    /// They live as long as the process.
    pub fn start_threads(&self) -> Result<Handle> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(self.jobs()).thread_stack_size(STACK_BYTES).thread_name("compute");
        Ok(Box::leak(Box::new(builder.enable_time().build()?)).handle().clone())
    }

    pub fn replica(
        &self,
        name: &str,
        transport: Transport,
        scratch: Scratch,
        compute: Handle,
    ) -> Result<Settings> {
        let mut tables = BTreeMap::new();
        for (name, place) in &self.tables {
            ensure!(
                tables.insert(name.clone(), place.clone()).is_none(),
                "table {name:?} is given twice"
            );
        }
        Ok(Settings {
            name: name.into(),
            tables,
            hashes_contents: self.hash_contents,
            allows_empty: self.allow_empty,
            jobs: self.jobs(),
            memory_bytes: self.memory_bytes()?,
            pace: Duration::ZERO,
            transport,
            scratch,
            compute,
        })
    }
}

fn half_of_machine() -> Result<u64> {
    let memory = MemoryRefreshKind::nothing().with_ram();
    let system = System::new_with_specifics(RefreshKind::nothing().with_memory(memory));
    let system = system.context("cannot tell the size of the memory. Give --memory")?;
    Ok(system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) / 2)
}
