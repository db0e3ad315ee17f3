//! The job behind `Client.map`. It runs on a thread of its own, and Python pulls two things from it:
//! requests to call the function, and results.

mod delivered;
mod desk;
mod runner;

use std::sync::{Arc, Mutex};

use allot_client::ScanReport;
use allot_data::Location;
use allot_data::inputs::Checksums;
use allot_terminal::progress::Progress;
use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use pyo3::prelude::*;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::arguments::{self, seconds};
use crate::client::Connection;
use crate::errors::{OrRaise, ended, raise};
use crate::process::{self, Owned, Process, lock};
use desk::Desk;
pub use desk::Request;
use runner::{Committed, Settings};

/// How many results wait for Python at most, and are yielded between two calls.
const BATCH: usize = 256;

/// What the job's thread has for the progress bar.
#[derive(Clone)]
enum Stage {
    Listing(Arc<Checksums>),
    Planning,
    Running(allot_client::Progress),
}

/// One process's part in a job.
#[pyclass(frozen, module = "allot._native")]
pub struct Job {
    running: Owned<Running>,
    connection: Py<Connection>,
}

struct Running {
    desk: Arc<Desk>,
    results: tokio::sync::Mutex<mpsc::Receiver<Committed>>,
    stage: Arc<Mutex<Stage>>,
    /// It is drawn only under the GIL, so that no fork copies its lock on standard error.
    bar: Mutex<Option<Progress>>,
    outcome: Arc<Mutex<Option<Result<ScanReport>>>>,
    thread_ended: Shared<BoxFuture<'static, ()>>,
    stop: CancellationToken,
    _stop_when_dropped: DropGuard,
}

impl Running {
    fn draw(&self) {
        let Some(bar) = &*lock(&self.bar) else { return };
        let stage = lock(&self.stage).clone();
        match stage {
            Stage::Listing(checksums) => bar.show_listing(checksums.listed_bytes()),
            Stage::Planning => bar.show_planning(),
            Stage::Running(progress) => bar.show(progress),
        }
    }
}

#[pymethods]
impl Job {
    #[new]
    fn new(connection: &Bound<Connection>, settings: Settings, has_bar: bool) -> PyResult<Self> {
        let (shared, runtime) =
            (connection.get().shared()?, &Process::current(connection.py())?.runtime);
        let (desk, stage) =
            (Arc::new(Desk::new(settings.jobs)), Arc::new(Mutex::new(Stage::Planning)));
        let ((deliver, results), outcome) = (mpsc::channel(BATCH), Arc::new(Mutex::new(None)));
        let (stop, client) = (shared.closed.child_token(), shared.client.clone());
        let work = {
            let (desk, stage, outcome, stop) =
                (desk.clone(), stage.clone(), outcome.clone(), stop.clone());
            move || {
                let _stop_the_callers = stop.clone().drop_guard();
                let run = runner::run(&client, settings, &desk, &stage, &deliver);
                let end = runtime.block_on(stop.run_until_cancelled(run));
                *lock(&outcome) = end;
            }
        };
        let thread = shared.jobs.spawn_blocking_on(work, runtime.handle());
        let running = Running {
            desk,
            results: results.into(),
            stage,
            bar: has_bar.then(Progress::on_demand).into(),
            outcome,
            thread_ended: thread.map(drop).boxed().shared(),
            _stop_when_dropped: stop.clone().drop_guard(),
            stop,
        };
        Ok(Self { running: Owned::new(running), connection: connection.clone().unbind() })
    }

    /// Waits for results. None means that there are no more, and that `report` has the reason.
    ///
    /// In a job of one slot it returns no result at all once a request has waited for `patience` seconds.
    fn next_results(&self, py: Python, patience: f64) -> PyResult<Option<Vec<Committed>>> {
        let (running, patience) = (self.running.get()?, seconds(patience)?);
        let next = async {
            let (mut batch, mut results) = (Vec::new(), running.results.lock().await);
            let has_ended = tokio::select! {
                biased;
                count = results.recv_many(&mut batch, BATCH) => count == 0,
                () = running.desk.attend(patience) => false,
            };
            (!has_ended).then_some(batch)
        };
        running.draw();
        let batch = self.connection.get().wait_and(py, next, || running.draw())?;
        if batch.as_ref().is_some_and(|results| !results.is_empty()) {
            lock(&running.bar).iter().for_each(Progress::erase);
        }
        Ok(batch)
    }

    /// A request that is waiting, if there is one.
    fn take_request(&self) -> PyResult<Option<Request>> {
        let running = self.running.get()?;
        Ok(running.desk.take().inspect(|_| running.draw()))
    }

    /// Waits for a request. None once the job has ended or was closed.
    fn next_request(&self, py: Python) -> PyResult<Option<Request>> {
        let running = self.running.get()?;
        process::wait(py, running.stop.run_until_cancelled(running.desk.next()), || Ok(()))
    }

    /// That of the scan, which is done or has failed. Raises whatever else has ended the job.
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let outcome = lock(&self.running.get()?.outcome).take();
        arguments::json(py, &outcome.ok_or_else(|| ended("client's part in the job"))?.or_raise()?)
    }

    /// Leaves the job, and gives its tasks back.
    fn close(&self, py: Python) -> PyResult<()> {
        let Some(running) = self.running.if_own() else { return Ok(()) };
        running.stop.cancel();
        lock(&running.bar).take();
        process::wait(py, running.thread_ended.clone(), || Ok(()))
    }
}

/// The bytes of an output in an object store.
#[pyfunction]
pub fn fetch_output(py: Python, url: &str) -> PyResult<Vec<u8>> {
    let Location::Remote(url) = Location::parse(url).or_raise()? else {
        return Err(raise("InvalidArgument", "it is no URL"));
    };
    let fetched = process::wait(py, Process::current(py)?.outputs.fetch(&url), || Ok(()))?;
    Ok(fetched.or_raise()?.into())
}
