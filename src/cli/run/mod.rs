//! `allot run`: starts or resumes a job over files, works on it, and waits for its end.

mod dry_run;
pub mod embedded;
mod job;
mod printer;
mod summary;

use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use allot_data::Location;
use allot_data::inputs::{Hashing, Selection};
use allot_data::jobs::{self, Definition, Files, Replicas, Runner};
use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::exit::until_stopped;
use crate::options::{Access, Lease};
use crate::work::above_zero;
use crate::work::objects::{ObjectFlags, PathOrUrl};
use job::Job;

pub const HELP: &str = "\
Run it again to go on: only what is new, changed or unfinished is done. Run it on more machines, with
--endpoints, to go faster. It exits with 0 only when every input is done.

COMMAND runs without a shell. `{}` in its words stands for the input's path, which is also in
ALLOT_PATH. With no `{}`, an input of --files is its standard input. --files, --dir and --output-dir
also take s3://, gs:// and az:// URLs, and COMMAND then gets a local copy of each object.

Examples:
  allot run nightly --files 'in/**/*.jsonl.gz' --output-dir out --keep-going -- ./clean {}
  allot run nightly --files 's3://logs/in/*.gz' --output-dir s3://logs/out -- ./clean {}
  allot run sizes --files 'logs/*.txt' -- wc -l {}";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("origin").required(true))]
pub struct Args {
    /// The job's name, by which a later run finds it
    id: String,

    /// The inputs, each named by its path below the glob's fixed start. Put each glob in quotes.
    /// @LIST stands for the files in a list, which has a path or URL on each line
    #[arg(long, value_name = "GLOB", num_args = 1.., group = "origin")]
    files: Vec<OsString>,

    /// Takes the Parquet files in this folder and below instead
    #[arg(long, group = "origin", value_parser = PathOrUrl)]
    dir: Option<Location>,

    /// Makes each input's output the file DIR/NAME. It is COMMAND's standard output, or the file that
    /// it wrote at ALLOT_OUTPUT [default: prints the outputs, in the order of the names]
    #[arg(long, value_name = "DIR", value_parser = PathOrUrl)]
    output_dir: Option<Location>,

    /// Keeps the checksums of the inputs here, and with no --endpoints also the record of the job
    #[arg(long, value_name = "DIR", default_value = ".allot")]
    state: PathBuf,

    /// COMMANDs to run at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroU16>,

    /// Goes on with the other inputs when one has used up its attempts
    #[arg(long)]
    keep_going: bool,

    /// How often COMMAND may fail for one input
    #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=1000))]
    attempts: u32,

    /// Kills a COMMAND that has run for this long, which counts as a failure [default: none]
    #[arg(long, value_name = "TIME", value_parser = above_zero::<humantime::Duration>)]
    task_timeout: Option<humantime::Duration>,

    /// Prints the inputs that would be done, and why, and does nothing
    #[arg(long)]
    dry_run: bool,

    /// Drops the job's record first, so that every input is done again
    #[arg(long)]
    fresh: bool,

    /// Takes the inputs for Parquet files, and cuts each into tasks of this many row groups, from
    /// ALLOT_BEGIN to before ALLOT_END
    #[arg(long, value_name = "N")]
    task_marks: Option<NonZeroU64>,

    /// For machines that hold different files: waits for this many, and does the files of them all
    #[arg(long, value_name = "N", default_value = "1")]
    replicas: NonZeroU32,

    /// Waits for these instead, so that a machine that comes back under a new name stands in for none
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        conflicts_with = "replicas",
        requires = "replica"
    )]
    replica_names: Vec<String>,

    /// This process's name in the job [default: one made from the host's name]
    #[arg(long, value_name = "NAME")]
    replica: Option<String>,

    /// Goes on also if there is no input
    #[arg(long)]
    allow_empty: bool,

    #[command(flatten)]
    objects: ObjectFlags,

    #[command(flatten)]
    lease: Lease,

    /// What to run for each input
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(access: &Access, args: Args) -> Result<()> {
    let job = Job::new(&args, !access.has_endpoints()).await?;
    let inputs = until_stopped(job.list()).await?;
    if !job.run.is_alone {
        job.finish(args.lease.connect(access).await?, inputs).await
    } else if args.dry_run && !embedded::has_record(&args.job_dir()) {
        dry_run::print(&job, None, &inputs).await
    } else {
        embedded::with_client(&args, async |client| job.finish(client, inputs).await).await
    }
}

impl Args {
    fn job_dir(&self) -> PathBuf {
        jobs::folder(&self.state, &self.id)
    }

    fn selection(&self) -> Selection {
        self.dir.clone().map_or_else(|| Selection::Files(self.files.clone()), Selection::Dir)
    }

    fn definition(&self) -> Definition {
        let text =
            |word: &OsString| word.to_str().map_or_else(|| format!("{word:?}"), String::from);
        Definition {
            command: self.command.iter().map(text).collect(),
            function: None,
            has_output_dir: self.output_dir.is_some(),
            reads_parquet: self.dir.is_some() || self.task_marks.is_some(),
            task_marks: self.task_marks.map(u64::from),
        }
    }

    fn files(&self) -> Files {
        let (definition, output_dir) = (self.definition(), self.output_dir.clone());
        let mut files =
            Files::new(self.selection(), &definition, output_dir, &self.state, &self.id);
        files.lister.hashing = self.objects.hashing(Hashing::Files);
        files.lister.allow_empty = self.allow_empty;
        files
    }

    fn replicas(&self) -> Replicas {
        match &self.replica_names[..] {
            [] => Replicas::Count(self.replicas.get()),
            names => Replicas::Named(names.iter().map(|name| name.trim().into()).collect()),
        }
    }

    /// Where replicas are counted, one that restarts must not count twice. Elsewhere two in one
    /// folder must not replace each other.
    fn replica_name(&self) -> String {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let suffix = match self.replicas().see_all_inputs() {
            true => fastrand::u32(..),
            false => {
                let starts = self.selection().starts().unwrap_or_default();
                let place = String::from_iter(starts.iter().map(|start| format!("{start}\0")));
                xxh3_64(place.as_bytes()) as u32
            }
        };
        self.replica.clone().unwrap_or(format!("{host}-{suffix:08x}"))
    }
}
