//! The connection under a Python `Client`. Its scans, replicas and holds wait through it, so that
//! closing it from any thread ends their waits.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use allot_client::{Client, ClientOptions, HoldOptions};
use allot_terminal::options::with;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::arguments::{self, names, seconds};
use crate::errors::{OrRaise, raise};
use crate::hold::{Held, Hold};
use crate::process::{self, Owned, lock};
use crate::replica::ClosableReplica;
use crate::scan::Scan;

const TIDYING_TIME: Duration = Duration::from_millis(500);

/// The calls of a `Client` that are those of the Rust client.
#[pyclass(frozen, subclass, module = "allot._native")]
pub struct Connection {
    shared: Owned<Shared>,
    /// It is called during each wait, and raises if the coordinator is gone for good.
    check: Option<Py<PyAny>>,
}

pub struct Shared {
    pub client: Client,
    pub closed: CancellationToken,
    pub jobs: TaskTracker,
    /// Each would join its scan again after the lease's end.
    replicas: Mutex<Vec<Weak<ClosableReplica>>>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    tls_dir: Option<PathBuf>,
    insecure: bool,
    lease: Option<f64>,
    connect_timeout: Option<f64>,
    request_timeout: Option<f64>,
}

impl Connection {
    pub fn shared(&self) -> PyResult<&Shared> {
        let shared = self.shared.get()?;
        if shared.closed.is_cancelled() { Err(closed()) } else { Ok(shared) }
    }

    /// The wait also ends if another thread closes the client.
    pub fn wait<T: Send>(&self, py: Python, future: impl Future<Output = T> + Send) -> PyResult<T> {
        self.wait_and(py, future, || {})
    }

    pub fn wait_and<T: Send>(
        &self,
        py: Python,
        future: impl Future<Output = T> + Send,
        meanwhile: impl Fn(),
    ) -> PyResult<T> {
        let future = self.shared()?.closed.run_until_cancelled(future);
        let meanwhile = || {
            meanwhile();
            call(py, self.check.as_ref())
        };
        process::wait(py, future, meanwhile)?.ok_or_else(closed)
    }

    /// For tidying up under an exception, which neither an outage nor another error may hold up.
    pub fn wait_briefly(
        &self,
        py: Python,
        future: impl Future<Output: Send> + Send,
    ) -> PyResult<()> {
        let Ok(shared) = self.shared() else { return Ok(()) };
        let future = async { _ = tokio::time::timeout(TIDYING_TIME, future).await };
        process::wait(py, shared.closed.run_until_cancelled(future), || Ok(())).map(drop)
    }

    pub fn remember(&self, replica: &Arc<ClosableReplica>) -> PyResult<()> {
        let mut replicas = lock(&self.shared()?.replicas);
        replicas.retain(|other| other.strong_count() > 0);
        replicas.push(Arc::downgrade(replica));
        Ok(())
    }

    fn client(&self) -> PyResult<&Client> {
        Ok(&self.shared()?.client)
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(
        py: Python,
        endpoints: Vec<String>,
        settings: Settings,
        check: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let time = |value: Option<f64>| value.map(seconds).transpose();
        let mut options = ClientOptions::default().insecure(settings.insecure);
        options = with(options, ClientOptions::tls_dir, settings.tls_dir);
        options = with(options, ClientOptions::lease, time(settings.lease)?);
        options = with(options, ClientOptions::connect_timeout, time(settings.connect_timeout)?);
        options = with(options, ClientOptions::request_timeout, time(settings.request_timeout)?);
        let connecting = Client::connect_with(endpoints, options);
        let client = process::wait(py, connecting, || call(py, check.as_ref()))?.or_raise()?;
        let (closed, jobs, replicas) = Default::default();
        Ok(Self { shared: Owned::new(Shared { client, closed, jobs, replicas }), check })
    }

    fn _close(&self, py: Python, hurry: bool) -> PyResult<()> {
        let Some(shared) = self.shared.if_own().filter(|it| !it.closed.is_cancelled()) else {
            return Ok(());
        };
        shared.closed.cancel();
        shared.jobs.close();
        let replicas = std::mem::take(&mut *lock(&shared.replicas));
        replicas.iter().filter_map(Weak::upgrade).for_each(|replica| replica.leave());
        let closing = async {
            shared.jobs.wait().await;
            let limit = if hurry { TIDYING_TIME } else { Duration::MAX };
            _ = tokio::time::timeout(limit, shared.client.clone().close()).await;
        };
        process::wait(py, closing, || Ok(()))
    }

    /// Starts a scan under an id that is not in use. It outlives this client.
    ///
    /// It is planned when `replicas` have announced their parts: that many, or one of each name.
    /// `spec` is the query that each is given. `ref` has the storages to hold still until its end, or
    /// another scan whose ref it shares. The other settings are those of `allot scan start`.
    #[pyo3(signature = (id, replicas, **settings))]
    fn start_scan(
        this: &Bound<Self>,
        id: &str,
        replicas: &Bound<PyAny>,
        settings: Option<&Bound<PyDict>>,
    ) -> PyResult<Scan> {
        let options = arguments::scan_options(Some(replicas), settings)?;
        let started = this.get().wait(this.py(), this.get().client()?.start_scan(id, options))?;
        Ok(Scan::started(this, started.or_raise()?))
    }

    /// The scan with this id, which may be a job's. Raises `NotFound` if there is none.
    fn scan(this: &Bound<Self>, id: &str) -> PyResult<Scan> {
        let found = this.get().wait(this.py(), this.get().client()?.scan(id))?;
        Ok(Scan::found(this, found.or_raise()?))
    }

    /// Waits until a scan has this id.
    fn wait_for_scan(this: &Bound<Self>, id: &str) -> PyResult<Scan> {
        let found = this.get().wait(this.py(), this.get().client()?.wait_for_scan(id))?;
        Ok(Scan::found(this, found.or_raise()?))
    }

    /// The scans whose ids begin so and that have not been closed, oldest first.
    #[pyo3(signature = (prefix = ""))]
    fn scans(this: &Bound<Self>, prefix: &str) -> PyResult<Vec<Scan>> {
        let found = this.get().wait(this.py(), this.get().client()?.find_scans(prefix))?;
        Ok(found.or_raise()?.into_iter().map(|scan| Scan::found(this, scan)).collect())
    }

    /// Yields the scans whose ids begin so, without end: those under way, and those to come.
    #[pyo3(signature = (prefix = ""))]
    fn watch_scans(this: &Bound<Self>, prefix: &str) -> PyResult<ScanWatch> {
        let watch = Owned::new(this.get().client()?.watch_scans(prefix).into());
        Ok(ScanWatch { watch, connection: this.clone().unbind() })
    }

    /// Waits until no move holds any of the storages, and keeps moves out of them all.
    ///
    /// After `timeout` seconds it raises `TimedOut`. `label` tells people who is asking.
    #[pyo3(signature = (storages, *, timeout = None, label = ""))]
    fn hold_ref(
        this: &Bound<Self>,
        storages: &Bound<PyAny>,
        timeout: Option<f64>,
        label: &str,
    ) -> PyResult<Hold> {
        let asking = this.get().client()?.hold_ref(names(storages)?, hold_options(timeout, label)?);
        Ok(Hold::new(this, Held::Ref(this.get().wait(this.py(), asking)?.or_raise()?)))
    }

    /// Waits until no ref holds any of the storages, keeps refs out, and begins a move.
    ///
    /// `note` says what is about to move, for whoever may have to adopt it. Give it a `timeout`: while
    /// it waits behind a long scan, it soon holds up every new one.
    #[pyo3(signature = (storages, note, *, timeout = None, label = ""))]
    fn hold_move(
        this: &Bound<Self>,
        storages: &Bound<PyAny>,
        note: &str,
        timeout: Option<f64>,
        label: &str,
    ) -> PyResult<Hold> {
        let asking =
            this.get().client()?.hold_move(names(storages)?, hold_options(timeout, label)?);
        let begun = this.get().wait(this.py(), async { asking.await?.begin(note).await })?;
        Ok(Hold::new(this, Held::Move(begun.or_raise()?)))
    }

    /// Takes over an abandoned move, in order to finish it. `storage()` has its number.
    #[pyo3(signature = (number, *, label = ""))]
    fn adopt_move(this: &Bound<Self>, number: u64, label: &str) -> PyResult<Hold> {
        let asking = this.get().client()?.adopt_move(number, hold_options(None, label)?);
        Ok(Hold::new(this, Held::Move(this.get().wait(this.py(), asking)?.or_raise()?)))
    }

    /// Who holds a storage and who waits for it, as in `allot storage show --json`.
    fn storage<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        arguments::json(py, &self.wait(py, self.client()?.storage(name))?.or_raise()?)
    }
}

/// Scans with a common prefix, in the order in which they started.
#[pyclass(frozen, module = "allot._native")]
pub struct ScanWatch {
    watch: Owned<tokio::sync::Mutex<allot_client::ScanWatch>>,
    connection: Py<Connection>,
}

#[pymethods]
impl ScanWatch {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Scan> {
        let (watch, connection) = (self.watch.get()?, self.connection.bind(py));
        let next = connection.get().wait(py, async { watch.lock().await.next().await })?;
        Ok(Scan::found(connection, next.or_raise()?))
    }
}

fn hold_options(timeout: Option<f64>, label: &str) -> PyResult<HoldOptions> {
    let timeout = timeout.map(seconds).transpose()?;
    Ok(with(HoldOptions::default().label(label), HoldOptions::timeout, timeout))
}

fn call(py: Python, check: Option<&Py<PyAny>>) -> PyResult<()> {
    check.map_or(Ok(()), |check| check.call0(py).map(drop))
}

fn closed() -> PyErr {
    raise("Closed", "the client is closed")
}
