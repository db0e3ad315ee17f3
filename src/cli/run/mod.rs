//! `allot run`: starts or resumes a job over files, works on it, and waits for its end.
//!
//! A job is a line of scans with one id, whose spec has the COMMAND. `opening` finds the scan to work
//! on, and `round` takes part in it. One `run` has several rounds if the scan is resumed under it.

mod definition;
mod dry_run;
mod embedded;
mod opening;
mod printer;
mod progress;
mod round;
mod summary;

use std::ffi::OsString;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::sync::Arc;

use allot_client::{Client, ExecutorOptions};
use allot_data::inputs::{Checksums, Format, Hashing, Inputs, Lister, Selection};
use allot_data::{Location, outputs};
use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::options::{Access, Lease, closing, with};
use crate::output::{clean, note};
use crate::signals;
use crate::work::command::Program;
use crate::work::objects::{ObjectFlags, PathOrUrl};
use crate::work::worker::Worker;
use crate::work::{above_zero, fault};
pub use definition::is_a_job;
use progress::Progress;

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

/// What stays the same through all rounds.
struct Job<'a> {
    args: &'a Args,
    is_embedded: bool,
    replica: String,
    worker: Worker,
    lister: Lister,
    progress: Progress,
}

pub async fn run(access: &Access, args: Args) -> Result<()> {
    let job = Job::new(&args, !access.has_endpoints()).await?;
    let inputs = signals::until_stopped(job.list()).await?;
    if !job.is_embedded {
        job.finish(args.lease.connect(access).await?, inputs).await
    } else if args.dry_run && !embedded::has_record(&args.job_dir()) {
        dry_run::print(&job, None, &inputs).await
    } else {
        embedded::with_client(&args, async |client| job.finish(client, inputs).await).await
    }
}

impl Args {
    /// Each job has a folder of its own, so that jobs run side by side and one can be dropped alone.
    fn job_dir(&self) -> PathBuf {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        match self.id.len() <= 100 && !self.id.starts_with('.') && self.id.bytes().all(is_plain) {
            true => self.state.join(&self.id),
            false => self.state.join(format!("~{:032x}", xxh3_128(self.id.as_bytes()))),
        }
    }

    fn selection(&self) -> Selection {
        self.dir.clone().map_or_else(|| Selection::Files(self.files.clone()), Selection::Dir)
    }

    fn reads_parquet(&self) -> bool {
        self.dir.is_some() || self.task_marks.is_some()
    }

    fn lister(&self) -> Lister {
        let mut lister = Lister::new(match self.reads_parquet() {
            true => Format::Parquet { sum_column: None, hides_extension: false },
            false => Format::Any,
        });
        // An edited value may leave a footer as it was.
        lister.hashing = self.objects.hashing(Hashing::Files);
        lister.checksums = Arc::new(Checksums::load(&self.job_dir().join("checksums")));
        (lister.allow_empty, lister.output_dir) = (self.allow_empty, self.output_dir.clone());
        lister.state_dirs = vec![self.state.clone(), self.job_dir()];
        lister
    }

    /// Whether every machine is taken to have every input.
    fn sees_all_files(&self) -> bool {
        self.replicas.get() == 1 && self.replica_names.len() <= 1
    }

    /// Where replicas are counted, one that restarts must not count twice. Elsewhere two in one
    /// folder must not replace each other.
    fn replica_name(&self) -> String {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let suffix = match self.sees_all_files() {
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

impl<'a> Job<'a> {
    async fn new(args: &'a Args, is_embedded: bool) -> Result<Self> {
        ensure!(!args.id.is_empty(), "the job's name is empty");
        ensure!(
            !is_embedded || args.sees_all_files(),
            "each of several replicas needs a cluster to share. Name it with --endpoints"
        );
        let (program, lister) = (Program::new(&args.command, true)?, args.lister());
        let uses_store = lister.probe(&args.selection()).await?
            || args.output_dir.as_ref().is_some_and(Location::is_remote);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let jobs =
            fault::make_room_for(args.jobs.map_or(cores, |jobs| jobs.get().into()), uses_store);

        let options = ExecutorOptions::default().slots(jobs).threads_per_slot(1);
        let options =
            with(options, ExecutorOptions::task_timeout, args.task_timeout.map(Into::into));
        let progress = Progress::new();
        let mut worker = Worker::new(Some(program), options, progress.failure_log())?;
        worker.downloads = !args.objects.no_download;
        worker.prepare(args.output_dir.as_ref().filter(|_| !args.dry_run)).await?;
        Ok(Self { args, is_embedded, replica: args.replica_name(), worker, lister, progress })
    }

    async fn list(&self) -> Result<Inputs> {
        let (args, checksums) = (self.args, self.lister.checksums.clone());
        let selection = args.selection();
        let inputs = self.progress.while_listing(&checksums, self.lister.list(&selection)).await?;
        if !args.dry_run {
            let path = args.job_dir().join("checksums");
            let save =
                move || checksums.save(&path).with_context(|| format!("cannot write {path:?}"));
            if let Err(error) = tokio::task::spawn_blocking(save).await? {
                note!(
                    "warning: the next run has to read all inputs again: {}",
                    clean(&format!("{error:#}"))
                );
            }
        }
        let mut published = inputs.all().iter().filter(|_| args.output_dir.is_some());
        published.try_for_each(|input| outputs::check_name(input.name()))?;
        if let Some(program) = &self.worker.program {
            program.check_paths(inputs.all().iter().map(|input| input.location()))?;
        }
        Ok(inputs)
    }

    async fn finish(&self, client: Client, inputs: Inputs) -> Result<()> {
        let work = async |client: &Client| match self.args.dry_run {
            true => dry_run::print(self, opening::find(client, self.args).await?, &inputs).await,
            false => round::until_the_end(self, client, inputs).await,
        };
        closing(client, async |client| signals::until_stopped(work(client)).await).await
    }
}
