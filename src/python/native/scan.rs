//! The Python classes for a scan and for its commits.

use std::pin::pin;

use allot_client::{Commit, ErrorKind};
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tokio::sync::{Mutex, oneshot};

use crate::arguments;
use crate::client::Connection;
use crate::errors::OrRaise;
use crate::process::Owned;
use crate::replica::Replica;

/// One read that replicas share. Iterating over it yields its `commits()`.
///
/// The process that started or resumed it may use it in a `with` block. The block's end cancels the
/// scan if it is under way, and closes it. After an exception it stays open, so that it can be resumed.
#[pyclass(frozen, module = "allot")]
pub struct Scan {
    scan: Owned<allot_client::Scan>,
    connection: Py<Connection>,
    was_started_here: bool,
}

impl Scan {
    pub fn found(connection: &Bound<Connection>, scan: allot_client::Scan) -> Self {
        let (scan, connection) = (Owned::new(scan), connection.clone().unbind());
        Self { scan, connection, was_started_here: false }
    }

    pub fn started(connection: &Bound<Connection>, scan: allot_client::Scan) -> Self {
        Self { was_started_here: true, ..Self::found(connection, scan) }
    }

    pub fn inner(&self) -> PyResult<&allot_client::Scan> {
        self.scan.get()
    }

    fn ask<T: Send>(
        &self,
        py: Python,
        call: impl Future<Output = Result<T, allot_client::Error>> + Send,
    ) -> PyResult<T> {
        self.connection.get().wait(py, call)?.or_raise()
    }
}

#[pymethods]
impl Scan {
    /// The id that it was started with.
    #[getter]
    fn id(&self) -> PyResult<&str> {
        Ok(self.inner()?.id())
    }

    /// A number that the cluster gives to no other scan.
    #[getter]
    fn number(&self) -> PyResult<u64> {
        Ok(self.inner()?.number())
    }

    /// The query.
    #[getter]
    fn spec(&self) -> PyResult<&[u8]> {
        Ok(self.inner()?.spec())
    }

    /// Joins as the replica `name`, and returns once its parts are announced.
    ///
    /// `parts` is a function that returns them. It is called only when the scan holds its ref, so it
    /// must look at the storage then. If it raises, the scan's report says why the replica is missing.
    /// `names` is "files", or "merge-tree" where a merged part stands in for its sources. The settings
    /// are those of the claim policy.
    #[pyo3(signature = (name, parts, *, names = "files", **settings))]
    fn join(
        &self,
        py: Python,
        name: &str,
        parts: &Bound<PyAny>,
        names: &str,
        settings: Option<&Bound<PyDict>>,
    ) -> PyResult<Replica> {
        if !parts.is_callable() {
            return Err(PyTypeError::new_err(
                "parts must be a function, so that they are listed once the scan holds its ref",
            ));
        }
        let options = arguments::replica_options(name, names, settings)?;
        let (scan, connection) = (self.inner()?, self.connection.bind(py));
        let ((ask, asked), (give, given)) = (oneshot::channel(), oneshot::channel());
        let mut joining = pin!(scan.join(options, async move || {
            _ = ask.send(());
            Ok::<_, allot_client::Error>(given.await.expect("it is sent before this goes on"))
        }));
        let until_asked = async {
            tokio::select! {
                joined = &mut joining => joined.map(drop),
                Ok(()) = asked => Ok(()),
            }
        };
        self.ask(py, until_asked)?;
        let list = || parts.call0()?.try_iter()?.map(|part| arguments::part(&part?)).collect();
        match list() {
            Ok(parts) => _ = give.send(parts),
            Err::<_, PyErr>(error) => {
                if error.is_instance_of::<PyException>(py) {
                    _ = connection.get().wait(py, scan.excuse(name, &error.to_string()))?;
                }
                return Err(error);
            }
        }
        Replica::new(connection, self.ask(py, joining)?)
    }

    /// Yields each commit once, in the same order for everyone, skipping the first `after`.
    ///
    /// The iteration ends only if the commits are the whole answer. Otherwise it raises `Incomplete`.
    #[pyo3(signature = (after = 0))]
    fn commits(&self, py: Python, after: u32) -> PyResult<Commits> {
        let commits = Owned::new(self.inner()?.commits_after(after).into());
        Ok(Commits { commits, connection: self.connection.clone_ref(py) })
    }

    /// Who holds what, and what it is waiting for, as in `allot scan show --json`.
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arguments::json(py, &self.ask(py, self.inner()?.report())?)
    }

    /// Replaces it by a new scan of the same id, with these settings changed, and returns that.
    ///
    /// The new one inherits each commit whose part has not changed and is not named in `redo`.
    #[pyo3(signature = (replicas = None, *, redo = None, **settings))]
    fn resume(
        &self,
        py: Python,
        replicas: Option<&Bound<PyAny>>,
        redo: Option<&Bound<PyAny>>,
        settings: Option<&Bound<PyDict>>,
    ) -> PyResult<Self> {
        let changes = arguments::scan_options(replicas, settings)?;
        let redo = redo.map(arguments::names).transpose()?.unwrap_or_default();
        let resumed = self.ask(py, self.inner()?.resume(changes, &redo))?;
        Ok(Self::started(self.connection.bind(py), resumed))
    }

    /// Stops it, and every replica's work on it.
    fn cancel(&self, py: Python) -> PyResult<()> {
        self.ask(py, self.inner()?.cancel())
    }

    /// Drops it with its commits, once it has ended, and frees its id.
    fn close(&self, py: Python) -> PyResult<()> {
        self.ask(py, self.inner()?.close())
    }

    fn __iter__(&self, py: Python) -> PyResult<Commits> {
        self.commits(py, 0)
    }

    fn __enter__(this: Py<Self>) -> PyResult<Py<Self>> {
        let why = "only a scan that was started or resumed here can be ended by a `with` block";
        if this.get().was_started_here { Ok(this) } else { Err(PyTypeError::new_err(why)) }
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python, exception: &Bound<PyTuple>) -> PyResult<()> {
        let Some(scan) = self.scan.if_own() else { return Ok(()) };
        let is_orderly = exception.get_item(0)?.is_none();
        let ending = async {
            // It is refused if the scan has ended, and then there is nothing to cancel.
            _ = scan.cancel().await;
            match if is_orderly { scan.close().await } else { Ok(()) } {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                closed => closed,
            }
        };
        match is_orderly {
            true => self.ask(py, ending),
            false => self.connection.get().wait_briefly(py, ending),
        }
    }

    fn __repr__(&self) -> String {
        self.scan.if_own().map_or("<Scan of another process>".into(), |it| format!("<{it:?}>"))
    }
}

/// A scan's commits, in commit order.
#[pyclass(frozen, module = "allot._native")]
pub struct Commits {
    commits: Owned<Mutex<allot_client::Commits>>,
    connection: Py<Connection>,
}

#[pymethods]
impl Commits {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let commits = self.commits.get()?;
        let next = self.connection.get().wait(py, async { commits.lock().await.next().await })?;
        let Some(Commit { replica, tasks, output, inherited, .. }) = next.or_raise()? else {
            return Ok(None);
        };
        let (records, mut ranges) = (py.import("allot._records")?, Vec::new());
        for task in tasks {
            let marks = arguments::range(py, task.begin..task.end)?;
            ranges.push(records.call_method1("TaskRange", (task.part, marks, task.token))?);
        }
        records.call_method1("Commit", (replica, ranges, output, inherited)).map(Some)
    }
}
