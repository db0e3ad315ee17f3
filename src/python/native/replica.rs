//! The Python classes `Replica` and `Task`, which wrap those of the client crate.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use allot_client::ErrorKind;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyRange, PyTuple};
use tokio_util::sync::CancellationToken;

use crate::arguments;
use crate::client::Connection;
use crate::errors::{OrRaise, ended};
use crate::process::{Owned, lock};

/// A replica that any thread may close, even while another waits for its next task.
pub struct ClosableReplica {
    replica: Mutex<Option<Arc<allot_client::Replica>>>,
    left: CancellationToken,
}

impl ClosableReplica {
    pub fn leave(&self) {
        self.left.cancel();
        lock(&self.replica).take();
    }
}

/// A replica that has joined a scan. Iterating over it yields its tasks, and threads may share that.
///
/// The iteration ends when the scan is done. Until then a replica with nothing to do waits, since
/// another may die. If the scan fails or is cancelled, it raises `Incomplete`. A `with` block closes it.
#[pyclass(frozen, module = "allot")]
pub struct Replica {
    closable: Owned<Arc<ClosableReplica>>,
    connection: Py<Connection>,
}

impl Replica {
    pub fn new(connection: &Bound<Connection>, replica: allot_client::Replica) -> PyResult<Self> {
        let closable = Arc::new(ClosableReplica {
            replica: Some(Arc::new(replica)).into(),
            left: Default::default(),
        });
        connection.get().remember(&closable)?;
        Ok(Self { closable: Owned::new(closable), connection: connection.clone().unbind() })
    }
}

#[pymethods]
impl Replica {
    /// Leaves the scan, and gives back all of its tasks.
    fn close(&self) {
        self.closable.if_own().into_iter().for_each(|closable| closable.leave());
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Task>> {
        let closable = self.closable.get()?;
        let replica = lock(&closable.replica).clone();
        let next = closable.left.run_until_cancelled(async move { Some(replica?.next().await) });
        let next = self.connection.get().wait(py, next)?.flatten();
        let next = next.ok_or_else(|| ended("replica's part in the scan"))?.or_raise()?;
        Ok(next.map(|task| Task {
            part: task.part().into(),
            marks: task.marks(),
            token: task.token(),
            task: Owned::new(Some(Arc::new(task)).into()),
            connection: self.connection.clone_ref(py),
        }))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<PyTuple>) {
        self.close();
    }
}

/// A range of marks that this replica may read. It may be read twice, but only one commit counts.
///
/// The scan waits until it is committed, failed or given back. The end of a `with` block sees to that:
/// an `Exception` fails it with its traceback and is raised on, and anything else gives it back.
#[pyclass(frozen, module = "allot")]
pub struct Task {
    /// The part's name, as this replica spelt it.
    #[pyo3(get)]
    part: String,
    marks: Range<u64>,
    /// Names this attempt. It is higher for every later grant in the cluster.
    #[pyo3(get)]
    token: u64,
    task: Owned<Mutex<Option<Arc<allot_client::Task>>>>,
    connection: Py<Connection>,
}

impl Task {
    fn take(&self) -> PyResult<allot_client::Task> {
        lock(self.task.get()?).take().and_then(Arc::into_inner).ok_or_else(|| ended("task"))
    }

    /// False for a refusal that concerns this attempt alone, or that the replica will report.
    fn is_accepted(
        &self,
        py: Python,
        call: impl Future<Output = Result<(), allot_client::Error>> + Send,
    ) -> PyResult<bool> {
        use ErrorKind::*;
        match self.connection.get().wait(py, call)? {
            Err(error) => match error.kind() {
                StaleToken | LeaseExpired | OutcomeUnknown | Replaced => Ok(false),
                NotFound | ScanFailed | ScanCancelled => Ok(false),
                _ => Err(error).or_raise(),
            },
            Ok(()) => Ok(true),
        }
    }
}

#[pymethods]
impl Task {
    /// The marks to read.
    #[getter]
    fn marks<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyRange>> {
        arguments::range(py, self.marks.clone())
    }

    /// False once a commit is known to be pointless, as when another replica has won the task.
    #[getter]
    fn is_wanted(&self) -> PyResult<bool> {
        Ok(lock(self.task.get()?).as_ref().is_some_and(|task| task.is_wanted()))
    }

    /// Makes `output`, bytes or text of up to 64 KiB, the task's result.
    ///
    /// Returns True if it is known to count. Otherwise just go on: the scan sees to it that one
    /// attempt does. A larger output fails the task, and raises.
    fn commit(&self, py: Python, output: &Bound<PyAny>) -> PyResult<bool> {
        let output = arguments::bytes(output)?;
        self.is_accepted(py, self.take()?.commit(output))
    }

    /// Uses up one of the task's attempts, and passes it to the holder that has tried it least.
    fn fail(&self, py: Python, error: String) -> PyResult<()> {
        self.is_accepted(py, self.take()?.fail(error)).map(drop)
    }

    /// Makes this the task's only attempt, for an engine that streams rows. Send none unless it is True.
    ///
    /// From then on the scan fails if the task fails or is given back, or this replica dies.
    fn pin(&self, py: Python) -> PyResult<bool> {
        let task = lock(self.task.get()?).clone().ok_or_else(|| ended("task"))?;
        self.is_accepted(py, task.pin())
    }

    /// Frees the task for any holder, and costs it no attempt.
    fn give_back(&self) {
        self.task.if_own().map(|task| lock(task).take());
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python, exception: &Bound<PyTuple>) -> PyResult<()> {
        let error = exception.get_item(1)?;
        if error.is_instance_of::<PyException>()
            && let Ok(task) = self.take()
        {
            let text = py.import("allot._errors")?.call_method1("short_traceback", (error,))?;
            self.connection.get().wait_briefly(py, task.fail(text.extract::<String>()?))?;
        }
        self.give_back();
        Ok(())
    }

    fn __repr__(&self) -> String {
        format!("<Task {:?}[{:?}] token {}>", self.part, self.marks, self.token)
    }
}
