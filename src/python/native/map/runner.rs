//! A job whose tasks are calls of a Python function, and whose commits are yielded.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Mutex;

use allot_client::{
    Client, Commit, ErrorKind, ExecutorOptions, Job, Progress, Replica, Scan, ScanReport, ScanState,
};
use allot_data::Location;
use allot_data::inputs::{Hashing, Input, Inputs, Selection};
use allot_data::jobs::{Assignment, Definition, Files, Replicas, Run, Runner, Worker};
use allot_data::outputs::check_name;
use allot_terminal::progress::failure_log;
use anyhow::{Result, bail, ensure};
use futures::{TryStreamExt, stream};
use pyo3::prelude::*;
use tokio::sync::mpsc;

use super::Stage;
use super::delivered::Delivered;
use super::desk::{Answer, Desk, NEGLECT, Request};
use crate::process::{lock, note};

/// How many outputs are seen to at once, before their results are yielded.
const PUBLISHED_AT_ONCE: usize = 32;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    id: String,
    function: String,
    /// Globs and lists. None if the inputs are keys.
    files: Option<Vec<OsString>>,
    /// Each with whether it is a number.
    keys: Vec<(String, bool)>,
    row_groups: Option<u64>,
    allow_empty: bool,
    hash_contents: bool,
    output_dir: Option<OsString>,
    state: PathBuf,
    pub jobs: usize,
    keep_going: bool,
    attempts: u32,
    fresh: bool,
    #[pyo3(from_py_with = crate::arguments::replicas)]
    replicas: Replicas,
    replica: String,
}

/// The input, the commit's bytes, the replica that made it, and whether an earlier run did.
pub type Committed = (super::desk::Described, Vec<u8>, String, bool);

struct Function<'a> {
    run: Run,
    files: Option<Files>,
    /// What relative globs start from.
    working_dir: Option<PathBuf>,
    keys: Vec<(String, bool)>,
    desk: &'a Desk,
    stage: &'a Mutex<Stage>,
    results: &'a mpsc::Sender<Committed>,
    delivered: RefCell<Delivered>,
}

/// If the report says that the job is done, all its results have been sent, each once.
pub async fn run(
    client: &Client,
    settings: Settings,
    desk: &Desk,
    stage: &Mutex<Stage>,
    results: &mpsc::Sender<Committed>,
) -> Result<ScanReport> {
    let Settings { id, keys, row_groups, keep_going, attempts, fresh, replicas, replica, .. } =
        settings;
    let output_dir = settings.output_dir.map(Location::parse).transpose()?;
    let definition = Definition {
        function: Some(settings.function),
        has_output_dir: output_dir.is_some(),
        reads_parquet: row_groups.is_some(),
        task_marks: row_groups,
        ..Default::default()
    };
    let mut files = settings.files.map(|words| {
        Files::new(Selection::Files(words), &definition, output_dir.clone(), &settings.state, &id)
    });
    if let Some(Files { lister, selection, .. }) = &mut files {
        lister.allow_empty = settings.allow_empty;
        if settings.hash_contents {
            lister.hashing = Hashing::All;
        }
        lister.probe(selection).await?;
    }
    let warn = |part: &str, error: &str| {
        note(&format!(
            "an attempt at {part:?} failed: {}",
            error.lines().last().unwrap_or_default()
        ))
    };
    let options = ExecutorOptions::default().slots(settings.jobs).threads_per_slot(1);
    let worker = Worker::new(options, failure_log(warn))?;
    worker.prepare(output_dir.as_ref()).await?;
    let is_alone = false;
    let run = Run {
        id,
        definition,
        keep_going,
        attempts,
        replicas,
        replica,
        output_dir,
        fresh,
        is_alone,
        worker,
    };
    let working_dir = std::env::current_dir().ok();
    let function = Function {
        run,
        files,
        working_dir,
        keys,
        desk,
        stage,
        results,
        delivered: RefCell::default(),
    };
    let report = function.run.until_the_end(client, function.list().await?, &function).await?;
    if report.summary.state == ScanState::Done {
        function.delivered.borrow().check_whole()?;
    }
    Ok(report)
}

impl Function<'_> {
    async fn call(&self, job: &Job, assignment: &Assignment<'_>) -> Result<Vec<u8>> {
        let (task, marks) = (job.task(), job.task().marks());
        let mut opened = self.run.worker.open(task, assignment).await?;
        let Some(input) = &opened.input else { bail!("the part is no input") };
        let described =
            (task.part().into(), input.checksum(), place(input), marks.start, marks.end);
        let path = opened.copy.as_ref().map(|copy| copy.path().into()).or_else(|| input.path());
        let output = opened.attempt.as_ref().map(|attempt| attempt.path());
        let (request, answer) = Request::new(described, path, output, task.token());
        self.desk.put(request);
        let (content, remark) = match answer.await {
            Ok(Answer::Returned { content, remark }) => (content, remark),
            Ok(Answer::Raised(traceback)) => bail!(traceback),
            // As on Ctrl-C, which is no failure of the task.
            Err(_) => std::future::pending().await,
        };
        if let Some(attempt) = &mut opened.attempt {
            attempt.remark = remark;
            attempt.copy(&content[..]).await?;
        }
        opened.close(content).await
    }

    /// Returns once a task waits for a caller that is away, and others could do it. With no others it
    /// stays here, since a scan in which nobody holds a task would stall.
    async fn until_in_the_way(&self, scan: &Scan) {
        loop {
            let token = self.desk.until_neglected().await;
            let others_wait = self.run.others_are_at_work(scan).await.unwrap_or(false);
            if others_wait && self.desk.waiting_token() == Some(token) {
                return;
            }
        }
    }
}

impl Runner for Function<'_> {
    async fn list(&self) -> Result<Inputs> {
        let Some(files) = &self.files else {
            let mut published = self.keys.iter().filter(|_| self.run.output_dir.is_some());
            published.try_for_each(|(name, _)| check_name(name))?;
            let kind = |is_number| if is_number { "int" } else { "str" };
            return Inputs::of_keys(self.keys.iter().map(|(name, it)| (name.clone(), kind(*it))));
        };
        ensure!(
            std::env::current_dir().ok() == self.working_dir,
            "the inputs have to be listed again, but the working folder has changed. Run it again"
        );
        *lock(self.stage) = Stage::Listing(files.lister.checksums.clone());
        let inputs = files.list().await?;
        *lock(self.stage) = Stage::Planning;
        if let Err(error) = files.remember().await {
            note(&format!("{error:#}"));
        }
        Ok(inputs)
    }

    async fn serve(&self, replica: &Replica, assignment: &Assignment<'_>) -> Result<()> {
        loop {
            let serving =
                self.run.worker.serve(replica, async |job| self.call(job, assignment).await);
            // To stop serving gives the task back.
            tokio::select! {
                served = serving => return served,
                () = self.until_in_the_way(assignment.scan) => {}
            }
            tokio::select! {
                () = self.desk.until_attended() => {}
                () = until_nothing_is_held(assignment.scan) => {}
            }
        }
    }

    async fn follow(&self, assignment: &Assignment<'_>, begun: Progress) -> Result<()> {
        let Assignment { scan, inputs, outputs, .. } = *assignment;
        let sees_all = self.run.replicas.see_all_inputs();
        let marks_due = sees_all.then(|| inputs.all().iter().map(|input| input.marks()).sum());
        self.delivered.borrow_mut().begin_scan(marks_due);
        *lock(self.stage) = Stage::Running(begun);

        let commits = stream::try_unfold(scan.commits(), async |mut commits| {
            let next = commits.next().await;
            *lock(self.stage) = Stage::Running(commits.progress());
            match next {
                Err(error) if error.kind() == ErrorKind::ScanFailed => Ok(None),
                next => anyhow::Ok(next?.map(|commit| (commit, commits))),
            }
        });
        // Another process may have inputs that this one has not asked for.
        let is_asked_for =
            |commit: &Commit| !sees_all || inputs.get(&commit.tasks[0].part).is_some();
        let publish = async |commit: Commit| match outputs {
            Some(outputs) => outputs.publish(&commit).await.map(|()| commit),
            None => Ok(commit),
        };
        let wanted = commits.try_filter(|commit| std::future::ready(is_asked_for(commit)));
        let mut published = pin!(wanted.map_ok(publish).try_buffered(PUBLISHED_AT_ONCE));
        while let Some(commit) = published.try_next().await? {
            if self.delivered.borrow_mut().is_new(&commit, outputs.is_some())? {
                let Commit { mut tasks, output, replica, inherited, checksum, .. } = commit;
                let (task, checksum) = (tasks.swap_remove(0), checksum.unwrap_or_default());
                let place = inputs.get(&task.part).and_then(|input| place(input));
                let input = (task.part, checksum, place, task.begin, task.end);
                self.results.send((input, output, replica, inherited)).await?;
            }
        }
        Ok(())
    }

    fn note(&self, text: &str) {
        note(text.trim_start_matches("warning: "));
    }
}

/// The others may have left since, or be away too.
async fn until_nothing_is_held(scan: &Scan) {
    loop {
        tokio::time::sleep(NEGLECT).await;
        if scan.report().await.is_ok_and(|report| report.summary.progress.held_tasks == 0) {
            return;
        }
    }
}

/// A file's path, or an object's URL.
fn place(input: &Input) -> Option<OsString> {
    match input.location() {
        Location::Remote(url) => Some(url.to_string().into()),
        Location::Local(_) => input.path().map(Into::into),
    }
}
