//! Runs a replica's tasks, for `work` and for `run`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use allot_client::{Executor, ExecutorOptions, Job, Replica, Scan, TaskReport};
use allot_data::outputs::{InputIds, Publisher, ScanOutputs};
use anyhow::{Context, Result, bail};
use tokio::sync::mpsc;

use super::command::{Call, Program};
use super::fault::{self, Fault};
use super::inputs::{Input, Inputs};
use super::spec::Spec;
use crate::parquet::Totals;

pub struct Worker {
    executor: Executor,
    publisher: Publisher,
    /// None for the built-in Parquet reader.
    pub program: Option<Program>,
    /// A pause before each task.
    pub pace: Option<Duration>,
}

/// What the tasks of one scan are read with.
pub struct Assignment<'a> {
    inputs: &'a Inputs,
    spec: &'a Spec,
    outputs: Option<(&'a ScanOutputs, Arc<InputIds>)>,
}

impl<'a> Assignment<'a> {
    pub fn new(inputs: &'a Inputs, spec: &'a Spec, outputs: Option<&'a ScanOutputs>) -> Self {
        let ids = || Arc::new(inputs.values().filter_map(Input::id).collect());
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
        Ok(Self { executor, publisher, program, pace: None })
    }

    pub async fn outputs(&self, scan: &Scan, dir: Option<&Path>) -> Result<Option<ScanOutputs>> {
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
        let Some(program) = &self.program else { return sum_row_groups(job, input).await };
        let mut attempt = match &assignment.outputs {
            Some((outputs, ids)) => Some(outputs.attempt(task, ids.clone()).await?),
            None => None,
        };
        let check = || job.read_chunks(input.cloned(), |input, _| input.check());
        let path = input.map(Input::path);
        let is_whole_file = matches!(input, Some(Input::Any(_)));
        let call = Call { task, spec: assignment.spec, path: path.as_deref(), is_whole_file };
        check().await?;
        let output = program.run(call, attempt.as_mut()).await?;
        check().await?;
        match attempt {
            Some(attempt) => attempt.seal().await,
            None => Ok(output),
        }
    }
}

async fn sum_row_groups(job: &Job, input: Option<&Input>) -> Result<Vec<u8>> {
    let Some(Input::Parquet(file)) = input else { bail!("the part is no Parquet file") };
    let opened = job.read_chunks([file.clone()], |file, _| file.reopen()).await?.pop();
    let opened = opened.context("it was not opened")?;
    let groups = job.read_chunks(job.task().marks(), move |mark, stop| {
        opened.read(mark, &|| stop.is_requested())
    });
    Ok(groups.await?.into_iter().sum::<Totals>().to_json().into_bytes())
}
