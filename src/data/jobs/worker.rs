//! The steps around each task, which are the same for a command and for a Python function.
//!
//! The [`Worker`] checks that the input is as it was listed, both before the work and after it, so
//! that no output of a changed file is committed. It also fetches a copy of an object, and prepares
//! the output. An error such as a full disk is a [`Fault`] of the worker, which stops instead of
//! failing task after task.

use std::sync::Arc;
use std::{fmt, io};

use allot_client::{Executor, ExecutorOptions, Job, Replica, Scan, Task, TaskReport};
use anyhow::Result;
use rustix::io::Errno;
use tokio::sync::mpsc;

use crate::inputs::{Input, Inputs, LocalCopy};
use crate::outputs::{Attempt, InputIds, Publisher, ScanOutputs};
use crate::{Location, Scratch};

/// Runs a replica's tasks, and publishes their outputs.
pub struct Worker {
    executor: Executor,
    /// It is told how each task ends.
    pub publisher: Publisher,
    scratch: Scratch,
    /// Whether a task gets a copy of an object, and not only its URL.
    pub downloads: bool,
}

/// What the tasks of one scan are read from and written to.
pub struct Assignment<'a> {
    /// The scan.
    pub scan: &'a Scan,
    /// Those that this process has announced.
    pub inputs: &'a Inputs,
    /// None if outputs ride in their commits.
    pub outputs: Option<&'a ScanOutputs>,
    input_ids: Arc<InputIds>,
}

/// A task that is ready to be read.
pub struct Opened {
    /// None for a part that is no input.
    pub input: Option<Arc<Input>>,
    /// That of an input that is an object.
    pub copy: Option<LocalCopy>,
    /// None if the output rides in the commit.
    pub attempt: Option<Attempt>,
}

/// The context of an error that is the worker's, and not its task's. The worker then stops, and the
/// task is charged nothing.
#[derive(Debug)]
pub struct Fault(pub String);

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn is_fault(error: &anyhow::Error) -> bool {
    let mut codes =
        error.chain().filter_map(|cause| Errno::from_io_error(cause.downcast_ref::<io::Error>()?));
    let shortages = [Errno::NOSPC, Errno::DQUOT, Errno::ROFS, Errno::MFILE, Errno::NFILE];
    error.is::<Fault>() || codes.any(|code| shortages.contains(&code))
}

impl<'a> Assignment<'a> {
    /// No output will replace one of these inputs.
    pub fn new(scan: &'a Scan, inputs: &'a Inputs, outputs: Option<&'a ScanOutputs>) -> Self {
        let guarded = inputs.all().iter().filter(|_| outputs.is_some());
        let input_ids = Arc::new(guarded.filter_map(|input| input.id()).collect());
        Self { scan, inputs, outputs, input_ids }
    }
}

impl Worker {
    /// `log` is told how each task ends, and must not block.
    pub fn new(
        options: ExecutorOptions,
        log: impl Fn(TaskReport) + Send + Sync + 'static,
    ) -> Result<Self> {
        let publisher = Publisher::default();
        let concluding = publisher.clone();
        let executor = Executor::new(options.on_report(move |report| {
            concluding.conclude(&report);
            log(report);
        }))?;
        Ok(Self { executor, publisher, scratch: Scratch::default(), downloads: true })
    }

    /// Fails unless outputs can be written there.
    pub async fn prepare(&self, output_dir: Option<&Location>) -> Result<()> {
        let Some(dir) = output_dir else { return Ok(()) };
        self.publisher.prepare(dir).await
    }

    /// Those of the scan, if there is a folder for them.
    pub async fn outputs(
        &self,
        scan: &Scan,
        dir: Option<&Location>,
    ) -> Result<Option<ScanOutputs>> {
        let Some(dir) = dir else { return Ok(None) };
        self.publisher.outputs(scan, dir).await.map(Some)
    }

    /// Succeeds when the scan is done. After a [`Fault`], drop the replica, which gives its tasks back.
    pub async fn serve(
        &self,
        replica: &Replica,
        read: impl AsyncFn(&Job) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let (report_fault, mut faults) = mpsc::channel(1);
        let read = async |job: Job| match read(&job).await {
            Err(error) if is_fault(&error) => {
                let context = Fault(format!("this worker has to stop, at {:?}", job.task().part()));
                _ = report_fault.try_send(error.context(context));
                std::future::pending().await
            }
            result => result,
        };
        tokio::select! {
            served = self.executor.serve(replica, &read) => Ok(served?),
            Some(fault) = faults.recv() => Err(fault),
        }
    }

    /// Fails unless the task would find its input as it was listed.
    pub async fn open(&self, task: &Task, assignment: &Assignment<'_>) -> Result<Opened> {
        let attempt = match assignment.outputs {
            Some(outputs) => Some(outputs.attempt(task, assignment.input_ids.clone()).await?),
            None => None,
        };
        let (input, mut copy) = (assignment.inputs.get(task.part()).cloned(), None);
        if let Some(input) = &input {
            if self.downloads {
                copy = input.download(task.marks(), &self.scratch).await?;
            }
            if copy.is_none() {
                input.check().await?;
            }
        }
        Ok(Opened { input, copy, attempt })
    }
}

impl Opened {
    /// Returns what to commit: the attempt's receipt, or else `output`. Fails if the input has changed.
    pub async fn close(self, output: Vec<u8>) -> Result<Vec<u8>> {
        if let Some(input) = &self.input {
            input.check().await?;
        }
        match self.attempt {
            Some(attempt) => attempt.seal().await,
            None => Ok(output),
        }
    }
}
