//! Reads a replica's tasks with the built-in Parquet reader, or with a COMMAND.

use std::time::Duration;

use allot_client::{Job, Replica};
use allot_data::inputs::LocalCopy;
use allot_data::jobs::{Assignment, Worker};
use allot_data::parquet;
use anyhow::{Context, Result};

use super::command::{Call, Program};
use super::spec::Spec;

pub struct Reader {
    /// None for the built-in Parquet reader.
    pub program: Option<Program>,
    /// A pause before each task.
    pub pace: Option<Duration>,
}

impl Reader {
    /// Succeeds when the scan is done.
    pub async fn serve(
        &self,
        worker: &Worker,
        replica: &Replica,
        assignment: &Assignment<'_>,
        spec: &Spec,
    ) -> Result<()> {
        worker.serve(replica, async |job| self.read(worker, job, assignment, spec).await).await
    }

    async fn read(
        &self,
        worker: &Worker,
        job: &Job,
        assignment: &Assignment<'_>,
        spec: &Spec,
    ) -> Result<Vec<u8>> {
        if let Some(pace) = self.pace {
            tokio::time::sleep(pace).await;
        }
        let (task, input) = (job.task(), assignment.inputs.get(job.task().part()));
        let Some(program) = &self.program else {
            let totals = parquet::read_task(job, input.context("the part is no Parquet file")?);
            return Ok(totals.await?.to_json().into_bytes());
        };
        let mut opened = worker.open(task, assignment).await?;
        let call = Call {
            task,
            spec,
            input: input.map(|input| input.location()),
            copy: opened.copy.as_ref().map(LocalCopy::path),
            is_whole_file: input.is_some_and(|input| !input.has_row_groups()),
        };
        let output = program.run(call, opened.attempt.as_mut()).await?;
        opened.close(output).await
    }
}
