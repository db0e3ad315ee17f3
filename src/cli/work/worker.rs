//! Runs a replica's tasks, for `work` and for `run`.

use std::sync::Arc;
use std::time::Duration;

use allot_client::{Executor, ExecutorOptions, Job, Replica, Scan, TaskReport};
use allot_data::inputs::{Input, Inputs, LocalCopy};
use allot_data::outputs::{InputIds, Publisher, ScanOutputs};
use allot_data::{Location, Scratch, parquet};
use anyhow::{Context, Result};
use tokio::sync::mpsc;

use super::command::{Call, Program};
use super::fault::{self, Fault};
use super::spec::Spec;

pub struct Worker {
    executor: Executor,
    pub publisher: Publisher,
    scratch: Scratch,
    /// None for the built-in Parquet reader.
    pub program: Option<Program>,
    /// A pause before each task.
    pub pace: Option<Duration>,
    /// Whether COMMAND gets a copy of an object, and not its URL.
    pub downloads: bool,
}

/// What the tasks of one scan are read with.
pub struct Assignment<'a> {
    inputs: &'a Inputs,
    spec: &'a Spec,
    outputs: Option<(&'a ScanOutputs, Arc<InputIds>)>,
}

impl<'a> Assignment<'a> {
    pub fn new(inputs: &'a Inputs, spec: &'a Spec, outputs: Option<&'a ScanOutputs>) -> Self {
        let ids = || Arc::new(inputs.all().iter().filter_map(|input| input.id()).collect());
        Self { inputs, spec, outputs: outputs.map(|outputs| (outputs, ids())) }
    }
}

impl Worker {
    pub fn new(
        program: Option<Program>,
        options: ExecutorOptions,
        log: impl Fn(TaskReport) + Send + Sync + 'static,
    ) -> Result<Self> {
        let publisher = Publisher::default();
        let concluding = publisher.clone();
        let executor = Executor::new(options.on_report(move |report| {
            concluding.conclude(&report);
            log(report);
        }))?;
        Ok(Self {
            executor,
            publisher,
            scratch: Scratch::default(),
            program,
            pace: None,
            downloads: true,
        })
    }

    /// Fails unless outputs can be written there.
    pub async fn prepare(&self, output_dir: Option<&Location>) -> Result<()> {
        let Some(dir) = output_dir else { return Ok(()) };
        self.publisher.prepare(dir).await
    }

    pub async fn outputs(
        &self,
        scan: &Scan,
        dir: Option<&Location>,
    ) -> Result<Option<ScanOutputs>> {
        let Some(dir) = dir else { return Ok(None) };
        self.publisher.outputs(scan, dir).await.map(Some)
    }

    /// Succeeds when the scan is done. After an error of the worker's own, drop the replica, which
    /// gives its tasks back.
    pub async fn serve(&self, replica: &Replica, assignment: &Assignment<'_>) -> Result<()> {
        let (report_fault, mut faults) = mpsc::channel(1);
        let read = async |job: Job| match self.read(&job, assignment).await {
            Err(error) if fault::is_workers(&error) => {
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

    async fn read(&self, job: &Job, assignment: &Assignment<'_>) -> Result<Vec<u8>> {
        if let Some(pace) = self.pace {
            tokio::time::sleep(pace).await;
        }
        let (task, input) = (job.task(), assignment.inputs.get(job.task().part()));
        let Some(program) = &self.program else {
            let totals = parquet::read_task(job, input.context("the part is no Parquet file")?);
            return Ok(totals.await?.to_json().into_bytes());
        };
        let mut attempt = match &assignment.outputs {
            Some((outputs, ids)) => Some(outputs.attempt(task, ids.clone()).await?),
            None => None,
        };
        let copy = match input {
            Some(input) => self.open(input, job).await?,
            None => None,
        };
        let call = Call {
            task,
            spec: assignment.spec,
            input: input.map(|input| input.location()),
            copy: copy.as_ref().map(LocalCopy::path),
            is_whole_file: input.is_some_and(|input| !input.has_row_groups()),
        };
        let output = program.run(call, attempt.as_mut()).await?;
        if let Some(input) = input {
            input.check().await?;
        }
        match attempt {
            Some(attempt) => attempt.seal().await,
            None => Ok(output),
        }
    }

    /// Fails unless COMMAND would find the input as it was listed.
    async fn open(&self, input: &Arc<Input>, job: &Job) -> Result<Option<LocalCopy>> {
        if self.downloads
            && let Some(copy) = input.download(job.task().marks(), &self.scratch).await?
        {
            return Ok(Some(copy));
        }
        input.check().await.map(|()| None)
    }
}
