//! A job whose tasks are runs of a COMMAND, and whose outputs are printed.

use std::cell::Cell;
use std::time::Duration;

use allot_client::{Client, ErrorKind, ExecutorOptions, Replica};
use allot_data::Location;
use allot_data::inputs::Inputs;
use allot_data::jobs::{Assignment, Files, Run, Runner, Worker};
use allot_terminal::progress::{Progress, failure_log};
use anyhow::{Result, ensure};
use tokio::sync::Mutex;

use super::printer::Printer;
use super::summary::Summary;
use super::{Args, dry_run};
use crate::exit::until_stopped;
use crate::options::{closing, with};
use crate::output::{clean, note};
use crate::work::command::Program;
use crate::work::open_files;
use crate::work::reader::Reader;
use crate::work::spec::Spec;

const LISTING_TICK: Duration = Duration::from_millis(100);

pub struct Job<'a> {
    pub args: &'a Args,
    pub run: Run,
    pub progress: Progress,
    /// Whether there is work to report on, that has not been reported.
    pub owes_summary: Cell<bool>,
    files: Files,
    reader: Reader,
    printer: Mutex<Printer>,
}

impl<'a> Job<'a> {
    pub async fn new(args: &'a Args, is_embedded: bool) -> Result<Self> {
        ensure!(!args.id.is_empty(), "the job's name is empty");
        ensure!(
            !is_embedded || args.replicas().see_all_inputs(),
            "each of several replicas needs a cluster to share. Name it with --endpoints"
        );
        let (program, files) = (Program::new(&args.command, true)?, args.files());
        let uses_store = files.lister.probe(&files.selection).await?
            || args.output_dir.as_ref().is_some_and(Location::is_remote);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let jobs = args.jobs.map_or(cores, |jobs| jobs.get().into());
        let jobs = open_files::make_room_for(jobs, uses_store);

        let options = ExecutorOptions::default().slots(jobs).threads_per_slot(1);
        let options =
            with(options, ExecutorOptions::task_timeout, args.task_timeout.map(Into::into));
        let warn = |part: &str, error: &str| {
            note!("warning: an attempt at {part:?} failed: {}", clean(error))
        };
        let mut worker = Worker::new(options, failure_log(warn))?;
        worker.downloads = !args.objects.no_download;
        worker.prepare(args.output_dir.as_ref().filter(|_| !args.dry_run)).await?;
        let run = Run {
            id: args.id.clone(),
            definition: args.definition(),
            keep_going: args.keep_going,
            attempts: args.attempts,
            replicas: args.replicas(),
            replica: args.replica_name(),
            output_dir: args.output_dir.clone(),
            // An embedded record is dropped with its folder, which works also if it is damaged.
            fresh: args.fresh && !is_embedded,
            is_alone: is_embedded,
            worker,
        };
        let (reader, progress) = (Reader { program: Some(program), pace: None }, Progress::live());
        let (owes_summary, printer) = Default::default();
        Ok(Self { args, run, progress, owes_summary, files, reader, printer })
    }

    pub async fn finish(&self, client: Client, inputs: Inputs) -> Result<()> {
        let work = async |client: &Client| {
            if self.args.dry_run {
                return dry_run::print(self, self.run.find(client).await?, &inputs).await;
            }
            let summary = Summary::new(self);
            summary.conclude(&self.run.until_the_end(client, inputs, self).await?)
        };
        closing(client, async |client| until_stopped(work(client)).await).await
    }
}

impl Runner for Job<'_> {
    async fn list(&self) -> Result<Inputs> {
        let mut listing = std::pin::pin!(self.files.list());
        let inputs = loop {
            self.progress.show_listing(self.files.lister.checksums.listed_bytes());
            if let Ok(listed) = tokio::time::timeout(LISTING_TICK, &mut listing).await {
                break listed?;
            }
        };
        self.progress.show_planning();
        if !self.args.dry_run
            && let Err(error) = self.files.remember().await
        {
            self.note(&format!("warning: {error:#}"));
        }
        if let Some(program) = &self.reader.program {
            program.check_paths(inputs.all().iter().map(|input| input.location()))?;
        }
        Ok(inputs)
    }

    async fn serve(&self, replica: &Replica, assignment: &Assignment<'_>) -> Result<()> {
        self.owes_summary.set(true);
        // The job's spec is the COMMAND itself, which has no use for it.
        let spec = Spec::new(assignment.scan.id(), b"")?;
        self.reader.serve(&self.run.worker, replica, assignment, &spec).await
    }

    /// Shows the progress and prints the outputs.
    async fn follow(
        &self,
        Assignment { scan, inputs, outputs, .. }: &Assignment<'_>,
        begun: allot_client::Progress,
    ) -> Result<()> {
        let (prints, mut printer) = (outputs.is_none(), self.printer.lock().await);
        self.progress.show(begun);
        let mut order = printer.begin(inputs, begun.tasks as usize);
        let mut commits = scan.commits_after(if prints { 0 } else { begun.committed_tasks });
        loop {
            match commits.next().await {
                Ok(Some(commit)) if prints => order.take(commit).await?,
                Ok(Some(_)) => {}
                Ok(None) => return order.finish().await,
                Err(error) if error.kind() == ErrorKind::ScanFailed => return order.finish().await,
                Err(error) => return Err(error.into()),
            }
            self.progress.show(commits.progress());
        }
    }

    fn note(&self, text: &str) {
        note!("{}", clean(text));
    }
}
